package portable

import (
	"github.com/godnn/godnn/internal/cpu/sched"
	"github.com/godnn/godnn/internal/kernel/expr"
)

// The register tile of multiplyScalars. Its sums and operands fit the 15 registers that Go has on amd64.
const tileRows, tileColumns = 2, 4

// matrix has rows of adjacent elements.
type matrix[T number] struct {
	elements []T
	stride   int
}

func (m matrix[T]) row(i, n int) []T { return m.elements[i*m.stride:][:n] }

func (m matrix[T]) add(i, j int, terms []T) {
	for x, term := range terms {
		m.elements[i*m.stride+j+x] += term
	}
}

// multiplier adds a·bᵀ to c, where a has m rows and b has n, each of k elements.
type multiplier[T number] func(c, a, b matrix[T], m, n, k int)

func multiplyScalars[T number](c, a, b matrix[T], m, n, k int) {
	for j := 0; j < n; j += tileColumns {
		var columns [tileColumns][]T
		for i := range columns {
			columns[i] = b.row(min(j+i, n-1), k)
		}
		for i := 0; i < m; i += tileRows {
			var sums [tileRows][tileColumns]T
			if i+1 < m {
				multiplyTwo(&sums, a.row(i, k), a.row(i+1, k), &columns)
			} else {
				multiplyOne(&sums[0], a.row(i, k), &columns)
			}
			for row := range min(tileRows, m-i) {
				c.add(i+row, j, sums[row][:min(tileColumns, n-j)])
			}
		}
	}
}

func multiplyTwo[T number](sums *[tileRows][tileColumns]T, a0, a1 []T, b *[tileColumns][]T) {
	k := len(a0)
	a1, b0, b1, b2, b3 := a1[:k], b[0][:k], b[1][:k], b[2][:k], b[3][:k]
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
	*sums = [tileRows][tileColumns]T{{s00, s01, s02, s03}, {s10, s11, s12, s13}}
}

func multiplyOne[T number](sums *[tileColumns]T, a []T, b *[tileColumns][]T) {
	k := len(a)
	b0, b1, b2, b3 := b[0][:k], b[1][:k], b[2][:k], b[3][:k]
	var s0, s1, s2, s3 T
	for i, x := range a {
		s0 += x * b0[i]
		s1 += x * b1[i]
		s2 += x * b2[i]
		s3 += x * b3[i]
	}
	*sums = [tileColumns]T{s0, s1, s2, s3}
}

// fetcher computes one value along one axis, on a machine of its own.
type fetcher struct {
	*compiler
	program program
	result  register
}

func newFetcher(c *compiler, v expr.Value) fetcher {
	program, results := c.Compile(v)
	return fetcher{c, program, results[0]}
}

// fetch fills dst with the value at the machine's point and those that follow it.
func fetch[T number](f *fetcher, w *sched.Worker, m *machine, dst []T) {
	first := m.point[f.axis]
	for done := 0; done < len(dst); done += maxLanes {
		m.point[f.axis], m.hi = first+done, min(maxLanes, len(dst)-done)
		f.program.Run(w, m)
		copy(dst[done:], active[T](m, f.result))
	}
	m.point[f.axis] = first
}
