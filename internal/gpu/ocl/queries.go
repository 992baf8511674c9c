package ocl

import (
	"slices"

	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/gpu/clgen"
	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/internal/kernel/expr"
	"github.com/godnn/godnn/tensor"
)

// queriesKernel is attention with a few queries, whose time is that of reading the keys and the values.
//
// A row is a query of a head. A work-group takes some rows that have the same keys, through one part of those. Each of its
// subgroups loads whole keys and values, a chunk for each work-item, and keeps a state of the online softmax for each row:
//
//	| greatest score | total of the weights | weighted sum of the values ... |
//
// The states of a group are merged through local memory, and those of several parts by a second launch, as in
// Flash-Decoding (Dao and others).
type queriesKernel struct {
	*clgen.Builder
	*kernel.Attention
	clgen.PerHead
	RowAxes                       []int // those along which the keys stay the same come last
	Query, Key, Depth, ValueDepth int   // axes
	Group, Subgroup, Steps        int
	Rows, Parts                   int // of a group, and of the keys
	Queries, Keys, Values         *clgen.Body
	Scoring, Result               *clgen.Body
	Dots                          []fold
}

// layOutQueries reports false unless a warp can load a key, and a value, from adjacent memory.
func (p *planner) layOutQueries(a *kernel.Attention) (k *queriesKernel, ok bool) {
	const widestChunk, mostRows, mostParts = 8, 8, 64
	k = &queriesKernel{Builder: p.builder(a), Attention: a, Rows: 1, Parts: 1}
	k.Query, k.Key, k.Depth, k.ValueDepth = a.Axes()
	chunks := 1
	for view, axis := range map[int]int{kernel.Keys: k.Depth, kernel.Values: k.ValueDepth} {
		if size := a.Sizes[axis]; size == 0 || size > 1 && a.Views[view].Strides[axis] != 1 {
			return nil, false
		}
		chunks = max(chunks, a.Sizes[axis]/k.lanes(axis, widestChunk).Width)
	}
	k.Subgroup = ceilPower(chunks)
	var shared []int
	for axis := range k.Query + 1 {
		if slices.ContainsFunc([]int{kernel.Keys, kernel.Values, a.Lengths, a.Starts}, func(view int) bool {
			return view != 0 && a.Views[view].Moves(axis)
		}) {
			k.RowAxes = append(k.RowAxes, axis)
		} else {
			shared = append(shared, axis)
		}
	}
	k.RowAxes = append(k.RowAxes, shared...)
	rows := k.Volume(k.RowAxes)
	if k.Subgroup > min(warp, p.groupSize(warp)) || rows == 0 {
		return nil, false
	}
	k.Queries, k.Keys = k.load(kernel.Queries, k.lanes(k.Depth, widestChunk)), k.load(kernel.Keys, k.lanes(k.Depth, widestChunk))
	k.Values = k.load(kernel.Values, k.lanes(k.ValueDepth, widestChunk))

	// A short cache has groups for each row, and the device's own cache spares its memory the repeats.
	words := k.Keys.Words + k.Values.Words
	isShort := rows <= p.Device.ComputeUnits && 4*words*chunks*a.Sizes[k.Key] <= p.unsplitBytes
	for count := 2; count <= mostRows && !isShort; count++ {
		if k.Volume(shared)%count == 0 {
			k.Rows = count
		}
	}
	k.Group, k.Steps = p.groupSize(p.queryGroup), max(p.queryKeys*8/max(words, 8), 1)
	if k.Rows > 1 { // each takes registers
		k.Group = p.groupSize(p.queryGroup / 2)
	}
	for k.localBytes() > p.Device.LocalBytes*7/8 && k.Group > warp {
		k.Group /= 2
	}
	rounds := ints.CeilDiv(a.Sizes[k.Key], k.Steps*k.Group/k.Subgroup)
	switch {
	case !isShort:
		k.Parts = floorPower(min(max(2*p.Device.ComputeUnits*k.Rows/rows, 1), ceilPower(rounds), mostParts))
	case p.Device.Replays && rounds > 2: // a replayed launch takes less time than a round
		k.Parts = floorPower(min(p.Device.ComputeUnits/rows, ceilPower(rounds)))
	}
	return k, k.localBytes() <= p.Device.LocalBytes*7/8
}

func (k *queriesKernel) lanes(axis, limit int) clgen.Lanes {
	size := k.Attention.Sizes[axis]
	return clgen.Lanes{Axis: axis, Width: min(limit, size&-size)}
}

func (k *queriesKernel) load(view int, lanes clgen.Lanes) *clgen.Body {
	return k.Body(lanes, nil, input(k.Attention.Views, view).Convert(expr.Float))
}

// StateSize returns the floats in a state.
func (k *queriesKernel) StateSize() int { return 2 + k.Subgroup*k.Values.Width }

func (k *queriesKernel) localBytes() int {
	if k.Device.SM >= 30 {
		return 4 * k.Group / warp * k.Rows * k.StateSize()
	}
	return 4 * k.Group * k.Rows * (k.Steps + ints.CeilDiv(k.StateSize(), k.Subgroup))
}

// States returns where the parts leave theirs.
func (k *queriesKernel) States() string { return "(global float *)(" + k.Buffer(clgen.Scratch) + ")" }

// bind adds what both launches compute.
func (k *queriesKernel) bind(b *clgen.Builder) {
	result := expr.Fold(0, expr.Float)
	k.Builder, k.PerHead = b, b.PerHead()
	k.Scoring = b.Body(clgen.Scalar, clgen.Given{result: "dots[s * ROWS + r]"}, k.Score)
	stores := []kernel.Store{{View: kernel.Result, Value: result}}
	k.Result = b.Storing(clgen.Scalar, clgen.Given{result: "sum * INVERSE(total)"}, stores)
	k.Dots = []fold{{b, "dots", kernel.Fold{Op: expr.OpAdd, Value: result}}}
}

func (p *planner) fewQueries(k *queriesKernel) error {
	rows := k.Volume(k.RowAxes)
	k.bind(k.Builder)
	if k.Parts == 1 {
		p.name("attention:queries")
		return p.launch(k.Builder, "attend_queries", k, rows/k.Rows, k.Group)
	}
	p.name("attention:queries:split")
	p.dispatch.Scratch = aligned(tensor.F32.Bytes(rows * k.Parts * k.StateSize()))
	if err := p.launch(k.Builder, "attend_queries", k, rows/k.Rows*k.Parts, k.Group); err != nil {
		return err
	}
	k.bind(p.builder(k.Attention))
	k.Group = p.groupSize(2 * warp)
	return p.launch(k.Builder, "merge_parts", k, rows, k.Group)
}
