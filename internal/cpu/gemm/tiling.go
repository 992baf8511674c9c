package gemm

import (
	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/cpu/sched"
	"github.com/godnn/godnn/internal/cpu/tile"
	"github.com/godnn/godnn/internal/cpu/vec"
)

// tiling cuts rows into tiles. A line is as many rows as are evenly spaced in the result, such as the pixels across an
// image, and no tile spans two. Its first tiles are tall and the others a row shorter, so that none is nearly empty.
// A line of 14 rows, with at most 6 in a tile:
//
//	| 5 | 5 | 4 |
type tiling struct {
	length, tiles, tall, height int
}

func newTiling(length, mostRows int) tiling {
	l := tiling{length: length, tiles: ints.CeilDiv(length, mostRows)}
	l.height = ints.CeilDiv(length, l.tiles)
	l.tall = length - l.tiles*(l.height-1)
	return l
}

// span returns the first row of a tile, whether it is short, and how many like it follow in its line, itself included.
func (l tiling) span(t int) (row, short, alike int) {
	line, i := t/l.tiles, t%l.tiles
	if i < l.tall {
		return line*l.length + i*l.height, 0, l.tall - i
	}
	return line*l.length + i*(l.height-1) + l.tall, 1, l.tiles - i
}

// tableWords returns the size of the table for some tiles without bounds.
func (l tiling) tableWords(tiles int) int { return tiles * (tile.EntryLists + l.height) }

// rowBlock is the rows of a part, where there is a single line.
type rowBlock struct {
	tiles            [2]int // tall and short
	height           int
	firstRow, endRow int
}

func (l tiling) rowsOf(p part) rowBlock {
	tall := max(min(p.endTile, l.tall)-p.firstTile, 0)
	b := rowBlock{tiles: [2]int{tall, p.endTile - p.firstTile - tall}, height: l.height}
	b.firstRow, _, _ = l.span(p.firstTile)
	b.endRow, _, _ = l.span(p.endTile)
	return b
}

func (b rowBlock) rows() int { return b.endRow - b.firstRow }

// fillTable writes the table, at an offset in private memory, for rows of A that are some bytes apart.
// It returns its address.
func (b rowBlock) fillTable(w *sched.Worker, offset int, first uintptr, stride int) uintptr {
	table := sched.Slice[uintptr](w.Private, offset, (b.tiles[0]+b.tiles[1])*(tile.EntryLists+b.height))
	rest := tile.EvenTable(table, first, stride, b.height, b.tiles[0])
	tile.EvenTable(rest, first+uintptr(b.tiles[0]*b.height*stride), stride, b.height-1, b.tiles[1])
	return tile.Address(table)
}

// packedFloats describes a kernel for dense rows of floats and packed panels.
func packedFloats(isa vec.ISA, micro tile.Microkernel, width int, e *tile.Epilogue) tile.Spec {
	return tile.Spec{ISA: isa, Microkernel: micro, StepA: 4, B: tile.Packed(micro, width), Epilogue: e}
}

// kernels holds the code for tall and short tiles, on whole panels and on the last.
type kernels [2][2]tile.Kernel

// newKernels generates the variants of a spec that a tiling and some columns need.
func newKernels(s tile.Spec, l tiling, columns, width int) (k kernels, err error) {
	var requests []vec.Request
	for short, tiles := range []int{l.tall, l.tiles - l.tall} {
		for last, needed := range []int{columns / width * width, columns % width} {
			s.Rows, s.Columns = l.height-short, min(needed, width)
			if tiles > 0 && needed > 0 {
				requests = append(requests, k[short][last].Request(s))
			}
		}
	}
	err = vec.SharedAll(s.ISA, requests)
	return k, err
}

// run multiplies a block of rows by panels, over a plain sum of some elements. Each tile prefetches a share of some bytes.
func (k *kernels) run(args *tile.Args, b rowBlock, last, elements, prefetchBytes int) {
	args.Count, args.PrefetchPerTile = 1, ints.CeilDiv(prefetchBytes, b.tiles[0]+b.tiles[1])
	for short, tiles := range b.tiles {
		args.Tiles = tiles
		if tiles > 0 {
			k[short][last].Run(args, elements, args.PrefetchPerTile)
		}
	}
}

// packers holds the code for whole panels, and for the last.
type packers [2]tile.Packer

func newPackers(s tile.PackSpec, columns, width int) (p packers, step int, err error) {
	for last, needed := range []int{columns / width * width, columns % width} {
		s.Columns = min(needed, width)
		if needed > 0 && err == nil {
			p[last], err = tile.NewPacker(s)
			step = p[last].Step
		}
	}
	return p, step, err
}
