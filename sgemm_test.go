package godnn_test

import (
	"errors"
	"fmt"
	"log"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"gonum.org/v1/gonum/blas"
	"gonum.org/v1/gonum/blas/gonum"

	"github.com/godnn/godnn"
)

func ExampleSgemm() {
	a, b, c := []float32{1, 2, 3, 4, 5, 6}, []float32{1, 0, 0, 1, 1, 1}, make([]float32, 4)
	if err := godnn.Sgemm(false, false, 2, 2, 3, 1, a, 3, b, 2, 0, c, 2); err != nil {
		log.Fatal(err)
	}
	fmt.Println(c)
	// Output: [4 5 10 11]
}

// Small integers make every sum exact, and the gaps between the rows of C are compared too.
func TestSgemmAgreesWithGonum(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	matrix := func(rows, columns int, transposed bool) (data []float32, ld int, how blas.Transpose) {
		if how = blas.NoTrans; transposed {
			rows, columns, how = columns, rows, blas.Trans
		}
		ld = max(columns, 1) + r.IntN(3)
		data = make([]float32, max((rows-1)*ld+columns, 0))
		for i := range data {
			data[i] = float32(r.IntN(9) - 4)
		}
		return data, ld, how
	}
	sizes, factors := []int{0, 1, 2, 7, 16, 33, 100}, []float32{0, 1, -0.5}
	for range 300 {
		m, n, k := sizes[r.IntN(len(sizes))], sizes[r.IntN(len(sizes))], sizes[r.IntN(len(sizes))]
		transA, transB, alpha, beta := r.IntN(2) == 0, r.IntN(2) == 0, factors[r.IntN(3)], factors[r.IntN(3)]
		a, lda, howA := matrix(m, k, transA)
		b, ldb, howB := matrix(k, n, transB)
		c, ldc, _ := matrix(m, n, false)
		want := slices.Clone(c)
		gonum.Implementation{}.Sgemm(howA, howB, m, n, k, alpha, a, lda, b, ldb, beta, want, ldc)
		if alpha == 0 && len(a) > 0 {
			a[0] = float32(math.NaN())
		}
		if beta == 0 && m*n > 0 {
			c[0] = float32(math.NaN())
		}
		if err := godnn.Sgemm(transA, transB, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc); err != nil || !slices.Equal(c, want) {
			t.Fatalf("%dx%dx%d, transposed %v %v, alpha %v, beta %v: error %v, or a wrong result",
				m, n, k, transA, transB, alpha, beta, err)
		}
	}
}

func TestSgemmChecksItsArguments(t *testing.T) {
	x := make([]float32, 4)
	for want, err := range map[string]error{
		"negative": godnn.Sgemm(false, false, -1, 2, 2, 1, x, 2, x, 2, 0, x, 2),
		"ldb is 1": godnn.Sgemm(false, false, 2, 2, 2, 1, x, 2, x, 1, 0, x, 2),
		"a: ":      godnn.Sgemm(false, false, 2, 2, 2, 1, x, math.MaxInt, x, 2, 0, x, 2),
		"c: ":      godnn.Sgemm(false, false, 2, 2, 2, 1, x, 2, x, 2, 0, x[:3], 2),
	} {
		if !errors.Is(err, godnn.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want ErrInvalid with %q", err, want)
		}
	}
}
