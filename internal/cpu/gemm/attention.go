package gemm

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"unsafe"

	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/cpu/sched"
	"github.com/godnn/godnn/internal/cpu/tile"
	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/internal/kernel/expr"
	"github.com/godnn/godnn/tensor"
)

// attention takes a band of queries through the keys a block at a time. Each block is two products around one step
// of an online softmax, and its scores never leave the cache.
type attention struct {
	*kernel.Attention
	sched.Target
	lines
	query, key, depth, valueDepth int // axes
	keyBlock                      int
	grid                          grid
	partition                     partition

	queries, keys, values panels
	softmax               tile.Transform[tile.SoftmaxArgs]
	// A block's values are added to the sums so far, or with the last block become the result.
	scoring, summing, finishing product

	table, scores, sums, states int // offsets in private memory
	scoreStride, sumStride      int // in elements
}

// panels is an operand that is packed, as floats, into private memory.
type panels struct {
	view           *kernel.View
	packers        packers
	column, width  int
	offset, stride int // in bytes
}

// product is the code for one of the products.
type product struct {
	kernels
	epilogue *tile.Epilogue
}

// Attention plans an attention.
func Attention(t sched.Target, k *kernel.Attention) (*sched.Job, error) {
	if len(k.Sizes) > maxAxes || slices.Contains(k.Sizes, 0) ||
		slices.ContainsFunc(k.Views[:kernel.Result], func(v kernel.View) bool { return !v.Type.IsFloat() }) {
		return nil, errs.Unsupported("the operands are empty or not floats")
	}
	a := &attention{Attention: k, Target: t}
	a.query, a.key, a.depth, a.valueDepth = k.Axes()
	keyWidth, valueWidth := tile.Width(t.ISA, tile.Floats, math.MaxInt16+1), tile.Width(t.ISA, tile.Floats, k.Sizes[a.valueDepth])
	a.lines = newLines(k.Sizes[a.query], tile.MaxRows(t.ISA, tile.Floats, max(keyWidth, valueWidth)/t.ISA.Lanes()))
	a.chooseBlocks(keyWidth)

	var private sched.Arena
	var err [4]error
	tiles := ints.CeilDiv(a.tiles, a.partition.rowParts)
	rows := tiles * a.height
	a.sumStride = ints.RoundUp(k.Sizes[a.valueDepth], valueWidth)
	a.table, a.states = private.Take(8*tiles*(2+a.height)), private.Take(rows*int(unsafe.Sizeof(tile.RowState{})))
	a.scores, a.sums = private.Take(4*rows*a.scoreStride), private.Take(4*rows*a.sumStride)
	depth := k.Sizes[a.depth]
	a.queries, err[0] = a.newPanels(&private, kernel.Queries, a.query, a.depth, rows, depth, ints.RoundUp(depth, t.ISA.Lanes()))
	a.keys, err[1] = a.newPanels(&private, kernel.Keys, a.depth, a.key, depth, a.keyBlock, keyWidth)
	a.values, err[2] = a.newPanels(&private, kernel.Values, a.key, a.valueDepth, a.keyBlock, k.Sizes[a.valueDepth], valueWidth)
	a.softmax, err[3] = tile.NewSoftmax(t.ISA)
	return &sched.Job{
		Name:    fmt.Sprintf("attention:%dx%d", a.height, keyWidth),
		Phases:  []sched.Phase{{Tasks: a.partition.tasks, Run: a.runTask}},
		Private: int(private),
	}, cmp.Or(cmp.Or(err[:]...), a.generate())
}

