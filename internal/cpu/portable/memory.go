package portable

import (
	"math"
	"slices"
	"unsafe"

	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/cpu/sched"
	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/internal/kernel/expr"
	"github.com/godnn/godnn/tensor"
)

// mover moves the active lanes of a register from or to evenly spaced elements.
type mover func(m *machine, r register, base unsafe.Pointer, position, stride int)

type stored interface {
	number | int8 | int16 | uint8 | uint16 | uint32
}

func element[E any](base unsafe.Pointer, position int) *E {
	return (*E)(unsafe.Add(base, position*int(unsafe.Sizeof(*new(E)))))
}

func read[E stored, T number](m *machine, r register, base unsafe.Pointer, position, stride int) {
	lanes := active[T](m, r)
	for i := range lanes {
		lanes[i] = T(*element[E](base, position+i*stride))
	}
}

func write[E stored, T number](m *machine, r register, base unsafe.Pointer, position, stride int) {
	for i, x := range active[T](m, r) {
		*element[E](base, position+i*stride) = E(x)
	}
}

func readSame[T number](m *machine, r register, base unsafe.Pointer, position, stride int) {
	if lanes := active[T](m, r); stride == 1 && len(lanes) > 0 {
		copy(lanes, unsafe.Slice(element[T](base, position), len(lanes)))
	} else {
		read[T, T](m, r, base, position, stride)
	}
}

func writeSame[T number](m *machine, r register, base unsafe.Pointer, position, stride int) {
	if lanes := active[T](m, r); stride == 1 && len(lanes) > 0 {
		copy(unsafe.Slice(element[T](base, position), len(lanes)), lanes)
	} else {
		write[T, T](m, r, base, position, stride)
	}
}

func decoding[E any, T number](decode func(E) T) mover {
	return func(m *machine, r register, base unsafe.Pointer, position, stride int) {
		lanes := active[T](m, r)
		for i := range lanes {
			lanes[i] = decode(*element[E](base, position+i*stride))
		}
	}
}

func encoding[E any](encode func(float32) E) mover {
	return func(m *machine, r register, base unsafe.Pointer, position, stride int) {
		for i, x := range active[float32](m, r) {
			*element[E](base, position+i*stride) = encode(x)
		}
	}
}

func count[T integer](m *machine, r register, _ unsafe.Pointer, position, stride int) {
	lanes := active[T](m, r)
	for i := range lanes {
		lanes[i] = T(position + i*stride)
	}
}

// lookUp reads a type of at most 8 bits through a table of its values.
func lookUp[T number](t tensor.DType) mover {
	var table [256]T
	code, width := []byte{0}, t.Bits()
	one, _ := tensor.FromBytes(t, code) // a scalar of such a type takes one byte
	for i := range table {
		code[0] = byte(i)
		table[i] = T(one.At(0))
	}
	return func(m *machine, r register, base unsafe.Pointer, position, stride int) {
		lanes := active[T](m, r)
		for i := range lanes {
			bit := (position + i*stride) * width
			lanes[i] = table[*element[byte](base, bit>>3)>>(bit&7)]
		}
	}
}

// writeBits stores integers of less than a byte. It rewrites the byte, so no other thread may store its neighbours.
func writeBits(width int) mover {
	return func(m *machine, r register, base unsafe.Pointer, position, stride int) {
		for i, x := range active[int32](m, r) {
			bit := (position + i*stride) * width
			cell, mask := element[byte](base, bit>>3), byte(1<<width-1)<<(bit&7)
			*cell = *cell&^mask | byte(x)<<(bit&7)&mask
		}
	}
}

var movers = map[tensor.DType]struct{ load, store mover }{
	tensor.F32:  {readSame[float32], writeSame[float32]},
	tensor.F64:  {readSame[float64], writeSame[float64]},
	tensor.F16:  {decoding(tensor.Float16.Float32), encoding(tensor.ToFloat16)},
	tensor.BF16: {decoding(tensor.BFloat16.Float32), encoding(tensor.ToBFloat16)},
	tensor.S64:  {readSame[int64], writeSame[int64]},
	tensor.U64:  {readSame[uint64], writeSame[uint64]},
	tensor.U32:  {read[uint32, int64], write[uint32, int64]},
	tensor.S32:  {readSame[int32], writeSame[int32]},
	tensor.S16:  {read[int16, int32], write[int16, int32]},
	tensor.U16:  {read[uint16, int32], write[uint16, int32]},
	tensor.S8:   {read[int8, int32], write[int8, int32]},
	tensor.U8:   {read[uint8, int32], write[uint8, int32]},
	tensor.Bool: {decoding(func(b byte) int32 { return truth(b != 0) }), write[uint8, int32]},
}

