package ir

import (
	"context"
	"encoding/binary"

	"github.com/godnn/godnn/graph/dim"
	"github.com/godnn/godnn/internal/errs"
	"github.com/godnn/godnn/internal/expr"
	"github.com/godnn/godnn/internal/funcs"
	"github.com/godnn/godnn/internal/lower"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

// Elements returns the inputs of a program that reads the values.
func Elements(in ...*Value) []expr.Value {
	elements := make([]expr.Value, len(in))
	for i, v := range in {
		elements[i] = expr.Input(i, expr.TypeOf(v.DType))
	}
	return elements
}

// NewMap returns a program over values that broadcast together. Its result must already be a value of type t, but for
// the rounding of a float.
func NewMap(m Map, t tensor.DType, in ...*Value) *Node {
	var dims []dim.Dim
	for _, v := range in {
		dims = Broadcast(dims, v.Dims)
	}
	n := New(m, in, Type{t, dims})
	for _, v := range in {
		n.requireBroadcast(v.Dims, dims)
	}
	return n
}

// NewApply returns an elementwise function of values.
func NewApply(f op.Func, in ...*Value) (*Node, error) {
	if f.Name == "cast" && len(in) == 1 {
		return NewCast(in[0], f.Type), nil
	}
	for _, v := range in {
		if !funcs.Computable(v.DType) {
			return nil, errs.Unsupported("%s cannot compute on %v", f.Name, v.Type)
		}
	}
	program, err := lower.Call(f).Apply(Elements(in...)...)
	if err != nil {
		return nil, err
	}
	t := in[0].DType
	switch {
	case program.Type() == expr.Bool:
		t = tensor.Bool
	case t.IsFloat():
		program = program.Convert(expr.TypeOf(t))
	default:
		program = funcs.Cast(program, t)
	}
	return NewMap(Map{f.Name, program}, t, in...), nil
}

// NewCast converts a value, truncating and wrapping.
func NewCast(v *Value, to tensor.DType) *Node {
	switch {
	case v.DType == to:
		return NewReshape(v, v.Dims)
	case funcs.Computable(v.DType) && funcs.Computable(to) && (v.DType != tensor.U64 || !to.IsFloat()):
		return NewMap(Map{"cast", funcs.Cast(Elements(v)[0], to)}, to, v)
	}
	return New(Host{"cast", func(_ context.Context, in, out []*tensor.Tensor) error {
		for i := range in[0].Len() {
			out[0].Set(i, in[0].At(i))
		}
		return nil
	}}, []*Value{v}, Type{to, v.Dims})
}

// Tensor returns the values of the dims.
func (s Sizes) Tensor(symbols map[string]int) (*tensor.Tensor, error) {
	sizes, err := Eval(s.Dims, symbols)
	if err != nil {
		return nil, err
	}
	wide := make([]int64, len(sizes))
	for i, n := range sizes {
		wide[i] = int64(n)
	}
	return tensor.FromSlice(wide, len(wide))
}

// Uniform returns the constant that all elements of v are known to be.
func (v *Value) Uniform() (expr.Value, bool) {
	for v.Node.IsView() {
		v = v.Node.In[0]
	}
	switch o := v.Node.Op.(type) {
	case Map:
		return o.Program, o.Program.Op() == expr.OpConst
	case Constant:
		if o.Tensor.Len() != 1 || !funcs.Computable(v.DType) {
			break
		}
		if v.DType.IsInt() && v.DType.Bits() == 64 {
			return expr.IntConst(expr.Long, int64(binary.LittleEndian.Uint64(o.Tensor.Bytes()))), true
		}
		return expr.Const(expr.TypeOf(v.DType), o.Tensor.At(0)), true
	}
	return expr.Value{}, false
}