// chooseBlocks gives a block's keys and values a quarter of the second-level cache, and its scores a third.
func (a *attention) chooseBlocks(keyWidth int) {
	keys, depths := a.Sizes[a.key], a.Sizes[a.depth]+a.Sizes[a.valueDepth]
	most := ints.RoundUp(min(a.L2/4/(4*depths+1)+1, 512), keyWidth)
	// The stride is part of the code, which should serve every length.
	a.keyBlock, a.scoreStride = ints.RoundUp(evenShare(keys, most), keyWidth), most+a.ISA.Lanes()
	const softmaxCycles, packingCycles = 10, 0.6
	a.grid = grid{
		batch: 1, tiles: a.tiles, panels: 1, mostPanels: 1, mostTiles: a.L2 / 3 / (4 * a.height * a.keyBlock),
		product: float64(a.height*keys) * (float64(depths)/2 + softmaxCycles) / float64(a.ISA.Lanes()),
		fetchB:  packingCycles * float64(keys*depths),
	}
	a.grid.mostTiles = max(min(a.grid.mostTiles, 4*callCycles*a.ISA.Lanes()/(a.height*a.keyBlock*depths)), 1)
	if a.Causal { // a band scores the keys that its last query sees
		a.grid.mostTiles = min(a.grid.mostTiles, max(ints.CeilDiv(a.tiles, 8), 8))
	}
	for _, size := range a.Sizes[:a.query] {
		a.grid.batch *= size
	}
	a.partition = a.grid.partition(a.Threads)
}

func (a *attention) newPanels(private *sched.Arena, view, row, column, rows, columns, width int) (p panels, err error) {
	p = panels{view: &a.Views[view], column: column, width: width, stride: 4 * rows * width}
	p.offset = private.Take(ints.CeilDiv(columns, width) * p.stride)
	source := tile.Source{Value: input(0), Used: []int{0}, Operands: []tile.Operand{operand(*p.view, p.view.Strides[row], column)}}
	// Only the sum over the depth is always whole, as a transposing packer needs.
	spec := tile.PackSpec{ISA: a.ISA, B: source, Width: width, Run: a.Sizes[row], AnyLength: row != a.depth}
	p.packers, _, err = newPackers(spec, a.Sizes[column], width)
	return p, err
}

func (a *attention) generate() (err error) {
	scores := len(a.Views)
	a.scoring.epilogue, err = tile.NewEpilogue([]kernel.Store{{View: scores, Value: a.Score}}, func(view int) tile.Operand {
		if view == scores {
			return tile.Operand{Type: tensor.F32, Row: a.scoreStride, Column: 1}
		}
		return operand(a.Views[view], a.Views[view].Strides[a.query], a.key)
	})
	result := operand(a.Views[kernel.Result], a.Views[kernel.Result].Strides[a.query], a.valueDepth)
	if err != nil || !result.Type.IsFloat() || result.Type.Bits() > 32 {
		return cmp.Or(err, errs.Unsupported("the result is of %v", result.Type))
	}
	sums := tile.Operand{Type: tensor.F32, Row: a.sumStride, Column: 1}
	state := tile.Operand{Type: tensor.F32, Row: int(unsafe.Sizeof(tile.RowState{})) / 4}
	total := sum
	if a.keepsSums() {
		total = input(1).FMA(input(2), sum)
	}
	if a.Sizes[a.key] > a.keyBlock {
		a.summing.epilogue = storing(total, sums, sums, state)
	}
	finish := []kernel.Store{{Value: total.Mul(input(3))}}
	if a.Causal {
		finish = append(finish, kernel.Store{View: 1, Value: total}) // for mayHaveLeaked
	}
	a.finishing.epilogue = storingAll(finish, result, sums, state, state)
	for p, b := range map[*product]*panels{&a.scoring: &a.keys, &a.summing: &a.values, &a.finishing: &a.values} {
		if p.epilogue != nil && err == nil {
			spec := tile.Spec{ISA: a.ISA, StepA: 4, B: tile.Packed(b.width), Epilogue: p.epilogue}
			p.kernels, err = newKernels(spec, a.lines, a.Sizes[b.column], b.width)
		}
	}
	return err
}

// keepsSums reports whether a block's values are added to sums in private memory.
func (a *attention) keepsSums() bool { return a.Causal || a.Sizes[a.key] > a.keyBlock }

// gaze is a thread's progress through one band of queries.
type gaze struct {
	*attention
	band
	worker *sched.Worker
	point  [maxAxes]int
	args   tile.Args
}