func loader(v kernel.View) mover {
	switch native := movers[v.Type].load; {
	case v.Buffer == kernel.Counter && v.Type == tensor.S32:
		return count[int32]
	case v.Buffer == kernel.Counter:
		return count[int64]
	case native != nil:
		return native
	case v.Type.IsFloat():
		return lookUp[float32](v.Type)
	default:
		return lookUp[int32](v.Type)
	}
}

func base(w *sched.Worker, v *kernel.View) unsafe.Pointer {
	if v.Buffer == kernel.Counter {
		return nil
	}
	return w.Buffers[v.Buffer]
}

// position returns where a view is at the first active lane.
func (c *compiler) position(m *machine, v *kernel.View) int {
	if c.axis < 0 {
		return v.Position(m.point[:len(v.Strides)])
	}
	m.point[c.axis] += m.lo
	position := v.Position(m.point[:len(v.Strides)])
	m.point[c.axis] -= m.lo
	return position
}

// moving returns a step that moves the active lanes, in runs that end where the view's blocks do.
func (c *compiler) moving(v kernel.View, r register, move mover) step {
	stride, run := 0, math.MaxInt/2
	if c.axis >= 0 {
		stride = v.Strides[c.axis]
	}
	for _, b := range v.Blocks {
		if b.Axis == c.axis {
			stride, run = b.Stride, b.Size
		}
	}
	if !slices.ContainsFunc(v.Blocks, func(b kernel.Block) bool { return b.Axis == c.axis }) {
		return func(w *sched.Worker, m *machine) { move(m, r, base(w, &v), c.position(m, &v), stride) }
	}
	return func(w *sched.Worker, m *machine) {
		lo, hi := m.lo, m.hi
		for ; m.lo < hi; m.lo = m.hi {
			m.hi = min(hi, m.lo+run-(m.point[c.axis]+m.lo)%run)
			move(m, r, base(w, &v), c.position(m, &v), stride)
		}
		m.lo, m.hi = lo, hi
	}
}

func (c *compiler) load(v kernel.View, dst register) step { return c.moving(v, dst, loader(v)) }

func (c *compiler) storer(v kernel.View) mover {
	move := movers[v.Type].store
	if v.Type.IsInt() && v.Type.Bits() < 8 {
		move, c.sharesBytes = writeBits(v.Type.Bits()), true
	}
	if move == nil {
		c.err = errs.Unsupported("%v cannot be stored", v.Type)
	}
	return move
}

func (c *compiler) gather(v kernel.View, dst, index register, indexType expr.Type) step {
	t := expr.TypeOf(v.Type)
	zero, load := kindOf(t).fill(dst, expr.Const(t, 0)), c.indexed(v, dst, loader(v), index, indexType)
	return func(w *sched.Worker, m *machine) {
		zero(w, m)
		load(w, m)
	}
}

// indexed returns a step that moves each active lane whose index is within the view's limit, that many steps further on.
// Neighbours with the same index, as those of one row have, move together.
func (c *compiler) indexed(v kernel.View, r register, move mover, index register, indexType expr.Type) step {
	firstRun, stride := leadingRun[int32], 0
	if indexType.IsWide() {
		firstRun = leadingRun[int64]
	}
	if c.axis >= 0 {
		stride = v.Strides[c.axis]
	}
	return func(w *sched.Worker, m *machine) {
		lo, hi := m.lo, m.hi
		for ; m.lo < hi; m.lo, m.hi = m.hi, hi {
			if len(v.Blocks) > 0 {
				m.hi = m.lo + 1
			}
			steps, count := firstRun(m, index)
			m.hi = m.lo + count
			if steps >= 0 && steps < int64(v.Limit) {
				move(m, r, base(w, &v), c.position(m, &v)+int(steps)*v.Step, stride)
			}
		}
		m.lo, m.hi = lo, hi
	}
}

// leadingRun returns the first active lane of a register, and how many in a row are equal to it.
func leadingRun[T int32 | int64](m *machine, r register) (first int64, count int) {
	lanes := active[T](m, r)
	for count < len(lanes) && lanes[count] == lanes[0] {
		count++
	}
	return int64(lanes[0]), count
}

// storable returns v in the type that t is loaded as, rounded and held within the range of t.
func storable(v expr.Value, t tensor.DType) expr.Value {
	if t.IsInt() {
		return v.Saturate(t)
	}
	return v.Convert(expr.TypeOf(t))
}
