package gemm

import (
	"math"
	"slices"
	"unsafe"

	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/cpu/sched"
	"github.com/godnn/godnn/internal/cpu/tile"
	"github.com/godnn/godnn/internal/kernel"
)

// queryBlock is a thread's progress through one block of queries.
type queryBlock struct {
	*attention
	rowBlock
	worker *sched.Worker
	point  [maxAxes]int // at the first query, and the first key of the current block
	args   tile.Args
	sight  sched.Visibility
}

func (a *attention) runTask(w *sched.Worker, task int) {
	q := queryBlock{attention: a, worker: w}
	a.grid.forEachPart(task, func(p part) {
		for axis, size := range slices.Backward(a.Sizes[:a.query]) {
			q.point[axis], p.result = p.result%size, p.result/size
		}
		q.rowBlock = a.rowsOf(p)
		q.point[a.query] = q.firstRow
		q.sight = sched.VisibilityAt(w.Buffers, a.Attention, q.point[:a.query])
		q.run(false)
		if a.Causal && q.mayHaveLeaked() {
			q.run(true)
		}
	})
}

// run computes the block. With skipMasked, which is slow, no query multiplies a value that the causal mask hides from it.
func (q *queryBlock) run(skipMasked bool) {
	depth, valueDepth := q.Sizes[q.depth], q.Sizes[q.valueDepth]
	states := q.rowStates()
	for i := range states {
		states[i] = tile.RowState{Max: -math.MaxFloat32}
	}
	if q.keepsSums() {
		clear(sched.Slice[float32](q.worker.Private, q.sums, q.rows()*q.sumStride))
	}
	q.pack(&q.queries, q.rows(), depth)
	_, end := q.sight.Keys(q.endRow - 1)
	end = min(ints.RoundUp(max(end, 1), q.keys.width), q.Sizes[q.key])
	for first := 0; first < end; first += q.keyBlock {
		q.point[q.key] = first
		keys := min(q.keyBlock, end-first)

		q.pack(&q.keys, depth, keys)
		q.multiply(&q.scoring, q.queries.offset, q.queries.width, depth, keys)
		q.softmaxStep(keys)
		q.guardRows(keys)

		q.pack(&q.values, keys, valueDepth)
		if skipMasked {
			q.sumDiagonal(keys)
		}
		p := &q.summing
		if first+keys == end {
			p = &q.finishing
		}
		q.multiply(p, q.scores, q.scoreStride, keys, valueDepth)
	}
}

func (q *queryBlock) rowStates() []tile.RowState {
	return sched.Slice[tile.RowState](q.worker.Private, q.states, q.rows())
}

func (q *queryBlock) rowSums(row int) []float32 {
	return sched.Slice[float32](q.worker.Private, q.sums+4*row*q.sumStride, q.Sizes[q.valueDepth])
}

func (q *queryBlock) rowScores(row, keys int) []float32 {
	return sched.Slice[float32](q.worker.Private, q.scores+4*row*q.scoreStride, keys)
}

// visible returns how many of the current keys a row sees.
func (q *queryBlock) visible(row, keys int) int {
	_, end := q.sight.Among(q.firstRow+row, q.point[q.key], keys)
	return end
}

// pack takes some rows and columns of an operand, from the current point on.
func (q *queryBlock) pack(p *panels, rows, columns int) {
	from, panelBytes := address(q.worker, p.view, q.point[:]), p.view.Type.Bytes(1)*p.view.Strides[p.column]*p.width
	for panel := range ints.CeilDiv(columns, p.width) {
		args := tile.PackArgs{To: private(q.worker, p.offset+panel*p.stride), Segments: tile.Address(oneSegment[:]), Count: 1}
		args.B[0] = from + uintptr(panel*panelBytes)
		p.packers[ints.Bit(panel == columns/p.width)].Pack(&args, rows)
	}
}

// oneSegment is the list of segments for a plain sum.
var oneSegment [tile.SegmentB + 1]int