func (a *attention) runTask(w *sched.Worker, task int) {
	g := gaze{attention: a, worker: w}
	for index, end := a.grid.parts(a.partition, task); index < end; index++ {
		p := a.grid.part(a.partition, index)
		for axis, size := range slices.Backward(a.Sizes[:a.query]) {
			g.point[axis], p.result = p.result%size, p.result/size
		}
		g.band = a.band(p.firstTile, p.endTile)
		g.point[a.query] = g.firstRow
		g.run(false)
		if a.Causal && g.mayHaveLeaked() {
			g.run(true)
		}
	}
}

func (g *gaze) private(offset int) uintptr { return uintptr(g.worker.Private) + uintptr(offset) }

func (g *gaze) rowStates() []tile.RowState {
	return sched.Slice[tile.RowState](g.worker.Private, g.states, g.rows())
}

func (g *gaze) rowSums(row int) []float32 {
	return sched.Slice[float32](g.worker.Private, g.sums+4*row*g.sumStride, g.Sizes[g.valueDepth])
}

func (g *gaze) rowScores(row, keys int) []float32 {
	return sched.Slice[float32](g.worker.Private, g.scores+4*row*g.scoreStride, keys)
}

// seen returns how many keys of a block a row of the band sees.
func (g *gaze) seen(row, first, keys int) int {
	return max(min(g.Visible(g.firstRow+row)-first, keys), 0)
}

// mayHaveLeaked reports whether the band may have multiplied a hidden value that is not finite by its weight of zero.
// The first query sees the fewest keys, so it has a NaN if any query has one from this cause.
func (g *gaze) mayHaveLeaked() bool { return slices.ContainsFunc(g.rowSums(0), isNaN) }

func isNaN(x float32) bool { return math.IsNaN(float64(x)) }

// run computes the band. If it is careful, no query multiplies a value that causality hides from it.
func (g *gaze) run(careful bool) {
	states := g.rowStates()
	for i := range states {
		states[i] = tile.RowState{Greatest: -math.MaxFloat32}
	}
	if g.keepsSums() {
		clear(sched.Slice[float32](g.worker.Private, g.sums, g.rows()*g.sumStride))
	}
	g.pack(&g.queries, g.rows(), g.Sizes[g.depth])
	end := min(ints.RoundUp(max(g.Visible(g.end-1), 1), g.keys.width), g.Sizes[g.key])
	for first := 0; first < end; first += g.keyBlock {
		g.point[g.key] = first
		keys := min(g.keyBlock, end-first)
		g.pack(&g.keys, g.Sizes[g.depth], keys)
		g.multiply(&g.scoring, g.private(g.queries.offset), g.queries.width, &g.keys, g.Sizes[g.depth], keys)
		g.weigh(first, keys)
		g.pack(&g.values, keys, g.Sizes[g.valueDepth])
		if careful {
			g.sumDiagonal(first, keys)
		}
		p := &g.summing
		if first+keys == end {
			p = &g.finishing
		}
		g.multiply(p, g.private(g.scores), g.scoreStride, &g.values, keys, g.Sizes[g.valueDepth])
	}
}

// sumDiagonal adds the values of a block that not all queries see to the sums of those that do, and leaves zeros in
// their place.
func (g *gaze) sumDiagonal(first, keys int) {
	v, states := &g.values, g.rowStates()
	for row := range states {
		sums := g.rowSums(row)
		for i := range sums {
			sums[i] *= states[row].Scale
		}
		states[row].Scale = 1
	}
	for column := 0; column < g.Sizes[g.valueDepth]; column += v.width {
		panel := sched.Slice[float32](g.worker.Private, v.offset+column/v.width*v.stride, keys*v.width)
		common := g.seen(0, first, keys)
		for row := range states {
			sums, weights := g.rowSums(row)[column:], g.rowScores(row, g.seen(row, first, keys))
			for key := common; key < len(weights); key++ {
				for i := range min(len(sums), v.width) {
					sums[i] += weights[key] * panel[key*v.width+i]
				}
			}
		}
		clear(panel[common*v.width:])
	}
}

