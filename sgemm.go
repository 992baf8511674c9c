package godnn

import (
	"fmt"
	"sync"

	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/cpu/shared"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

// sharedStreams has idle streams of the shared engine, which keep their working memory.
var sharedStreams sync.Pool

// Sgemm multiplies row-major matrices on the CPU, as BLAS does:
//
//	C = alpha * A·B + beta * C
//
// A is m×k, B is k×n and C is m×n. With transA or transB, the slice holds the transpose of its matrix. Each ld is
// the distance between the rows of a slice. A C that shares an element with A or B is refused; other blocks of the same
// matrix are not. With a zero alpha A and B are not read, and with a zero beta C is not.
//
// It is safe for concurrent use. For a B that serves many products, an [op.MatMul] that packs it once is faster.
func Sgemm(
	transA, transB bool, m, n, k int,
	alpha float32, a []float32, lda int, b []float32, ldb int, beta float32, c []float32, ldc int,
) error {
	if min(m, n, k) < 0 {
		return errs.Invalid("sgemm: m, n and k cannot be negative, but are %d, %d and %d", m, n, k)
	}
	if alpha == 0 {
		k = 0
	}
	src, err := matrix("a", a, m, k, lda, transA)
	if err != nil {
		return err
	}
	weights, err := matrix("b", b, k, n, ldb, transB)
	if err != nil {
		return err
	}
	dst, err := matrix("c", c, m, n, ldc, false)
	if err != nil {
		return err
	}
	product := op.MatMul{Src: src.Desc(), Weights: weights.Desc(), Dst: dst.Desc()}
	if alpha != 1 {
		product.Post = append(product.Post, op.Linear(alpha, 0))
	}
	if beta != 0 {
		product.Post = append(product.Post, op.Accumulate(beta))
	}
	if err := runShared(product, Args{op.Src: src, op.Weights: weights, op.Dst: dst}); err != nil {
		return fmt.Errorf("sgemm, with a as src, b as weights and c as dst: %w", err)
	}
	return nil
}

// matrix returns the memory of an argument of Sgemm.
func matrix(name string, data []float32, rows, columns, ld int, transposed bool) (*Memory, error) {
	width, strides := columns, []int{ld, 1}
	if transposed {
		width, strides = rows, []int{1, ld}
	}
	if ld < width {
		return nil, errs.Invalid("sgemm: ld%s is %d, but a row has %d elements", name, ld, width)
	}
	whole, err := tensor.FromSlice(data, len(data))
	if err != nil {
		return nil, err
	}
	view, err := Wrap(whole).View(tensor.Strided(tensor.F32, []int{rows, columns}, strides))
	if err != nil {
		return nil, fmt.Errorf("sgemm: %s: %w", name, err)
	}
	return view, nil
}

func runShared(o op.Op, args Args) error {
	e, err := asEngine(shared.Engine())
	if err != nil {
		return err
	}
	p, err := e.Compile(o)
	if err != nil {
		return err
	}
	stream, ok := sharedStreams.Get().(*Stream)
	if !ok {
		if stream, err = e.NewStream(); err != nil {
			return err
		}
	}
	defer sharedStreams.Put(stream)
	return stream.Run(p, args)
}
