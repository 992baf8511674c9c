// Package tile generates the inner kernels of matrix products. A [Kernel] sums products on a tile of registers and
// applies an epilogue to it; a [Packer] prepares the right-hand operand where the kernel cannot read it in place.
//
// The sum runs over segments, such as the taps of a convolution, in each of which both operands advance evenly.
// Every row of A has a pointer of its own. So a kernel knows nothing of images, strides or padding, nor of any size
// but the tile's, and few kernels serve many shapes.
package tile

import (
	"encoding/binary"

	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/cpu/vec"
	"github.com/godnn/godnn/tensor"
)

// Product is how the 32-bit words of A and B are multiplied.
type Product uint8

// The products. Those of integers are exact.
const (
	Floats Product = iota
	Halves         // two bf16 to a word
	Ints
	Pairs       // two int16 to a word
	Quads       // four bytes to a word, unsigned in A and signed in B
	SignedQuads // the same, signed in A and unsigned in B
)

var products = [...]struct {
	name  string
	depth int
	ofA   tensor.DType
}{
	Floats:      {"f32", 1, tensor.F32},
	Halves:      {"bf16", 2, tensor.BF16},
	Ints:        {"s32", 1, tensor.S32},
	Pairs:       {"s16", 2, tensor.S16},
	Quads:       {"u8s8", 4, tensor.U8},
	SignedQuads: {"s8u8", 4, tensor.S8},
}

// Depth returns the number of elements in a word.
func (p Product) Depth() int { return products[p].depth }

// TypeOfA returns the type in which A has to be.
func (p Product) TypeOfA() tensor.DType { return products[p].ofA }

func (p Product) String() string { return products[p].name }

// Operand is a view as a kernel sees it: a matrix whose columns lie along the lanes. Strides count elements.
type Operand struct {
	Type        tensor.DType
	Row, Column int
	// Group, if above 1, says that so many rows are interleaved, and that Row leads to the next such group.
	Group   int
	Counter bool // the elements are their own positions, and pointers count one for each
	Padded  bool // whole vectors may be read past the last column
}

// Bytes converts a distance in elements to the unit of the operand's pointers.
func (o Operand) Bytes(elements int) int {
	if o.Counter {
		return elements
	}
	return elements * o.Type.Bits() / 8
}

// Limits on the views of B and of an epilogue.
const (
	MaxSources = 5
	MaxOutputs = 40
)

// MostRows is the height of the tallest tile of any instruction set.
const MostRows = 8

// MaxRows returns the height of the tallest tile that is some vectors wide.
func MaxRows(isa vec.ISA, p Product, vectors int) int {
	free := isa.Vectors() - vectors - 1
	if p == Ints || p == Pairs && !isa.HasDot(tensor.S16, tensor.S16) {
		free-- // for the product
	}
	return min(min(free, isa.Vectors()-vec.Scratch)/vectors, isa.Scalars()-int(firstPointer)-1, MostRows)
}

// Width returns the number of columns in the panels that n columns are best cut into.
func Width(isa vec.ISA, p Product, n int) int {
	vectors, most := ints.CeilDiv(n, isa.Lanes()), isa.Vectors()/8
	if most == 2 && vectors == 3 && p == Floats {
		most = 3 // a lone vector would load as often as it multiplies
	}
	panels := max(ints.CeilDiv(vectors, most), 1)
	return max(ints.CeilDiv(vectors, panels), 1) * isa.Lanes()
}

// AppendKey appends numbers to a key.
func AppendKey(key []byte, numbers ...int) []byte {
	for _, n := range numbers {
		key = binary.AppendVarint(key, int64(n))
	}
	return key
}

func appendOperands(key []byte, operands []Operand) []byte {
	key = AppendKey(key, len(operands))
	for _, o := range operands {
		key = AppendKey(key, int(o.Type), o.Row, o.Column, o.Group, ints.Bit(o.Counter), ints.Bit(o.Padded))
	}
	return key
}

func field(offset uintptr) vec.Mem { return vec.At(vec.Args, int(offset)) }

// repeat runs a loop as often as an argument says, which may be never.
func repeat(b vec.Builder, count vec.Mem, body func()) {
	done := b.NewLabel()
	b.Scalar(vec.Set, counter, count)
	b.JumpIf(vec.Equal, counter, vec.Imm(0), done)
	b.Loop(counter, body)
	b.Bind(done)
}

// assign copies 64 bits through the counter.
func assign(b vec.Builder, to, from vec.Mem) {
	b.Scalar(vec.Set, counter, from)
	b.StoreScalar(to, counter)
}

// increase adds 64 bits to others through the counter.
func increase(b vec.Builder, at, by vec.Mem) {
	b.Scalar(vec.Set, counter, by)
	b.AddTo(at, counter)
}
