package tensorcore

import (
	"errors"
	"fmt"
	"slices"

	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/gpu/clgen"
	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/internal/kernel/expr"
	"github.com/godnn/godnn/tensor"
)

// attentionTile is how a work-group takes its share of attention.
type attentionTile struct {
	Queries, Keys, Fragments int
	occupancy, maxDepth      int
}

// A tile serves the heads that are too deep for those before it. For each depth, the larger tile comes first.
var (
	wgmmaAttentionTiles = []attentionTile{
		{128, 128, 1, 2, 64}, {64, 64, 1, 4, 64}, {128, 64, 1, 1, 128}, {64, 64, 1, 2, 128}, {128, 64, 1, 1, 256},
	}
	mmaAttentionTiles = []attentionTile{{128, 64, 2, 2, 64}, {64, 64, 1, 4, 64}, {64, 64, 1, 2, 128}}
)

// Items returns the size of the work-group.
func (t attentionTile) Items() int { return warpgroupItems * t.Queries / (fragmentRows * t.Fragments) }

// Copiers returns the work-items that copy, which are all.
func (t attentionTile) Copiers() int { return t.Items() }

// attention is the data of attention.cl.
type attention struct {
	*clgen.Builder
	attentionTile
	elements
	clgen.PerHead
	Batch              []int
	Query, Key, Column int // axes
	Depth, ValueDepth  int
	Causal             bool
	Diagonal, Window   int
	Scoring, Mixing    product
	Output             *clgen.Body
	Pairs              *clgen.Body // the scores of two neighbouring keys, if they load a mask
	score              expr.Value
}

func (t *tier) attention(r clgen.Request) (clgen.Dispatch, error) {
	k := r.Kernel.(*kernel.Attention)
	query, key, depth, column := k.Axes()
	if k.Sizes[query] <= fewRows {
		return clgen.Dispatch{}, errors.New("the queries are too few for a tile")
	}
	element := k.Views[kernel.Queries].Type
	a := &attention{
		Builder: clgen.NewBuilder(r), elements: elements{element, element}, score: k.Score,
		Query: query, Key: key, Column: column, Depth: k.Sizes[depth], ValueDepth: k.Sizes[column],
		Batch: ints.Range(0, query), Causal: k.Causal, Diagonal: k.Diagonal, Window: k.Window,
	}
	for view, axis := range []int{kernel.Queries: depth, kernel.Keys: depth, kernel.Values: column} {
		switch v := k.Views[view]; {
		case v.Type != element || element != tensor.F16 && element != tensor.BF16:
			return clgen.Dispatch{}, errors.New("queries, keys and values are not all f16 or all bf16")
		case v.Strides[axis] != 1 || k.Sizes[axis] == 0 || k.Sizes[axis]%a.chunk() != 0 || !isAligned(v, axis, a.chunk()):
			return clgen.Dispatch{}, errors.New("queries, keys or values do not lie in aligned chunks")
		}
	}
	tiles := a.variants(t.attentionTiles)
	if len(tiles) == 0 {
		return clgen.Dispatch{}, errors.New("the heads are too deep")
	}
	a.attentionTile = tiles[r.Variant%len(tiles)]
	a.Scoring = product{elements: a.elements, Name: "score", Columns: a.Keys}
	a.Mixing = product{
		elements: a.elements, Name: "mix_values", Columns: ints.RoundUp(a.ValueDepth, 64),
		AInRegisters: true, TransposedB: true, PanelBytes: a.Keys * rowBytes,
	}
	result := expr.Fold(0, expr.Float)
	a.Output = a.Storing(clgen.Lanes{Axis: column, Width: 8}, clgen.Given{result: "picked[e] * scale"},
		[]kernel.Store{{View: kernel.Result, Value: result}})
	a.PerHead = a.Builder.PerHead()
	if len(expr.Inputs(k.Score)) > 0 && k.Window == 0 { // a window begins at any key, odd ones too
		a.Pairs = a.Body(clgen.Lanes{Axis: key, Width: 2}, clgen.Given{result: "scores[f][i]"}, k.Score)
	}
	launch, err := t.launch(a.Builder, "attention", a, a.Blocks()*a.Matrices(), a.Items(), a.occupancy)
	return clgen.Dispatch{
		Name:     fmt.Sprintf("%s:attention:%v:%dx%d/%d", t.name, element, a.Queries, a.Keys, a.Items()),
		Launches: []clgen.Launch{launch}, Variants: len(tiles),
	}, err
}

// variants returns the tiles for the depth of the heads, the most promising first. A large tile pays only when
// it has many keys to go through, and fills the device.
func (a *attention) variants(all []attentionTile) []attentionTile {
	const manyKeys = 512
	var tiles []attentionTile
	for _, t := range all {
		if t.maxDepth >= max(a.Depth, a.ValueDepth) && (tiles == nil || t.maxDepth == tiles[0].maxDepth) {
			tiles = append(tiles, t)
		}
	}
	if len(tiles) > 1 && (a.Sizes[a.Key] < manyKeys ||
		a.Matrices()*(a.Sizes[a.Query]/tiles[0].Queries) < a.Device.ComputeUnits*tiles[0].occupancy) {
		slices.Reverse(tiles)
	}
	return tiles
}

// Blocks returns the number of blocks of queries.
func (a *attention) Blocks() int { return ints.CeilDiv(a.Sizes[a.Query], a.Queries) }

// Matrices returns the volume of the batch.
func (a *attention) Matrices() int { return a.Volume(a.Batch) }

// Element returns the type that the weights are rounded to.
func (a *attention) Element() tensor.DType { return a.a }

// Rows returns copy_block's buffer, position and stride, for a view's rows along an axis from some index on.
func (a *attention) Rows(view, axis int, first string) string {
	return fmt.Sprintf("%s, %s + %s + %s * %s, %[5]s",
		a.Buffer(a.Views[view].Buffer), a.Offset(view), a.Along(view, a.Batch), first, a.Stride(view, axis))
}

// Score returns statements that replace a dot product by its score.
func (a *attention) Score(dot string) string {
	statements, results := a.Emit(clgen.Given{expr.Fold(0, expr.Float): dot}, a.score)
	return fmt.Sprintf("%s%s = %s;", statements, dot, results[0])
}
