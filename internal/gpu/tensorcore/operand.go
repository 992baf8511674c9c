package tensorcore

import (
	"errors"
	"fmt"
	"slices"

	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/gpu/clgen"
	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/internal/kernel/expr"
	"github.com/godnn/godnn/tensor"
)

// problem is a contraction in the form that the kernel copies: both operands are plain loads of the multiplied
// types, in aligned chunks. Any other operand is first rewritten in that form, in scratch memory, except that the kernel
// decodes B itself for a few rows.
type problem struct {
	kernel.Contraction
	elements
	transposed [2]bool        // A or B has its chunks along M or N, rather than K
	before     []*kernel.Loop // the maps that rewrite operands
	scratch    int
	decodesB   bool
	group      *group // if groups of floats were merged
	tail       *tail  // if taps were
}

// fewRows are bound by memory, so they gain nothing from tensor cores.
const fewRows = 4

// mostScratch keeps rewritten operands from crowding the device.
const mostScratch = 1 << 30

// mostRowsToDecode is the M above which B is decoded once, and not for each tile.
const mostRowsToDecode = 128

func newProblem(l *kernel.Loop, hasFP8 bool) (*problem, error) {
	c, ok := l.Clone().Contraction()
	if !ok {
		return nil, errors.New("the loop is not a contraction")
	}
	_, rows := c.Matrices()
	if l.Ragged != nil && !c.HasRunsOfRows() {
		return nil, errors.New("the runs are too short for tiles, or are not the rows")
	}
	p := &problem{Contraction: c}
	if err := p.chooseElements(hasFP8); err != nil {
		return nil, err
	}
	if p.mergeGroups(); c.Volume(c.M) <= fewRows || c.Volume(c.N) < 8 || c.Volume(c.K) < 16 {
		return nil, errors.New("the product is too small for a tile")
	}
	p.mergeTaps()
	if err := p.arrange(); err != nil {
		return nil, err
	}
	if _, plain := c.Plain(c.B); !plain && rows <= 8 {
		return nil, errors.New("so few rows do not pay for decoding the weights")
	}
	if p.scratch > mostScratch {
		return nil, fmt.Errorf("rewriting the operands takes %d bytes", p.scratch)
	}
	return p, nil
}

// isOfEachTile reports whether every element of the result has its own of a view, as of a residual.
func (p *problem) isOfEachTile(v kernel.View) bool {
	return slices.ContainsFunc(p.M, v.Moves) && slices.ContainsFunc(p.N, v.Moves)
}

func isFP8(t tensor.DType) bool { return t == tensor.F8E4M3 || t == tensor.F8E5M2 }

// fitsHalves reports whether both f16 and bf16 hold every value of a type.
func fitsHalves(t tensor.DType) bool { return t.IsFloat() && t.Bits() <= 8 && t != tensor.F8E8M0 }

func (p *problem) chooseElements(hasFP8 bool) error {
	a, _ := p.Plain(p.A)
	b, plainB := p.Plain(p.B)
	p.elements = elements{a.Type, a.Type}
	switch {
	case a.Type.IsInt() && a.Type.Bits() == 8 && b.Type.IsInt() && b.Type.Bits() == 8:
		p.b = b.Type
	case a.Type == tensor.F32 && p.Math != kernel.Strict:
	case (a.Type == tensor.F16 || a.Type == tensor.BF16) && (!plainB || b.Type == a.Type || fitsHalves(b.Type)):
	case hasFP8 && isFP8(a.Type) && isFP8(b.Type) && p.allowsShortSums():
		p.b = b.Type
	case fitsHalves(a.Type) && fitsHalves(b.Type):
		p.elements = elements{tensor.F16, tensor.F16}
	default:
		return fmt.Errorf("tensor cores would lose precision on %v and %v", a.Type, b.Type)
	}
	return nil
}

// allowsShortSums reports whether a few hundred products may be summed with 14 bits, as the instructions for fp8 do.
// Only the tolerance of a 16-bit result has room for that: a narrower one must be the rounding of an f32.
func (p *problem) allowsShortSums() bool {
	return p.Math != kernel.Strict || !slices.ContainsFunc(p.Stores, func(s kernel.Store) bool {
		return p.Views[s.View].Type != tensor.F16 && p.Views[s.View].Type != tensor.BF16
	})
}

// chunkAxis returns the axis along which an operand lies in aligned chunks of the wanted type, or -1.
// The last chunk along it may be partial.
func (p *problem) chunkAxis(operand expr.Value, t tensor.DType) int {
	v, _ := p.Plain(operand)
	v, ok := clgen.Unblocked(v, p.Sizes())
	axis := slices.Index(v.Strides, 1)
	if !ok || v.Type != t || axis < 0 || p.IsPinned(axis) || !isAligned(v, axis, p.chunk()) {
		return -1
	}
	return axis
}

// isAligned reports whether every line of a view along an axis starts on a chunk.
func isAligned(v kernel.View, along, chunk int) bool {
	for axis, stride := range v.Strides {
		if axis != along && stride%chunk != 0 {
			return false
		}
	}
	return v.Offset%chunk == 0
}

