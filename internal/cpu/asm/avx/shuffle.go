package avx

import (
	"github.com/godnn/godnn/internal/cpu/asm/x86"
	"github.com/godnn/godnn/internal/cpu/vec"
)

func (b *builder) Permute(dst vec.V, indices vec.Source, src vec.V) {
	if t, ok := indices.(vec.Table); ok && t.RepeatsInQuads() {
		b.shuffle(dst, src, src, 1, int64(t[0]|t[1]<<2|t[2]<<4|t[3]<<6))
		return
	}
	b.Emit(x86.Vpermps, b.v(dst), b.v(b.register(indices, b.tmp1)), b.v(src))
}

// shuffle picks four groups by a selector of four 2-bit fields, the first two from x and the others from y.
// Below a distance of 4 the groups are the lanes within each 128 bits; from there on they are the 128-bit chunks.
func (b *builder) shuffle(dst, x, y vec.V, distance int, selector int64) {
	op := x86.Vshufps
	if distance >= 4 && b.evex {
		op = x86.Vshuff32x4
	} else if distance >= 4 { // there are only two chunks, and the first two fields pick them
		op, selector = x86.Vperm2f128, selector&1|selector&4<<2|0x20
	}
	b.Emit(op, b.v(dst), b.v(x), b.v(y), x86.Imm(selector))
}

// Selectors for shuffle.
const (
	evens      = 0b10_00_10_00
	odds       = 0b11_01_11_01
	neighbours = 0b10_11_00_01
	halves     = 0b01_00_11_10
)

// Fold, FoldRows and Transpose are butterflies: each of log2(lanes) rounds pairs what lies some distance apart.

func (b *builder) Fold(op vec.Op, dst, src vec.V) {
	for distance := b.lanes / 2; distance > 0; distance /= 2 {
		selector := int64(halves)
		if distance == 1 || distance == 4 {
			selector = neighbours
		}
		b.shuffle(b.tmp1, src, src, distance, selector)
		b.Binary(op, dst, src, b.tmp1)
		src = dst
	}
}

func (b *builder) FoldRows(op vec.Op, rows []vec.V) {
	for distance := 1; distance < b.lanes; distance *= 2 {
		for i := 0; i < len(rows); i += 2 * distance {
			x, y := rows[i], rows[min(i+distance, len(rows)-1)]
			b.shuffle(b.tmp1, x, y, distance, odds)
			b.shuffle(x, x, y, distance, evens)
			b.Binary(op, x, x, b.tmp1)
		}
	}
}

func (b *builder) Transpose(rows []vec.V) {
	for distance := 1; distance < b.lanes; distance *= 2 {
		for i, x := range rows {
			if i&distance == 0 {
				y := rows[i+distance]
				b.shuffle(b.tmp1, x, y, distance, odds)
				b.shuffle(x, x, y, distance, evens)
				b.Move(y, b.tmp1)
			}
		}
	}
}