// pack takes an operand from the gaze's point on.
func (g *gaze) pack(p *panels, rows, columns int) {
	from, panelBytes := address(g.worker, p.view, g.point[:]), p.view.Type.Bytes(1)*p.view.Strides[p.column]*p.width
	for panel := range ints.CeilDiv(columns, p.width) {
		args := tile.PackArgs{To: g.private(p.offset + panel*p.stride), Segments: tile.Address(oneSegment[:]), Count: 1}
		args.B[0] = from + uintptr(panel*panelBytes)
		p.packers[ints.Bit(panel == columns/p.width)].Pack(&args, rows)
	}
}

// output returns where a view of a product's epilogue begins.
func (g *gaze) output(p *product, view int) uintptr {
	switch {
	case p == &g.scoring && view == len(g.Views):
		return g.private(g.scores)
	case p == &g.scoring:
		return address(g.worker, &g.Views[view], g.point[:])
	case p == &g.finishing && view == 0:
		return address(g.worker, &g.Views[kernel.Result], g.point[:])
	}
	var s tile.RowState
	offsets := [...]int{g.sums, g.sums, g.states + int(unsafe.Offsetof(s.Scale)), g.states + int(unsafe.Offsetof(s.Inverse))}
	return g.private(offsets[view])
}

func (g *gaze) multiply(p *product, a uintptr, stride int, b *panels, elements, columns int) {
	table := sched.Slice[uintptr](g.worker.Private, g.table, g.tableWords())
	g.fillTable(table, a, 4*stride)
	for last, count := range [2]int{columns / b.width, ints.Bit(columns%b.width != 0)} {
		if count == 0 {
			continue
		}
		first := last * (columns / b.width)
		for i, view := range p.epilogue.Used {
			o := p.epilogue.Operands[i]
			g.args.Out[i] = g.output(p, view) + uintptr(o.Bytes(first*b.width*o.Column))
		}
		g.args.Table, g.args.Panels = tile.Address(table), count
		g.args.B[0], g.args.PanelStride[0] = g.private(b.offset+first*b.stride), b.stride
		p.run(&g.args, g.band, last, elements, 0)
	}
}

// weigh turns the scores of some keys into weights.
func (g *gaze) weigh(first, keys int) {
	round := tile.SoftmaxVectors * g.ISA.Lanes()
	padded, never := ints.RoundUp(keys, round), float32(math.Inf(-1))
	for row := range g.rows() {
		scores := g.rowScores(row, padded)
		for i := g.seen(row, first, keys); i < padded; i++ {
			scores[i] = never
		}
	}
	g.softmax.Run(&tile.SoftmaxArgs{
		Scores: g.private(g.scores), States: g.private(g.states), Rows: g.rows(), Stride: 4 * g.scoreStride, Rounds: padded / round,
	})
	g.guard(keys)
}

// guard corrects the rows that have no softmax, which that step treats as kernel.GuardEmpty does.
func (g *gaze) guard(keys int) {
	states := g.rowStates()
	for row := range states {
		switch s := &states[row]; {
		case g.Guard == kernel.GuardNone && s.Total == 0:
			s.Inverse = float32(math.NaN())
		case g.Guard == kernel.GuardAll && isNaN(s.Total):
			clear(g.rowScores(row, keys))
			s.Scale, s.Inverse = 0, 0
		}
	}
}

var sum = expr.Fold(0, expr.Float)

func input(i int) expr.Value { return expr.Input(i, expr.Float) }

// storing returns the epilogue that stores a float in the first of some operands, none of which it can refuse.
func storing(value expr.Value, operands ...tile.Operand) *tile.Epilogue {
	return storingAll([]kernel.Store{{Value: value}}, operands...)
}

func storingAll(stores []kernel.Store, operands ...tile.Operand) *tile.Epilogue {
	e, _ := tile.NewEpilogue(stores, func(view int) tile.Operand { return operands[view] })
	return e
}
