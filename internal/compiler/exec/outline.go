package exec

import (
	"fmt"
	"strconv"

	"github.com/godnn/godnn/internal/compiler/ir"
)

// outline is what the plans of a graph have in common. A new shape is planned with cold caches, while its caller
// waits, so whatever can be is worked out here.
type outline struct {
	graph *ir.Graph
	// nodes leaves out the stored constants, unless they are outputs.
	nodes  []*ir.Node
	orders map[*ir.Value][]int
	// work has short keys for what nodes do.
	work map[*ir.Node]string
	// deliveries has the numbers of the outputs that each node gives.
	deliveries map[*ir.Node][]int

	slots map[*ir.Value]slot
	// shapes has the first value with each list of dims.
	shapes []*ir.Value
	// firstPlaces has a place for each value, of which only those of the stored constants are set.
	firstPlaces []place
}

// slot is where a value is found among the shapes and among the places.
type slot struct{ shape, place int32 }

func newOutline(g *ir.Graph, constants []*constant) outline {
	nodes := g.Nodes()
	o := outline{
		graph: g, orders: preferOrders(nodes), work: workKeys(nodes),
		deliveries: map[*ir.Node][]int{}, slots: map[*ir.Value]slot{},
	}
	for i, out := range g.Outputs {
		o.deliveries[out.Value.Node] = append(o.deliveries[out.Value.Node], i)
	}
	shapeOf := map[string]int32{}
	for _, n := range nodes {
		var fixedPlace place
		stored, isStored := n.Op.(ir.Stored)
		if isStored {
			c := constants[stored.Index]
			fixedPlace = placeOf(&buffer{storage: fixed, hoisted: true, region: c.region()}, c.desc)
		}
		if !isStored || o.deliveries[n] != nil {
			o.nodes = append(o.nodes, n)
		}
		for _, v := range n.Out {
			key := fmt.Sprintf("%#v", v.Dims) // by identity, since the names of symbols may hold any text
			if _, ok := shapeOf[key]; !ok {
				shapeOf[key], o.shapes = int32(len(o.shapes)), append(o.shapes, v)
			}
			o.slots[v], o.firstPlaces = slot{shapeOf[key], int32(len(o.firstPlaces))}, append(o.firstPlaces, fixedPlace)
		}
	}
	return o
}

func workKeys(nodes []*ir.Node) map[*ir.Node]string {
	work, short := map[*ir.Node]string{}, map[string]string{}
	for _, n := range nodes {
		if key, ok := n.Key(); ok && !n.IsView() {
			if short[key] == "" {
				short[key] = strconv.Itoa(len(short)) + ":"
			}
			work[n] = short[key]
		}
	}
	return work
}
