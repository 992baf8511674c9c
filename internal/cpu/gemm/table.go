package gemm

import (
	"math"
	"math/bits"
	"slices"

	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/cpu/tile"
)

// entryWords returns the most words that one tile takes in a table.
func (m *multiplier) entryWords() int {
	if len(m.Bounds) > 0 {
		return 2 + m.height*m.segmentsPerBlock
	}
	return 2 + m.height
}

// padding is the row that stands in for those outside the bounds.
var padding [2 * longestBlock]int32

// row is where a row of A begins, and its coordinates in the bounds.
type row struct {
	address     uintptr
	coordinates [maxBounds]int
}

// fillTable writes the rows of the part's tiles, given the address of row 0.
func (p *pass) fillTable(table []uintptr, a uintptr, b block) {
	var rows [tile.MostRows]row
	walk := p.newWalk(a)
	reach := p.reach(b)
	p.firstRow = walk.address
	for t := p.firstTile; t < p.endTile; {
		_, short, alike := p.span(t)
		height := p.height - short
		for end := min(t+alike, p.endTile); t < end; {
			if tiles := min(walk.evenRows(&reach)/height, end-t); tiles > 0 {
				table = tile.EvenTable(table, walk.address, walk.stride, height, tiles)
				walk.skip(tiles * height)
				t += tiles
				continue
			}
			for i := range height {
				rows[i] = walk.row
				walk.skip(1)
			}
			table = p.fillEntry(table, rows[:height], b, &reach)
			t++
		}
	}
}

// fillEntry writes one tile whose rows are unevenly spaced, or near an edge.
func (p *pass) fillEntry(table []uintptr, rows []row, b block, in *interior) []uintptr {
	// Only the bounds that some row is near are checked, and each only when its tap changes.
	var near [maxBounds]struct {
		bound, tap int
		outside    uint // a bit for each row
	}
	count := 0
	for j := range p.Bounds {
		if slices.ContainsFunc(rows, func(r row) bool { return r.coordinates[j] < in[j].low || r.coordinates[j] >= in[j].end }) {
			near[count].bound, near[count].tap = j, math.MinInt
			count++
		}
	}
	if table[1] = uintptr(8 * len(rows)); count == 0 {
		table[1], b.segments = 0, 1
	}
	used := 2
	for segment := b.segment; segment < b.segment+b.segments; segment++ {
		var outside uint
		for j := range count {
			n := &near[j]
			if tap := p.tapCoordinates[segment][n.bound]; tap != n.tap {
				n.tap, n.outside = tap, 0
				for i := range rows {
					n.outside |= uint(ints.Bit(uint(rows[i].coordinates[n.bound]+tap) >= uint(p.Bounds[n.bound].Size))) << i
				}
			}
			outside |= n.outside
		}
		pointers := table[used:][:len(rows)]
		used += len(rows)
		if outside == 1<<len(rows)-1 {
			pointers[0] = tile.SkipSegment
			continue
		}
		for i := range pointers {
			pointers[i] = rows[i].address
		}
		var absent uintptr
		if !p.skipsRows {
			absent = tile.Address(padding[:]) - uintptr(p.segment(segment)[0])
		}
		for ; outside != 0; outside &= outside - 1 {
			pointers[bits.TrailingZeros(outside)] = absent
		}
	}
	table[0] = tile.Address(table) + uintptr(8*used)
	return table[used:]
}

// interior is, for each bound, the coordinates [low, end) of the rows that are inside it in every segment of a block.
type interior [maxBounds]struct{ low, end int }

func (p *pass) reach(b block) (in interior) {
	for i, bound := range p.Bounds {
		in[i].low, in[i].end = -p.tapCoordinates[b.segment][i], bound.Size-p.tapCoordinates[b.segment][i]
		for _, tap := range p.tapCoordinates[b.segment:][:b.segments] {
			in[i].low, in[i].end = max(in[i].low, -tap[i]), min(in[i].end, bound.Size-tap[i])
		}
	}
	return in
}

// walk steps through the rows of A.
type walk struct {
	*multiplier
	row
	origin       uintptr
	index, left  int // the row's number, and how many remain along the innermost axis
	stride, axis int
}

func (p *pass) newWalk(origin uintptr) walk {
	w := walk{multiplier: p.multiplier, origin: origin, axis: -1}
	if len(p.rows) > 0 {
		w.axis = p.rows[len(p.rows)-1]
		w.stride = p.bytesOfA(p.viewOfA.Strides[w.axis])
	}
	first, _, _ := p.span(p.firstTile)
	w.skip(first)
	return w
}

func (w *walk) skip(rows int) {
	w.index, w.left = w.index+rows, w.left-rows
	if w.left > 0 {
		w.address += uintptr(rows * w.stride)
		for i := range w.Bounds {
			if w.Bounds[i].Kept == w.axis {
				w.coordinates[i] += rows * w.Bounds[i].KeptStep
			}
		}
		return
	}
	position, rest := 0, w.index
	for _, axis := range slices.Backward(w.rows) {
		at := rest % w.size(axis)
		position, rest = position+at*w.viewOfA.Strides[axis], rest/w.size(axis)
		if axis == w.axis {
			w.left = w.size(axis) - at
		}
		for i := range w.Bounds {
			if w.Bounds[i].Kept == axis {
				w.coordinates[i] = at * w.Bounds[i].KeptStep
			}
		}
	}
	w.address = w.origin + uintptr(w.bytesOfA(position))
}

// evenRows returns how many rows from here on are evenly spaced, and in the interior.
func (w *walk) evenRows(in *interior) int {
	rows := w.left
	for i := range w.Bounds {
		switch b, at := &w.Bounds[i], w.coordinates[i]; {
		case at < in[i].low || at >= in[i].end:
			return 0
		case b.Kept == w.axis && b.KeptStep > 0:
			rows = min(rows, ints.CeilDiv(in[i].end-at, b.KeptStep))
		case b.Kept == w.axis:
			rows = min(rows, ints.CeilDiv(at+1-in[i].low, -b.KeptStep))
		}
	}
	return rows
}
