package tile

import (
	"slices"

	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/cpu/emit"
	"github.com/godnn/godnn/internal/cpu/vec"
	"github.com/godnn/godnn/internal/kernel/expr"
	"github.com/godnn/godnn/tensor"
)

// Source is the B operand: a program whose rows lie along the sum.
type Source struct {
	Value expr.Value
	// Used numbers the views that the program loads, and Operands describes them.
	Used     []int
	Operands []Operand
	Nibbles  Nibbles // if set
}

// Packed returns the source that a [Packer] writes: panels of words, of some width.
func Packed(width int) Source {
	return Source{Operands: []Operand{{Type: tensor.S32, Row: width, Column: 1, Group: 1, Padded: true}}}
}

// Direct reports whether a kernel can load the words of a product as they are, or by widening them.
func (s Source) Direct(p Product) bool {
	if s.Value.IsZero() {
		return true
	}
	if s.Value.Op() != expr.OpInput || s.HasNibbles() {
		return false
	}
	o := s.Operands[0]
	if o.Column != p.Depth() || o.Group != p.Depth() || o.Counter {
		return false
	}
	return p.Depth() == 1 && o.Type.Bits() >= 8 || o.Type == tensor.S8 || o.Type == tensor.U8 || p == Halves
}

// HasNibbles reports whether Nibbles is set.
func (s Source) HasNibbles() bool { return !s.Nibbles.Scale.IsZero() }

// Step returns how many elements along the sum are taken together: whole words, and whole groups.
func (s Source) Step(p Product) int {
	step := p.Depth()
	for _, o := range s.Operands {
		step = max(step, o.Group)
	}
	return step
}

// Advance returns the distance that an operand's pointer covers over some elements of the sum.
func (s Source) Advance(p Product, operand, elements int) int {
	o := s.Operands[operand]
	if s.Value.IsZero() {
		return o.Bytes(elements / p.Depth() * o.Row)
	}
	return o.Bytes(elements / o.Group * o.Row)
}

func (s Source) appendKey(key []byte) []byte {
	return expr.AppendKey(appendOperands(key, s.Operands), s.Value, s.Nibbles.Scale, s.Nibbles.Zero)
}

// decoder evaluates a source whose pointers are in consecutive registers.
type decoder struct {
	Source
	b       vec.Builder
	k       *emit.Block
	columns int
	program *emit.Program
}

func newDecoder(b vec.Builder, k *emit.Block, s Source, columns int) *decoder {
	program, err := emit.Compile(nil, s.Value)
	if err != nil {
		b.Fail(err)
		program = nil
	}
	return &decoder{s, b, k, columns, program}
}

// decode hands over each vector of some rows, row by row.
func (d *decoder) decode(rows int, use func(row, vector int, value emit.Value)) {
	if d.program == nil {
		return
	}
	vectors := ints.CeilDiv(d.columns, d.b.ISA().Lanes())
	d.k.Eval(d.program, emit.Points{
		Count: rows * vectors,
		Leaf: func(point int, leaf expr.Value, _ emit.Value) emit.Value {
			return d.load(slices.Index(d.Used, leaf.Index()), point/vectors, point%vectors)
		},
		Use: func(point int, outputs []emit.Value) { use(point/vectors, point%vectors, outputs[0]) },
	})
}

// word returns the elements of a row, or with groups the words or half words that hold them.
func (d *decoder) word(operand, row, vector int) emit.Value {
	o, lanes := d.Operands[operand], d.b.ISA().Lanes()
	a := emit.Access{
		At:     vec.At(firstPointer+vec.R(operand), o.Bytes(row/o.Group*o.Row+vector*lanes*o.Column)),
		Stride: o.Column / o.Group, Lanes: min(lanes, d.columns-vector*lanes), Type: o.Type,
	}
	if o.Padded {
		a.Lanes = lanes
	}
	switch {
	case o.Counter:
		return d.k.Positions(a)
	case o.Group > 1 && o.Group*o.Type.Bits() == 16:
		a.Type = tensor.U16
	case o.Group > 1:
		a.Type = tensor.S32
	}
	return d.k.Load(a)
}

func (d *decoder) load(operand, row, vector int) emit.Value {
	o, word := d.Operands[operand], d.word(operand, row, vector)
	if o.Group == 1 {
		return word
	}
	bits := o.Type.Bits()
	low := row % o.Group * bits
	if o.Type == tensor.BF16 { // the upper half of an f32
		return d.shift(vec.ShiftLeft, d.shift(vec.ShiftRight, word, low), bits)
	}
	if o.Type.IsSigned() {
		return d.shift(vec.ShiftRightSigned, d.shift(vec.ShiftLeft, word, 32-low-bits), 32-bits)
	}
	if word = d.shift(vec.ShiftRight, word, low); low+bits == o.Group*bits {
		return word
	}
	return d.k.Binary(vec.And, word, d.k.Const(1<<bits-1))
}

func (d *decoder) shift(op vec.Op, x emit.Value, count int) emit.Value {
	if count == 0 {
		return x
	}
	return d.k.Binary(op, x, d.k.Const(vec.Const(count)))
}
