package op

import (
	"cmp"
	"slices"

	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/tensor"
)

// Eltwise applies a function of one argument to each element:
//
//	Dst[x] = Func(Src[x])
type Eltwise struct {
	Func     Func
	Src, Dst tensor.Desc

	Post  Post
	Quant Quant
}

// Kind implements [Op].
func (Eltwise) Kind() string { return "eltwise" }

func (e Eltwise) visit(v visitor) Op {
	v.in(Src, &e.Src)
	v.result(&e.Dst, &e.Post, &e.Quant)
	return e
}

func (e Eltwise) resolve() (Op, error) {
	t, dims, err := e.Func.resolve([]tensor.Desc{e.Src})
	if err == nil {
		err = e.Post.result(&e.Dst, t, dims)
	}
	return e, err
}

// resolve returns the type and dims of the function's result.
func (f Func) resolve(sources []tensor.Desc) (tensor.DType, []int, error) {
	if len(f.Operands) > 0 {
		return 0, nil, errs.Invalid("%s has operands of its own, which only a step of post can have", f.Name)
	}
	var dims []int
	var types []tensor.DType
	for i, src := range sources {
		if err := required(Src.At(i), src); err != nil {
			return 0, nil, err
		}
		var ok bool
		if dims, ok = broadcast(dims, src.Dims()); !ok {
			return 0, nil, errs.Invalid("the sources %v do not broadcast", sources)
		}
		types = append(types, src.DType())
	}
	t, err := f.resultType(types...)
	return t, dims, err
}

// Binary applies a function of two arguments, or "select" of three, to sources that broadcast against each other:
//
//	Dst[x] = Func(Src[0][x], Src[1][x])
type Binary struct {
	Func Func
	Src  []tensor.Desc
	Dst  tensor.Desc

	Post  Post
	Quant Quant
}

// Kind implements [Op].
func (Binary) Kind() string { return "binary" }

func (b Binary) visit(v visitor) Op {
	v.list(Src, &b.Src)
	v.result(&b.Dst, &b.Post, &b.Quant)
	return b
}

func (b Binary) resolve() (Op, error) {
	t, dims, err := b.Func.resolve(b.Src)
	if err == nil {
		err = b.Post.result(&b.Dst, t, dims)
	}
	return b, err
}

// PReLU is a leaky ReLU whose slopes, which broadcast to Src, are learned:
//
//	Dst[x] = Src[x] if Src[x] > 0, else Src[x] * Weights[x]
type PReLU struct {
	Src, Weights, Dst tensor.Desc

	Post  Post
	Quant Quant
}

// Kind implements [Op].
func (PReLU) Kind() string { return "prelu" }

func (p PReLU) visit(v visitor) Op {
	v.in(Src, &p.Src)
	v.in(Weights, &p.Weights)
	v.result(&p.Dst, &p.Post, &p.Quant)
	return p
}

func (p PReLU) resolve() (Op, error) {
	err := cmp.Or(required(Src, p.Src), required(Weights, p.Weights), broadcastsTo(Weights, p.Weights, p.Src.Dims()),
		p.Post.result(&p.Dst, p.Src.DType(), p.Src.Dims()))
	return p, err
}

// Sum adds any number of sources that broadcast against each other:
//
//	Dst[x] = Σ over i of Scales[i] * Src[i][x]
type Sum struct {
	Src []tensor.Desc
	Dst tensor.Desc
	// Scales defaults to ones.
	Scales []float32

	Post  Post
	Quant Quant
}

// Kind implements [Op].
func (Sum) Kind() string { return "sum" }

func (s Sum) visit(v visitor) Op {
	v.list(Src, &s.Src)
	v.result(&s.Dst, &s.Post, &s.Quant)
	return s
}

func (s Sum) resolve() (Op, error) {
	if err := requiredList(s.Src); err != nil {
		return nil, err
	}
	if s.Scales = slices.Clone(s.Scales); len(s.Scales) == 0 {
		s.Scales = slices.Repeat([]float32{1}, len(s.Src))
	}
	if len(s.Scales) != len(s.Src) {
		return nil, errs.Invalid("there are %d scales for %d sources", len(s.Scales), len(s.Src))
	}
	var dims []int
	for i, src := range s.Src {
		met, ok := broadcast(dims, src.Dims())
		if !ok {
			return nil, errs.Invalid("%v is %v, which does not broadcast against the dims %v", Src.At(i), src, dims)
		}
		dims = met
	}
	err := s.Post.result(&s.Dst, s.Src[0].DType(), dims)
	return s, err
}

func requiredList(sources []tensor.Desc) error {
	if len(sources) == 0 || len(sources) > maxIndex {
		return errs.Invalid("there are %d sources, but there must be 1 to %d", len(sources), maxIndex)
	}
	if i := slices.IndexFunc(sources, tensor.Desc.IsZero); i >= 0 {
		return required(Src.At(i), sources[i])
	}
	return nil
}
