package runner

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

// RelativeError returns the L2 norm of got - want over that of want. It is math.MaxFloat64 if the dims differ, or if
// a NaN or an infinity in one is not in the other.
func RelativeError(got, want *tensor.Tensor) float64 {
	if !slices.Equal(got.Dims(), want.Dims()) {
		return math.MaxFloat64
	}
	var difference, norm float64
	for i := range want.Len() {
		if x, y := got.At(i), want.At(i); isFinite(x) && isFinite(y) {
			difference, norm = math.Hypot(difference, x-y), math.Hypot(norm, y)
		} else if x != y && (!math.IsNaN(x) || !math.IsNaN(y)) {
			return math.MaxFloat64
		}
	}
	return min(difference/cmp.Or(norm, 1), math.MaxFloat64)
}

// Tolerance returns the relative error that an output may have: ten times that of a primitive. In a model that
// quantizes its activations, the least difference can move a value by a whole step.
func (m *Model) Tolerance(mode op.FPMath, output tensor.DType) float64 {
	const single, half, brain, quantized = 1e-4, 2e-2, 1e-1, 5e-2
	if mode == op.BF16 || output == tensor.BF16 {
		return brain
	}
	for operator := range m.Operators {
		if strings.Contains(operator, "QuantizeLinear") || strings.Contains(operator, "QLinear") {
			return quantized
		}
	}
	if mode != op.Strict || output == tensor.F16 {
		return half
	}
	return single
}
