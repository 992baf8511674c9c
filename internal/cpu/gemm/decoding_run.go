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

// group is where a group of heads is, and which keys it sees in this launch.
type group struct {
	number     int
	point      [maxAxes]int
	visible    sched.Visibility
	first, end int // the keys that any query sees
	span       int // the keys in a range
	ranges     int // at least 1
}

func (d *decoding) locate(g *group, buffers []unsafe.Pointer, number int) {
	g.number = number
	for axis, size := range slices.Backward(d.Sizes[:d.query]) {
		if axis != d.member {
			g.point[axis], number = number%size, number/size
		}
	}
	g.visible = sched.VisibilityAt(buffers, d.Attention, g.point[:d.query])
	g.first, _ = g.visible.Keys(0)
	_, g.end = g.visible.Keys(d.queries - 1)
	keys := max(g.end-g.first, 1)
	g.span = ints.CeilDiv(keys, decodingBlock*mostRanges) * decodingBlock
	g.ranges = ints.CeilDiv(keys, g.span)
}

// phases returns some of which the lengths choose: one thread takes a little work alone, and only ranges need merging.
func (d *decoding) phases() []sched.Phase {
	// Rough costs in nanoseconds.
	const sharing, perRow, perByte, perProduct = 5000, 40, 0.05, 0.015
	queries, depths := d.queries, d.Sizes[d.depth]+d.Sizes[d.valueDepth]
	perKey := perByte*float64(d.Views[kernel.Keys].Type.Bytes(depths)) + perProduct*float64(queries*d.rows*depths)
	// exceeds reports whether some cost, summed over the groups, is above a limit.
	exceeds := func(buffers []unsafe.Pointer, limit float64, cost func(keys, ranges int) float64) bool {
		var g group
		for number := 0; number < d.groups && limit >= 0; number++ {
			d.locate(&g, buffers, number)
			limit -= cost(g.end-g.first, g.ranges)
		}
		return limit < 0
	}
	work := func(keys, _ int) float64 { return float64(keys)*perKey + float64(perRow*queries*d.rows) }
	phases := []sched.Phase{d.sharedOut(1, 1)}
	if d.Threads > 1 {
		const tasksPerThread = 8
		shares := min(ints.CeilDiv(tasksPerThread*d.Threads, d.groups), d.slots)
		phases = append(phases, d.sharedOut(shares, min(d.groups*shares, tasksPerThread*d.Threads*shares)))
		phases[0].When = func(buffers []unsafe.Pointer) bool { return !exceeds(buffers, sharing, work) }
		phases[1].When = func(buffers []unsafe.Pointer) bool { return exceeds(buffers, sharing, work) }
	}
	if d.slots == 1 {
		return phases
	}
	tasks := d.Tasks(d.groups, float64(4*perRow*d.groups*queries*d.rows))
	return append(phases, sched.Phase{
		Tasks: tasks,
		When: func(buffers []unsafe.Pointer) bool {
			return exceeds(buffers, 0, func(_, ranges int) float64 { return float64(ranges - 1) })
		},
		Run: func(w *sched.Worker, task int) {
			var g group
			for number, end := sched.Split(d.groups, tasks, task); number < end; number++ {
				if d.locate(&g, w.Buffers, number); g.ranges > 1 {
					d.merge(w, &g)
				}
			}
		},
	})
}

// sharedOut returns a phase that cuts the ranges of each group into some shares, and gives runs of those to tasks.
func (d *decoding) sharedOut(shares, tasks int) sched.Phase {
	return sched.Phase{Tasks: tasks, Run: func(w *sched.Worker, task int) {
		var g group
		for item, end := sched.Split(d.groups*shares, tasks, task); item < end; item++ {
			d.locate(&g, w.Buffers, item/shares)
			for r, end := sched.Split(g.ranges, shares, item%shares); r < end; r++ {
				d.attend(w, &g, r)
			}
		}
	}}
}

// slot returns the accumulator of a range and a query.
func (d *decoding) slot(w *sched.Worker, g *group, query, r int) accumulator {
	offset := ((g.number*d.queries+query)*d.slots + r) * d.slotBytes()
	return d.accumulatorAt(w.Shared, offset+4*d.rows*d.sumStride, offset, d.rows)
}

