package interpret

import (
	"iter"
	"slices"

	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/compiler/ir"
	"github.com/godnn/godnn/tensor"
)

// View finds elements in a tensor's memory, whatever the tensor's own dims.
type View struct {
	Tensor  *tensor.Tensor
	Offset  int
	Strides []int
}

// Whole returns the view of a tensor as it is.
func Whole(t *tensor.Tensor) View { return View{t, 0, t.Desc().Strides()} }

func broadcast(t *tensor.Tensor, rank int) View {
	v := Whole(t)
	for axis, n := range t.Dims() {
		if n == 1 {
			v.Strides[axis] = 0
		}
	}
	v.Strides = append(make([]int, rank-len(v.Strides)), v.Strides...)
	return v
}

func (v View) position(index []int) int {
	position := v.Offset
	for axis, i := range index {
		position += i * v.Strides[axis]
	}
	return position
}

// indices yields each index of some dims in row-major order, in one slice.
func indices(dims []int) iter.Seq[[]int] {
	return func(yield func([]int) bool) {
		index := make([]int, len(dims))
		for more := !slices.Contains(dims, 0); more && yield(index); {
			more = false
			for axis := len(dims) - 1; axis >= 0 && !more; axis-- {
				if index[axis]++; index[axis] == dims[axis] {
					index[axis] = 0
				}
				more = index[axis] != 0
			}
		}
	}
}

// Copy copies elements between views of one type.
func Copy(dst, src View, dims []int) {
	size := dst.Tensor.DType().Bits() / 8
	for index := range indices(dims) {
		if to, from := dst.position(index), src.position(index); size == 0 {
			dst.Tensor.Set(to, src.Tensor.At(from))
		} else {
			copy(dst.Tensor.Bytes()[to*size:][:size], src.Tensor.Bytes()[from*size:])
		}
	}
}

// move computes the nodes that only move elements.
func move(n *ir.Node, symbols *ir.Symbols, in []*tensor.Tensor, out *tensor.Tensor) error {
	dst, dims := Whole(out), out.Dims()
	switch o := n.Op.(type) {
	case ir.Reshape:
		copy(out.Bytes(), in[0].Bytes())
	case ir.Transpose:
		Copy(dst, View{in[0], 0, ints.Pick(Whole(in[0]).Strides, o.Axes)}, dims)
	case ir.Expand:
		Copy(dst, broadcast(in[0], len(dims)), dims)
	case ir.Slice:
		start, err := symbols.Size(o.Start)
		if err != nil {
			return err
		}
		src := Whole(in[0])
		src.Offset = start * src.Strides[o.Axis]
		src.Strides[o.Axis] *= o.Step
		Copy(dst, src, dims)
	case ir.Concat:
		for _, part := range in {
			Copy(dst, Whole(part), part.Dims())
			dst.Offset += part.Desc().Dim(o.Axis) * dst.Strides[o.Axis]
		}
	case ir.Pad:
		begin, err := symbols.Sizes(o.Begin)
		if err != nil {
			return err
		}
		Copy(dst, broadcast(in[1], len(dims)), dims)
		dst.Offset = dst.position(begin)
		Copy(dst, Whole(in[0]), in[0].Dims())
	default:
		return errs.Unsupported("%s cannot be evaluated", n.Op.Kind())
	}
	return nil
}