// multiply runs a product whose A is at an offset in private memory, with rows of k elements that are a stride apart.
func (q *queryBlock) multiply(p *product, a, stride, k, columns int) {
	b, whole := p.b, columns/p.b.width
	table := q.fillTable(q.worker, q.table, private(q.worker, a), 4*stride)
	for last, count := range [2]int{whole, ints.Bit(columns%b.width != 0)} {
		if count == 0 {
			continue
		}
		first := last * whole
		for i, view := range p.epilogue.Used {
			o := p.epilogue.Operands[i]
			q.args.Out[i] = q.addressOf(view) + uintptr(o.Bytes(first*b.width*o.Column))
		}
		q.args.Table, q.args.Panels = table, count
		q.args.B[0], q.args.PanelStride[0] = private(q.worker, b.offset+first*b.stride), b.stride
		p.kernels.run(&q.args, q.rowBlock, last, k, 0)
	}
}

// addressOf returns where a view of an epilogue begins.
func (q *queryBlock) addressOf(view int) uintptr {
	switch view {
	case scoresView:
		return private(q.worker, q.scores)
	case newSumsView, sumsView:
		return private(q.worker, q.sums)
	case rescaleView:
		return private(q.worker, q.states) + unsafe.Offsetof(tile.RowState{}.Rescale)
	case inverseView:
		return private(q.worker, q.states) + unsafe.Offsetof(tile.RowState{}.Inverse)
	}
	return address(q.worker, &q.Views[view], q.point[:])
}

// softmaxStep masks the scores of some keys, and turns them into weights.
func (q *queryBlock) softmaxStep(keys int) {
	round := tile.SoftmaxVectors * q.ISA.Lanes()
	padded, masked := ints.RoundUp(keys, round), float32(math.Inf(-1))
	for row := range q.rows() {
		scores := q.rowScores(row, padded)
		for i := q.visible(row, keys); i < padded; i++ {
			scores[i] = masked
		}
	}
	q.softmax.Call(&tile.SoftmaxArgs{
		Scores: q.addressOf(scoresView), States: private(q.worker, q.states),
		Rows: q.rows(), Stride: 4 * q.scoreStride, Rounds: padded / round,
	})
}

// guardRows corrects the rows that have no softmax, which the step treats as kernel.GuardEmpty does.
func (q *queryBlock) guardRows(keys int) {
	states := q.rowStates()
	for row := range states {
		switch s := &states[row]; {
		case q.Guard == kernel.GuardNone && s.Sum == 0:
			s.Inverse = float32(math.NaN())
		case q.Guard == kernel.GuardAll && isNaN(s.Sum):
			clear(q.rowScores(row, keys))
			s.Rescale, s.Inverse = 0, 0
		}
	}
}

// mayHaveLeaked reports whether a masked value that is not finite may have been multiplied by its weight of zero.
// The first query sees the fewest keys, so it has a NaN if any query has one from this cause.
func (q *queryBlock) mayHaveLeaked() bool { return slices.ContainsFunc(q.rowSums(0), isNaN) }

func isNaN(x float32) bool { return math.IsNaN(float64(x)) }

// sumDiagonal adds the values that only some queries see (d) to the sums of those, and leaves zeros in their place.
// The product then adds the values that all see (x).
//
//	query 0  x x . . .
//	query 1  x x d . .
//	query 2  x x d d .
func (q *queryBlock) sumDiagonal(keys int) {
	v, states, common := &q.values, q.rowStates(), q.visible(0, keys)
	for row := range states {
		sums := q.rowSums(row)
		for i := range sums {
			sums[i] *= states[row].Rescale
		}
		states[row].Rescale = 1
	}
	for column := 0; column < q.Sizes[q.valueDepth]; column += v.width {
		panel := sched.Slice[float32](q.worker.Private, v.offset+column/v.width*v.stride, keys*v.width)
		for row := range states {
			sums, weights := q.rowSums(row)[column:], q.rowScores(row, q.visible(row, keys))
			for key := common; key < len(weights); key++ {
				for i := range min(len(sums), v.width) {
					sums[i] += weights[key] * panel[key*v.width+i]
				}
			}
		}
		clear(panel[common*v.width:])
	}
}
