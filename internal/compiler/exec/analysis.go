package exec

import (
	"strconv"

	"github.com/godnn/godnn/internal/compiler/ir"
)

// analysis is what the plans of a graph have in common. A new shape is planned with cold caches, while its caller
// waits, so whatever can be is worked out here.
type analysis struct {
	graph *ir.Graph
	// nodes leaves out the stored constants, unless they are outputs.
	nodes  []*ir.Node
	orders map[*ir.Value][]int
	// work has short keys for what nodes do.
	work map[*ir.Node]string
	// outputsOf has the numbers of the outputs that each node gives.
	outputsOf map[*ir.Node][]int
	// users counts the nodes and outputs that use each value, in a graph that has updates.
	users map[*ir.Value]int
	// deferred has the nodes that an update may compute as it stores.
	deferred map[*ir.Node]bool

	slots map[*ir.Value]slot
	// shapes has the first value with each list of dims.
	shapes []*ir.Value
	// firstPlaces has a place for each value, of which only those of the stored constants are set.
	firstPlaces []place
}

// slot is where a value is found among the shapes and among the places.
type slot struct{ shape, place int32 }

func analyze(g *ir.Graph, constants []*constant) analysis {
	nodes := g.Nodes()
	o := analysis{
		graph: g, orders: preferOrders(nodes), work: workKeys(nodes),
		outputsOf: map[*ir.Node][]int{}, slots: map[*ir.Value]slot{}, firstPlaces: make([]place, 0, len(nodes)),
	}
	for i, out := range g.Outputs {
		o.outputsOf[out.Value.Node] = append(o.outputsOf[out.Value.Node], i)
	}
	o.analyzeUpdates(nodes)
	var key []byte
	shapeOf := map[string]int32{}
	for _, n := range nodes {
		var fixedPlace place
		stored, isStored := n.Op.(ir.Stored)
		if isStored {
			c := constants[stored.Index]
			fixedPlace = placeOf(&buffer{storage: fixed, hoisted: true, region: c.region()}, c.desc)
		}
		if !isStored || o.outputsOf[n] != nil {
			o.nodes = append(o.nodes, n)
		}
		for _, v := range n.Out {
			key = ir.AppendDims(key[:0], v.Dims)
			shape, ok := shapeOf[string(key)]
			if !ok {
				shape = int32(len(o.shapes))
				shapeOf[string(key)] = shape
				o.shapes = append(o.shapes, v)
			}
			o.slots[v] = slot{shape, int32(len(o.firstPlaces))}
			o.firstPlaces = append(o.firstPlaces, fixedPlace)
		}
	}
	return o
}

func workKeys(nodes []*ir.Node) map[*ir.Node]string {
	work, short := map[*ir.Node]string{}, map[string]string{}
	for _, n := range nodes {
		if n.IsView() {
			continue
		}
		if key, ok := n.Key(); ok {
			if short[key] == "" {
				short[key] = strconv.Itoa(len(short)) + ":"
			}
			work[n] = short[key]
		}
	}
	return work
}
