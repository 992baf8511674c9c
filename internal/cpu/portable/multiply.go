package portable

import (
	"github.com/godnn/godnn/internal/cpu/plan"
	"github.com/godnn/godnn/internal/expr"
)

// The register tile of multiply. Its sums and operands fit the 15 registers that Go has on amd64.
const tileRows, tileColumns = 2, 4

// multiply adds a·bᵀ to c. The m rows of a and the n rows of b each have k adjacent elements, and those of c are
// ldc apart. It works on whole tiles, so each matrix needs room for m and n rounded up.
func multiply[T number](c, a, b []T, m, n, k, ldc int) {
	for j := 0; j < n; j += tileColumns {
		for i := 0; i < m; i += tileRows {
			multiplyTile((*[tileColumns]T)(c[i*ldc+j:]), (*[tileColumns]T)(c[(i+1)*ldc+j:]), a[i*k:], b[j*k:], k)
		}
	}
}

func multiplyTile[T number](c0, c1 *[tileColumns]T, a, b []T, k int) {
	a0 := a[:k]
	a1, b0, b1, b2, b3 := a[k:][:k], b[:k], b[k:][:k], b[2*k:][:k], b[3*k:][:k]
	var s00, s01, s02, s03, s10, s11, s12, s13 T
	for i, x := range a0 {
		y := a1[i]
		s00 += x * b0[i]
		s10 += y * b0[i]
		s01 += x * b1[i]
		s11 += y * b1[i]
		s02 += x * b2[i]
		s12 += y * b2[i]
		s03 += x * b3[i]
		s13 += y * b3[i]
	}
	c0[0], c0[1], c0[2], c0[3] = c0[0]+s00, c0[1]+s01, c0[2]+s02, c0[3]+s03
	c1[0], c1[1], c1[2], c1[3] = c1[0]+s10, c1[1]+s11, c1[2]+s12, c1[3]+s13
}

// fetcher computes one value along one axis, on a machine of its own.
type fetcher struct {
	*Compiler
	program Program
	result  Register
}

func newFetcher(c *Compiler, v expr.Value) fetcher {
	program, results := c.Compile(v)
	return fetcher{c, program, results[0]}
}

// fetch fills dst with the value at the machine's point and those that follow it.
func fetch[T number](f *fetcher, w *plan.Worker, m *Machine, dst []T) {
	first := m.Point[f.axis]
	for done := 0; done < len(dst); done += Lanes {
		m.Point[f.axis], m.Hi = first+done, min(Lanes, len(dst)-done)
		f.program.Run(w, m)
		copy(dst[done:], Active[T](m, f.result))
	}
	m.Point[f.axis] = first
}