// arrange orders the axes so that chunks run along the last of K, M or N, and rewrites operands that have no chunks.
func (p *problem) arrange() error {
	operands, types, sides := [2]*expr.Value{&p.A, &p.B}, [2]tensor.DType{p.a, p.b}, [2][]int{p.M, p.N}
	chunkAxes := [2]int{p.chunkAxis(p.A, p.a), p.chunkAxis(p.B, p.b)}
	free := slices.DeleteFunc(slices.Clone(p.K), p.IsBounded)
	for _, axis := range chunkAxes {
		free = ints.EndingWith(free, axis)
	}
	depth, ragged := -1, false
	if len(free) > 0 {
		depth = free[len(free)-1]
		ragged = p.Axes[depth].Size%p.chunk() != 0
		copy(p.K, ints.EndingWith(p.K, depth))
	}
	for i, axis := range chunkAxes {
		p.transposed[i] = p.ElementBytes() == 2 && slices.Contains(sides[i], axis) && p.Axes[axis].Size%p.chunk() == 0
	}
	if p.transposed != [2]bool{true, true} {
		if depth < 0 {
			return errors.New("every axis of K is in a bound")
		}
		if ragged { // only chunks along K can be padded
			p.transposed = [2]bool{}
		}
	}
	bounds := [2][]kernel.Bound{p.Bounds, nil} // they guard only A
	for i, operand := range operands {
		switch v, plain := p.Plain(*operand); {
		case p.transposed[i]:
			copy(sides[i], ints.EndingWith(sides[i], chunkAxes[i]))
		case chunkAxes[i] == depth && (!ragged || p.isPadded(v, depth)):
		case ragged && !plain:
			return errors.New("a computed operand does not fill whole chunks")
		case i == 1 && !ragged && p.canDecodeB(depth):
			p.decodesB = true
		default:
			*operand = p.rewrite(*operand, types[i], depth, bounds[i])
		}
	}
	if p.transposed != [2]bool{true, true} {
		p.Axes[depth].Size = ints.RoundUp(p.Axes[depth].Size, p.chunk())
	}
	p.Folds[0].Value = p.A.Mul(p.B)
	return nil
}

// canDecodeB reports whether B is weights of a byte or less along the depth axis, with any scales and zero points.
func (p *problem) canDecodeB(depth int) bool {
	views := ints.Pick(p.Views, expr.Inputs(p.B))
	_, rows := p.Matrices()
	isCode := func(v kernel.View) bool {
		v, _ = clgen.Unblocked(v, p.Sizes())
		return v.Type.Bits() <= 8 && v.Strides[depth] == 1
	}
	return p.ElementBytes() == 2 && rows <= mostRowsToDecode && slices.ContainsFunc(views, isCode) &&
		!slices.ContainsFunc(views, func(v kernel.View) bool { return v.Buffer == kernel.Counter }) &&
		!expr.Contains(expr.OpGather, p.B)
}

// isPadded reports whether zeros fill a view's last chunk along an axis.
func (p *problem) isPadded(v kernel.View, axis int) bool {
	return slices.ContainsFunc(v.Blocks, func(b kernel.Block) bool { return b.Axis == axis && b.Size%p.chunk() == 0 })
}

// rewrite adds a map that copies an operand with the depth axis innermost and padded, and returns the copy.
// The two axes of a bound become one, so a convolution's source is copied once and not for every tap.
func (p *problem) rewrite(operand expr.Value, t tensor.DType, depth int, bounds []kernel.Bound) expr.Value {
	sizes, source := p.Sizes(), p.Clone().Views
	for i, v := range source {
		source[i], _ = clgen.Unblocked(v, sizes)
	}
	for _, b := range bounds {
		sizes[b.Kept], sizes[b.Folded] = b.Size, 1
		for i := range source {
			v := &source[i]
			v.Strides[b.Kept], v.Strides[b.Folded] = v.Strides[b.Kept]/b.KeptStep, 0
			v.Offset -= b.Offset * v.Strides[b.Kept]
		}
	}
	copying := &kernel.Loop{Axes: make([]kernel.Axis, len(sizes)), Views: source}
	var axes []int
	for axis := range sizes {
		if axis == depth || slices.ContainsFunc(expr.Inputs(operand), func(i int) bool { return source[i].Moves(axis) }) {
			axes = append(axes, axis)
		} else {
			sizes[axis] = 1
		}
	}
	axes = ints.EndingWith(axes, depth)
	if size := sizes[depth]; size%p.chunk() != 0 {
		operand, sizes[depth] = zeroPast(copying, operand.Index(), depth, size), ints.RoundUp(size, p.chunk())
	}
	for axis, size := range sizes {
		copying.Axes[axis].Size = size
	}
	copied := p.reserve(copying, t, axes)
	copying.Store(copied, operand)
	p.before = append(p.before, copying.Simplify())
	for _, b := range bounds {
		stride := copied.Strides[b.Kept]
		copied.Strides[b.Kept], copied.Strides[b.Folded] = stride*b.KeptStep, stride*b.FoldedStep
		copied.Offset += stride * b.Offset
	}
	return p.Load(copied)
}

// reserve returns a dense array in scratch memory, over some axes of a loop.
func (p *problem) reserve(l *kernel.Loop, t tensor.DType, axes []int) kernel.View {
	v := l.Dense(t, axes)
	v.Buffer, v.Offset = clgen.Scratch, p.scratch/t.Bytes(1)
	p.scratch += ints.RoundUp(t.Bytes(l.Volume(axes)), rowBytes)
	return v
}

// zeroPast returns a view's element, or zero from some index of an axis on.
func zeroPast(l *kernel.Loop, view, axis, size int) expr.Value {
	v := l.Views[view]
	v.Step, v.Limit, v.Strides[axis] = v.Strides[axis], size, 0
	return l.Gather(v, l.Count(tensor.S32, 0, map[int]int{axis: 1}))
}
