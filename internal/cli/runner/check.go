package runner

import (
	"strings"

	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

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
