package hostops

import (
	"math"

	"github.com/godnn/godnn/tensor"
)

// CumSum writes running sums along an axis. An exclusive sum leaves out the element in its own place.
func CumSum(dst, src *tensor.Tensor, axis int, exclusive, reverse bool) {
	byType(src.DType(), cumSum[float64], cumSum[int64], cumSum[uint64])(dst, src, axis, exclusive, reverse)
}

func cumSum[T wide](dst, src *tensor.Tensor, axis int, exclusive, reverse bool) {
	if src.Len() == 0 {
		return
	}
	outer, n, inner := split(src.Dims(), axis)
	data := load[T](src)
	for line := range outer * inner {
		at, step := line/inner*n*inner+line%inner, inner
		if reverse {
			at, step = at+(n-1)*inner, -inner
		}
		var sum T
		for range n {
			before := sum
			sum += data[at]
			if data[at] = sum; exclusive {
				data[at] = before
			}
			at += step
		}
	}
	store(dst, data)
}

// Det writes the determinants of the square matrices in the last two dimensions of src.
func Det(dst, src *tensor.Tensor) error {
	n := src.Desc().Dim(-1)
	if err := expectDims("the matrices", src, append(dst.Dims(), n, n)...); err != nil {
		return err
	}
	data := load[float64](src)
	for i := range dst.Len() {
		dst.Set(i, determinant(data[i*n*n:][:n*n], n))
	}
	return nil
}

// determinant reduces a to a triangle by Gaussian elimination with partial pivoting.
func determinant(a []float64, n int) float64 {
	det := 1.0
	for col := range n {
		pivot := col
		for row := col; row < n; row++ {
			if math.Abs(a[row*n+col]) > math.Abs(a[pivot*n+col]) {
				pivot = row
			}
		}
		if pivot != col {
			det = -det
			for j := range n {
				a[pivot*n+j], a[col*n+j] = a[col*n+j], a[pivot*n+j]
			}
		}
		det *= a[col*n+col]
		for row := col + 1; row < n && a[col*n+col] != 0; row++ {
			factor := a[row*n+col] / a[col*n+col]
			for j := col; j < n; j++ {
				a[row*n+j] -= factor * a[col*n+j]
			}
		}
	}
	return det
}
