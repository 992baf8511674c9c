package gemm

import (
	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/cpu/tile"
	"github.com/godnn/godnn/internal/cpu/vec"
)

// lines cuts rows into tiles. A line is as many rows as are evenly spaced in the result; no tile spans two.
// Its first tiles are tall, and the others a row shorter.
type lines struct {
	length, tiles, tall, height int
}

func newLines(length, mostRows int) lines {
	l := lines{length: length, tiles: ints.CeilDiv(length, mostRows)}
	l.height = ints.CeilDiv(length, l.tiles)
	l.tall = length - l.tiles*(l.height-1)
	return l
}

// span returns the first row of a tile, whether it is short, and how many like it follow in its line, itself included.
func (l lines) span(t int) (row, short, alike int) {
	line, i := t/l.tiles, t%l.tiles
	if i < l.tall {
		return line*l.length + i*l.height, 0, l.tall - i
	}
	return line*l.length + i*(l.height-1) + l.tall, 1, l.tiles - i
}

// band is some tiles of a single line.
type band struct {
	tiles         [2]int // tall and short
	height        int
	firstRow, end int
}

func (l lines) band(firstTile, endTile int) band {
	tall := max(min(endTile, l.tall)-firstTile, 0)
	b := band{tiles: [2]int{tall, endTile - firstTile - tall}, height: l.height}
	b.firstRow, _, _ = l.span(firstTile)
	b.end, _, _ = l.span(endTile)
	return b
}

func (b band) rows() int { return b.end - b.firstRow }

func (b band) tableWords() int { return (b.tiles[0] + b.tiles[1]) * (2 + b.height) }

// fillTable writes the table for rows of A that are some bytes apart, and returns its address.
func (b band) fillTable(table []uintptr, first uintptr, stride int) uintptr {
	rest := tile.EvenTable(table, first, stride, b.height, b.tiles[0])
	tile.EvenTable(rest, first+uintptr(b.tiles[0]*b.height*stride), stride, b.height-1, b.tiles[1])
	return tile.Address(table)
}

// kernels holds the code for tall and short tiles, on whole panels and on the last.
type kernels [2][2]tile.Kernel

// newKernels generates the variants of a spec that some lines and columns need.
func newKernels(s tile.Spec, l lines, columns, width int) (k kernels, err error) {
	var requests []vec.Request
	for short, tiles := range []int{l.tall, l.tiles - l.tall} {
		for last, needed := range []int{columns / width * width, columns % width} {
			if s.Rows, s.Columns = l.height-short, min(needed, width); tiles > 0 && needed > 0 {
				requests = append(requests, k[short][last].Request(s))
			}
		}
	}
	err = vec.SharedAll(s.ISA, requests)
	return k, err
}

// oneSegment is the list of segments for a plain sum.
var oneSegment [2]int

// run multiplies a band by panels, over a plain sum of some elements. Each tile prefetches a share of some bytes.
func (k *kernels) run(args *tile.Args, b band, last, elements, aheadBytes int) {
	args.Count, args.AheadPerTile = 1, ints.CeilDiv(aheadBytes, b.tiles[0]+b.tiles[1])
	for short, tiles := range b.tiles {
		if args.Tiles = tiles; tiles > 0 {
			k[short][last].Prepare(args, elements, args.AheadPerTile)
			k[short][last].Run(args)
		}
	}
}

// packers holds the code for whole panels, and for the last.
type packers [2]tile.Packer

func newPackers(s tile.PackSpec, columns, width int) (p packers, step int, err error) {
	for last, needed := range []int{columns / width * width, columns % width} {
		if s.Columns = min(needed, width); needed > 0 && err == nil {
			p[last], err = tile.NewPacker(s)
			step = p[last].Step
		}
	}
	return p, step, err
}