// attend takes every query through one range.
func (d *decoding) attend(w *sched.Worker, g *group, r int) {
	first := g.first + r*g.span
	end := min(first+g.span, g.end)
	for from := first; from == first || from < end; from += decodingBlock {
		keys := min(decodingBlock, end-from)
		for query := range d.queries {
			acc, m := accumulator{states: sched.Slice[tile.RowState](w.Private, d.states, d.rows)}, &d.finishing
			if g.ranges > 1 {
				acc, m = d.slot(w, g, query, r), &d.summing
			}
			if from == first {
				d.begin(w, g, acc, r == 0)
			}
			low, high := g.visible.Among(query, from, keys)
			g.point[d.query], g.point[d.key] = query, from+low
			d.step(w, g, acc, m, high-low, min(g.end-from-high, decodingBlock))
		}
	}
}

// begin empties an accumulator. The sinks belong to the first range.
func (d *decoding) begin(w *sched.Worker, g *group, acc accumulator, first bool) {
	clear(acc.sums)
	for row := range acc.states {
		s := tile.RowState{Max: -math.MaxFloat32}
		if first && d.Sinks != 0 {
			d.moveToRow(g, row)
			s.Max, s.Sum = sched.SinkAt(w.Buffers, d.Attention, g.point[:d.query])
		}
		acc.states[row] = s
	}
	d.moveToRow(g, 0)
}

func (d *decoding) moveToRow(g *group, row int) {
	if d.member != none {
		g.point[d.member] = row
	}
}

// step adds some keys, from the group's point on. Their values are prefetched while they are scored, and some keys that
// follow them while the values are mixed.
func (d *decoding) step(w *sched.Worker, g *group, acc accumulator, m *mixer, keys, following int) {
	at := func(view int) uintptr { return d.addressOf(w, view, g.point[:], acc) }
	args := tile.ScoreArgs{Queries: at(kernel.Queries), Keys: at(kernel.Keys), Values: at(kernel.Values), Products: at(scoresView)}
	for i, view := range d.scoring.Used {
		args.Out[i] = at(view)
	}
	d.scorer.Run(&args, keys)
	d.softmaxStep(w, acc.states, keys)
	d.guardRows(w, acc.states, keys)
	d.mix(w, g, acc, m, args.Products, args.Values, args.Keys+uintptr(keys*d.keyBytes), keys, following*d.keyBytes)
}

// mix multiplies rows of weights by so many terms of b, and prefetches some bytes from ahead.
func (d *decoding) mix(w *sched.Worker, g *group, acc accumulator, m *mixer, weights, b, ahead uintptr, terms, bytes int) {
	columns := d.Sizes[d.valueDepth]
	whole, table := columns/d.width, m.rows.fillTable(w, d.table, weights, 4*d.scoreStride)
	args := tile.Args{PrefetchPerPanel: bytes / ints.CeilDiv(columns, d.width)}
	for last, count := range [2]int{whole, ints.Bit(columns%d.width != 0)} {
		if count == 0 {
			continue
		}
		first := last * whole
		d.pointOutputs(w, &args, m.epilogue, g.point[:], acc, first*d.width)
		args.Table, args.Panels, args.Prefetch = table, count, ahead+uintptr(first*args.PrefetchPerPanel)
		args.B[0], args.PanelStride[0] = b+uintptr(m.b.Bytes(first*d.width)), m.b.Bytes(d.width)
		m.kernels.run(&args, m.rows, last, terms, args.PrefetchPerPanel)
	}
}

// merge adds up a group's ranges. It is attention again: their greatest scores are its scores, and their sums its values.
func (d *decoding) merge(w *sched.Worker, g *group) {
	states := sched.Slice[tile.RowState](w.Private, d.states, d.rows)
	for query := range d.queries {
		for r := range g.ranges {
			for row, s := range d.slot(w, g, query, r).states {
				d.rowScores(w, row, g.ranges)[r], states[row] = s.Max, tile.RowState{Max: -math.MaxFloat32}
			}
		}
		d.softmaxStep(w, states, g.ranges)
		clear(states)
		for r := range g.ranges {
			for row, s := range d.slot(w, g, query, r).states {
				states[row].Sum += s.Sum * d.rowScores(w, row, g.ranges)[r]
			}
		}
		for row, s := range states {
			if s.Sum != 0 {
				states[row].Inverse = 1 / s.Sum
			}
		}
		d.guardRows(w, states, g.ranges)
		g.point[d.query] = query
		sums := d.slot(w, g, query, 0).sums
		for row := range states {
			d.moveToRow(g, row)
			weights, b := tile.Address(d.rowScores(w, row, g.ranges)), tile.Address(sums[row*d.sumStride:])
			d.mix(w, g, accumulator{states: states[row:]}, &d.merging, weights, b, b, g.ranges, 0)
		}
	}
}
