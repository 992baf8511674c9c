package tensorcore

import (
	"fmt"
	"math/bits"
	"slices"

	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/gpu/clgen"
	"github.com/godnn/godnn/internal/gpu/ocl"
	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/internal/kernel/expr"
	"github.com/godnn/godnn/tensor"
)

func (t *tier) contraction(r clgen.Request) (clgen.Dispatch, error) {
	p, err := newProblem(r.Kernel.(*kernel.Loop), t.fp8Tiles != nil)
	if err != nil {
		return clgen.Dispatch{}, err
	}
	matrices, rows := p.Matrices()
	w := work{
		matrices, rows, p.Volume(p.N),
		ints.CeilDiv(p.Volume(p.K)*p.ElementBytes(), rowBytes), r.Device.ComputeUnits, p.decodesB, r.Device.Replays,
		slices.ContainsFunc(ints.Pick(p.Views, expr.Inputs(clgen.Values(p.Stores)...)), p.isOfEachTile),
	}
	tiles := t.tiles
	if p.Promotes() {
		tiles = t.fp8Tiles
	}
	variants := slices.DeleteFunc(w.variants(tiles), func(v variant) bool {
		const panelColumns = 64
		return p.transposed[1] && v.WarpgroupColumns%panelColumns != 0 || p.group != nil && v.parts > 1
	})
	v := variants[r.Variant%len(variants)]
	dispatch := clgen.Dispatch{Name: fmt.Sprintf("%s:contraction:%s:%v", t.name, ptxType(p.a), v), Variants: len(variants)}
	switch {
	case p.group != nil:
		dispatch.Name += ":merged"
	case p.tail != nil:
		dispatch.Name += ":taps"
	case p.decodesB:
		dispatch.Name += ":decoding"
	}

	for _, l := range p.before {
		rewrite, err := ocl.Generate(clgen.Request{Device: r.Device, Kernel: l, Aligned: true})
		if err != nil {
			return dispatch, err
		}
		dispatch.Launches = append(dispatch.Launches, rewrite.Launches...)
	}
	var finish clgen.Dispatch
	if v.parts > 1 {
		whole := clgen.Request{Device: r.Device, Kernel: p.Loop, Aligned: true}
		if p.Loop, finish, err = ocl.SplitFold(whole, v.parts); err != nil {
			return dispatch, err
		}
		p.Batch = append(p.Batch, len(p.Axes)-1)
	}
	r.Kernel = p.Loop
	c := newContraction(clgen.NewBuilder(r), p, v, w.slices)
	groups := min(c.Tiles(), r.Device.ComputeUnits*v.Occupancy)
	launch, err := t.launch(c.Builder, "contraction", c, groups, v.Items(), v.Occupancy)
	dispatch.Launches = append(append(dispatch.Launches, launch), finish.Launches...)
	dispatch.Scratch = max(p.scratch, finish.Scratch)
	return dispatch, err
}

// contraction is the data of contraction.cl.
type contraction struct {
	*clgen.Builder
	tile
	elements
	Batch, M, N, K []int
	Operands       []operand
	Product        product
	Epilogue       *clgen.Body
	Group          *group
	Tail           *tail
	isOfEachTile   func(kernel.View) bool

	Slices, SlicesPerPart int
	Span                  int // see span_column in tile.cl
	SplitK                bool
	RunGroup              int // the axis that numbers the runs of the rows, with TilesRuns
}

// operand is A or B, as contraction.cl copies it.
type operand struct {
	*contraction
	Name, Side           string // of the operand, and of the coordinate that it has besides k
	View                 int
	Axes                 []int // of that coordinate
	Bounds               []kernel.Bound
	Transposed, Permuted bool
	Decoder              *clgen.Body // if a chunk is computed, and not copied
	// An item copies a chunk for each of Lines values of that coordinate and Depths values of k.
	Lines, Depths int
}

func newContraction(b *clgen.Builder, p *problem, v variant, slices int) *contraction {
	c := &contraction{
		Builder: b, tile: v.tile, elements: p.elements, Batch: p.Batch, M: p.M, N: p.N, K: p.K,
		Group: p.group, Tail: p.tail, isOfEachTile: p.isOfEachTile,
		Slices: slices, SlicesPerPart: ints.CeilDiv(slices, v.parts), SplitK: v.parts > 1,
		Product: product{
			elements: p.elements, Name: "multiply", Columns: v.WarpgroupColumns,
			TransposedA: p.transposed[0], TransposedB: p.transposed[1], PanelBytes: fragmentRows * rowBytes,
		},
	}
	if p.KeepsRuns() {
		b.TilesRuns, c.RunGroup = true, p.Ragged.Group
	}
	c.Operands = []operand{
		{Name: "a", Side: "m", View: p.A.Index(), Axes: p.M, Bounds: p.Bounds, Lines: v.Rows},
		{Name: "b", Side: "n", Axes: p.N, Permuted: true, Lines: v.Columns},
	}
	if p.decodesB {
		c.Operands[1].Decoder = b.Body(clgen.Lanes{Axis: c.DepthAxis(), Width: p.chunk()}, nil, p.B)
	} else {
		c.Operands[1].View = p.B.Index()
	}
	rowsAtOnce := v.Copiers() * chunkBytes / rowBytes
	for i := range c.Operands {
		o := &c.Operands[i]
		o.contraction, o.Transposed, o.Depths = c, p.transposed[i], 1
		if o.Transposed {
			o.Depths = fragmentRows / rowsAtOnce
		}
		o.Lines /= rowsAtOnce * o.Depths
	}
	c.Span = 8
	if p.Views[p.Stores[0].View].Type.Bits() > 16 {
		c.Span = 4
	}
	columns := p.N[len(p.N)-1]
	lanes := clgen.Lanes{Axis: columns, Width: 1 << bits.TrailingZeros(uint(p.Axes[columns].Size|c.Span))}
	c.Epilogue = b.Storing(lanes, clgen.Given{expr.Fold(0, p.A.Type()): "picked[WIDTH * piece + e]"}, p.Stores)
	return c
}

