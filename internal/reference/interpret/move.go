package interpret

import (
	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/compiler/ir"
	"github.com/godnn/godnn/tensor"
)

// view finds elements in a tensor's memory, whatever the tensor's own dims.
type view struct {
	tensor  *tensor.Tensor
	offset  int
	strides []int
}

// whole returns the view of a tensor as it is.
func whole(t *tensor.Tensor) view { return view{t, 0, t.Desc().Strides()} }

func broadcast(t *tensor.Tensor, rank int) view {
	v := whole(t)
	for axis, n := range t.Dims() {
		if n == 1 {
			v.strides[axis] = 0
		}
	}
	v.strides = append(make([]int, rank-len(v.strides)), v.strides...)
	return v
}

func (v view) position(index []int) int {
	position := v.offset
	for axis, i := range index {
		position += i * v.strides[axis]
	}
	return position
}

// copyView copies elements between views of one type.
func copyView(dst, src view, dims []int) {
	size := dst.tensor.DType().Bits() / 8
	for _, index := range ints.Indices(dims) {
		to, from := dst.position(index), src.position(index)
		if size == 0 {
			dst.tensor.Set(to, src.tensor.At(from))
		} else {
			copy(dst.tensor.Bytes()[to*size:][:size], src.tensor.Bytes()[from*size:])
		}
	}
}

// move computes the nodes that only move elements.
func move(n *ir.Node, symbols *ir.Symbols, in []*tensor.Tensor, out *tensor.Tensor) error {
	dst, dims := whole(out), out.Dims()
	switch o := n.Op.(type) {
	case ir.Reshape:
		copy(out.Bytes(), in[0].Bytes())
	case ir.Transpose:
		copyView(dst, view{in[0], 0, ints.Pick(whole(in[0]).strides, o.Axes)}, dims)
	case ir.Expand:
		copyView(dst, broadcast(in[0], len(dims)), dims)
	case ir.Slice:
		start, err := symbols.Size(o.Start)
		if err != nil {
			return err
		}
		src := whole(in[0])
		src.offset = start * src.strides[o.Axis]
		src.strides[o.Axis] *= o.Step
		copyView(dst, src, dims)
	case ir.Concat:
		for _, part := range in {
			copyView(dst, whole(part), part.Dims())
			dst.offset += part.Desc().Dim(o.Axis) * dst.strides[o.Axis]
		}
	case ir.Update:
		return update(o, in, out)
	case ir.Pad:
		begin, err := symbols.Sizes(o.Begin)
		if err != nil {
			return err
		}
		copyView(dst, broadcast(in[1], len(dims)), dims)
		dst.offset = dst.position(begin)
		copyView(dst, whole(in[0]), in[0].Dims())
	default:
		return errs.Unsupported("%s cannot be evaluated", n.Op.Kind())
	}
	return nil
}

// update computes an [ir.Update].
func update(u ir.Update, in []*tensor.Tensor, out *tensor.Tensor) error {
	copy(out.Bytes(), in[0].Bytes())
	axis := u.Axis
	value, capacity := in[1], int64(out.Desc().Dim(axis))
	from, to := whole(value), whole(out)
	for _, index := range ints.Indices(value.Dims()) {
		ofEntry := func(t *tensor.Tensor) int64 {
			_, n := get(t, index[0]%t.Len())
			return n
		}
		start, count := ofEntry(in[2]), int64(value.Desc().Dim(axis))
		if len(in) > 3 {
			count = min(count, ofEntry(in[3]))
		}
		if u.Trims {
			start = max(start, 0)
			count = capacity - start
		}
		if int64(index[axis]) >= count {
			continue
		}
		if start < 0 || start > capacity-count {
			return errs.BadStart(start, int(capacity))
		}
		src, dst := from.position(index), to.position(index)+int(start)*to.strides[axis]
		if size := out.DType().Bytes(1); value.DType() == out.DType() {
			copy(out.Bytes()[dst*size:][:size], value.Bytes()[src*size:])
		} else {
			out.Set(dst, value.At(src))
		}
	}
	return nil
}
