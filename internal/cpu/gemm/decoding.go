package gemm

import (
	"cmp"
	"fmt"

	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/cpu/sched"
	"github.com/godnn/godnn/internal/cpu/tile"
	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/tensor"
)

// decoding is attention for one or a few queries, whose time is that of reading the keys and the values once, where they
// lie. The heads of queries that share a head of keys are a group, and are the rows of both products. As in
// Flash-Decoding (Dao et al., 2023), a group's keys are cut into ranges, which threads take apart:
//
//	                   first                                       length            capacity
//	keys and values  ....| range 0       | range 1       | range 2 |.....................|
//	                          v               v              v
//	shared memory        | states, sums  | states, sums  | states, sums |   merge >  result
//
// A group with one range stores its result at once. The ranges depend only on which keys are seen, so the result does not
// depend on the capacity or the threads. Each query multiplies just the keys that it sees.
type decoding struct {
	online
	member       int // the axis of the rows, or none
	rows, groups int
	queries      int // of a group, taken one by one; 1 if they are its rows
	slots        int // the most ranges that a group can have

	scorer   tile.Scorer
	scoring  *tile.Epilogue
	width    int // of a panel of values
	keyBytes int // of a key, if they are adjacent, and otherwise 0
	// A block's values are added to the sums of its range, or are the result. Merging adds up ranges, a row at a time.
	summing, finishing, merging mixer

	table, states int // offsets in private memory
}

// mixer is the code that multiplies weights by the rows of a matrix that is read in place.
type mixer struct {
	kernels  kernels
	epilogue *tile.Epilogue
	rows     rowBlock
	b        tile.Operand
}

const (
	// decodingBlock is how many keys are scored at a time, and are a range unless that would make more than mostRanges.
	decodingBlock = 256
	mostRanges    = 32
)

// Decoding compiles an attention with a few queries. It returns nil for others.
func Decoding(t sched.Target, k *kernel.Attention) (*sched.Job, error) {
	d := &decoding{online: online{Attention: k}}
	query, key, depth, valueDepth := k.Axes()
	if !d.findGroups(query) {
		return nil, nil
	}
	const mostDepth = 1024
	for view, axis := range []int{kernel.Queries: depth, kernel.Keys: depth, kernel.Values: valueDepth} {
		if k.Views[view].Strides[axis] != 1 && k.Sizes[axis] > 1 || k.Sizes[axis] > mostDepth {
			return nil, errs.Unsupported("the elements of a query, key or value are not adjacent, or are over %d", mostDepth)
		}
	}
	var err error
	if d.online, err = newOnline(t, k); err != nil {
		return nil, err
	}
	d.slots = min(ints.CeilDiv(k.Sizes[key], decodingBlock), mostRanges)
	d.width = tile.FMA.Width(t.ISA, k.Sizes[valueDepth])
	d.scoreStride, d.sumStride = decodingBlock+t.ISA.Lanes(), ints.RoundUp(k.Sizes[valueDepth], t.ISA.Lanes())
	if keys := k.Views[kernel.Keys]; keys.Strides[key] == k.Sizes[depth] {
		d.keyBytes = keys.Type.Bytes(k.Sizes[depth])
	}
	var private sched.Arena
	d.table, d.states = private.Take(8*d.rows*(tile.EntryLists+1)), private.Take(d.rows*stateBytes)
	d.scores = private.Take(4 * d.rows * d.scoreStride)
	job := &sched.Job{Name: fmt.Sprintf("attention:decoding:%d", d.rows), Phases: d.phases(), Private: int(private)}
	if d.slots > 1 {
		job.Shared = d.groups * d.queries * d.slots * d.slotBytes()
	}
	return job, d.generate()
}

// findGroups takes for the rows the longest axis along which the same keys are seen. It reports false if the queries are
// so many that they repay the packing of keys and values.
func (d *decoding) findGroups(query int) bool {
	const mostQueries, mostQueryRows = 16, 4
	const mostRows = 128 // the scorer has code for each
	d.member, d.rows, d.queries = none, 1, d.Sizes[query]
	for axis, size := range d.Sizes[:query] {
		moves := func(view int) bool { return view != 0 && d.Views[view].Moves(axis) }
		if size > d.rows && size <= mostRows && !moves(kernel.Keys) && !moves(kernel.Values) && !moves(d.Lengths) && !moves(d.Starts) {
			d.member, d.rows = axis, size
		}
	}
	if !d.Causal && d.queries > d.rows && d.queries <= mostQueryRows {
		d.member, d.rows, d.queries = query, d.queries, 1
	}
	d.groups = ints.Product(d.Sizes[:query+1]) / max(d.rows*d.queries, 1)
	return d.queries <= min(2*d.rows-1, mostQueries)
}

// slotBytes returns the room for the sums of one range and query, and then for their states.
func (d *decoding) slotBytes() int { return ints.RoundUp(d.rows*(4*d.sumStride+stateBytes), 64) }

func (d *decoding) generate() error {
	var err [4]error
	d.scoring, err[0] = d.newEpilogue(d.member, d.key, kernel.Store{View: scoresView, Value: d.Score})
	if err[0] != nil {
		return err[0]
	}
	values := d.matrix(kernel.Values, d.key, d.valueDepth)
	d.scorer, err[0] = tile.NewScorer(tile.ScoreSpec{
		ISA: d.ISA, Rows: d.rows, Depth: d.Sizes[d.depth], Stride: d.scoreStride, Epilogue: d.scoring,
		Queries: d.matrix(kernel.Queries, d.member, d.depth), Keys: d.matrix(kernel.Keys, d.key, d.depth),
		Values: values, ValueDepth: d.Sizes[d.valueDepth],
	})
	result := kernel.Store{View: kernel.Result, Value: sum.Mul(input(inverseView))}
	d.finishing, err[1] = d.newMixer(d.rows, values, result)
	if d.slots > 1 {
		d.summing, err[2] = d.newMixer(d.rows, values,
			kernel.Store{View: newSumsView, Value: input(sumsView).FMA(input(rescaleView), sum)})
		d.merging, err[3] = d.newMixer(1, tile.Operand{Type: tensor.F32, Row: d.slotBytes() / 4, Column: 1, KPack: 1}, result)
	}
	return cmp.Or(err[:]...)
}

func (d *decoding) newMixer(rows int, b tile.Operand, store kernel.Store) (m mixer, err error) {
	l := newTiling(rows, tile.FMA.MaxRows(d.ISA, d.width/d.ISA.Lanes()))
	m = mixer{rows: l.rowsOf(part{endTile: l.tiles}), b: b}
	if m.epilogue, err = d.newEpilogue(d.member, d.valueDepth, store); err != nil {
		return m, err
	}
	m.kernels, err = newKernels(tile.Spec{
		ISA: d.ISA, Microkernel: tile.FMA, StepA: 4, Epilogue: m.epilogue, PrefetchDivisor: l.tiles,
		B: tile.Source{Value: input(0), Used: []int{0}, Operands: []tile.Operand{b}},
	}, l, d.Sizes[d.valueDepth], d.width)
	return m, err
}