// Prefetches reports whether groups start by bringing their B into L2, as is worth it with few tiles of few rows.
func (c *contraction) Prefetches() bool {
	b := c.Operands[1]
	return c.Rows == fragmentRows && !b.Transposed && b.Decoder == nil && !c.TilesRuns
}

// EpiloguePrefetch returns statements that start to fetch those of the epilogue's operands that each tile has its own of.
func (c *contraction) EpiloguePrefetch() string { return c.Epilogue.PrefetchIf(c.isOfEachTile) }

// Type returns what Decoder's results are stored as.
func (o operand) Type() tensor.DType { return o.b }

// Element returns the value of a plain operand at the current point.
func (o operand) Element() string { return o.Load(o.View, o.Position(o.View)) }

// Band returns the height, in tiles, of the bands in which tiles are taken.
func (c *contraction) Band() int { return 2048 / c.Rows }

// TilesDown returns the number of tiles along M.
func (c *contraction) TilesDown() int {
	if c.TilesRuns {
		return c.RunTiles(c.Rows)
	}
	return ints.CeilDiv(c.Volume(c.M), c.Rows)
}

// Fixed returns the axes whose coordinates are the same throughout a tile.
func (c *contraction) Fixed() []int {
	if c.TilesRuns {
		return append([]int{c.RunGroup}, c.Batch...)
	}
	return c.Batch
}

func (c *contraction) tilesAcross() int { return ints.CeilDiv(c.Volume(c.N), c.Columns) }

// TilesPerBand returns the number of tiles in a whole band.
func (c *contraction) TilesPerBand() int { return c.Band() * c.tilesAcross() }

// TilesPerBatch returns the number of tiles of one matrix.
func (c *contraction) TilesPerBatch() int { return c.TilesDown() * c.tilesAcross() }

// Tiles returns the number of all tiles.
func (c *contraction) Tiles() int { return c.TilesPerBatch() * c.Volume(c.Batch) }

// DepthAxis returns the innermost axis of K.
func (c *contraction) DepthAxis() int { return c.K[len(c.K)-1] }

// PartAxis returns the axis that counts the parts of K.
func (c *contraction) PartAxis() int { return c.Batch[len(c.Batch)-1] }

// RunsAtOnce returns how many runs of the epilogue load together, within the registers that the sums leave.
func (c *contraction) RunsAtOnce() int {
	const mostRegisters = 48
	runs, spareRegisters := c.Fragments*c.WarpgroupColumns/16, min(c.spareRegisters(), mostRegisters)
	atOnce := max(min(spareRegisters/(c.Epilogue.Words*8/c.Epilogue.Width), runs), 1)
	for runs%atOnce != 0 {
		atOnce--
	}
	return atOnce
}

// Extent returns the size along the operand's own coordinate.
func (o operand) Extent() string { return o.Int(o.Side, o.Volume(o.Axes)) }

// Base returns the start of the operand's buffer.
func (o operand) Base() string { return o.Buffer(o.Views[o.View].Buffer) }

// Copy returns the function that copies a chunk. Narrow windows share chunks between neighbouring rows and taps.
func (o operand) Copy() string {
	if len(o.Bounds) > 0 && !o.Transposed && o.Sizes[o.DepthAxis()]*o.ElementBytes() < rowBytes {
		return "copy_chunk_via_l1"
	}
	return "copy_chunk"
}

// WindowStart returns the part of a bound that does not depend on k.
func (o operand) WindowStart(b kernel.Bound) string {
	name := fmt.Sprint("bound", b.Kept)
	return fmt.Sprintf("%s + i%d * %s", o.Int(name+"_offset", b.Offset), b.Kept, o.Int(name+"_kept", b.KeptStep))
}

// Within returns the condition that a bound holds, given the start of its window.
func (o operand) Within(b kernel.Bound, start string) string {
	name := fmt.Sprint("bound", b.Kept)
	return fmt.Sprintf("(uidx)(%s + i%d * %s) < (uidx)%s",
		start, b.Folded, o.Int(name+"_folded", b.FoldedStep), o.Int(name+"_size", b.Size))
}
