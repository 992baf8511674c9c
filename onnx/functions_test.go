package onnx_test

import (
	"math"
	"testing"

	"github.com/godnn/godnn/internal/reference/compare"
	"github.com/godnn/godnn/internal/testing/onnxtest"
	"github.com/godnn/godnn/internal/testing/testenv"
	"github.com/godnn/godnn/onnx"
	"github.com/godnn/godnn/tensor"
)

func TestOperatorsFarFromZero(t *testing.T) { testFarFromZero(t) }

func TestOperatorsFarFromZeroOnOpenCL(t *testing.T) { testFarFromZero(t, onnx.WithEngine(openCL(t))) }

// testFarFromZero runs each operator on an input, and then on a constant, which is folded. The second would double
// the builds for another engine, so that is left out there.
func testFarFromZero(t *testing.T, options ...onnx.Option) {
	const top, odd = 1 << 63, 1<<53 + 1
	u64, s64 := func(data ...uint64) *tensor.Tensor { return onnxtest.Of(data) }, onnxtest.Ints
	s8 := func(data ...int8) *tensor.Tensor { return onnxtest.Of(data) }
	mixed, inf := u64(5, top+1, top+2, 3), float32(math.Inf(1))
	for _, c := range []struct {
		operator   string
		attributes attrs
		x, k, want *tensor.Tensor
		ulps       float64
	}{
		{"Mod", attrs{"fmod": 1}, floats(1, 2, 3, 4), floats(0.1), floats(0.09999999, 0.09999997, 0.09999996, 0.09999994), 0},
		{"Mod", attrs{"fmod": 1}, floats(1.7e9, -1.7e9), floats(24), floats(8, -8), 0},
		{"Sin", nil, floats(1.4e7, 1.5e7, 1e8, 1.7e9, 1e10), nil,
			floats(0.95723444, 0.79543364, 0.931639, 0.9992359, -0.48750603), 4},
		{"Celu", attrs{"alpha": 2.0}, floats(-1e-10, -200, 3), nil, floats(-1e-10, -2, 3), 4},
		{"Celu", attrs{"alpha": -2.0}, floats(-1e-10, -2, 3), nil, floats(-1e-10, -2*(math.E-1), 3), 8},
		{"Pow", nil, floats(-inf, 4), floats(0.5), floats(inf, 2), 0},
		{"Pow", nil, s64(3, -3, odd), s64(39, 39, 1), s64(4052555153018976267, -4052555153018976267, odd), 0},
		{"BitShift", attrs{"direction": "RIGHT"}, s8(-8, -8, 8, 8), s8(1, 9, 1, -1), s8(-4, -1, 4, 0), 0},
		{"Mod", nil, u64(math.MaxUint64, top+5, 1234), u64(1000), u64(615, 813, 234), 0},
		{"Greater", nil, mixed, u64(top + 1), onnxtest.Of([]bool{false, false, true, false}), 0},
		{"Cast", attrs{"to": 1}, mixed, nil, floats(5, top, top, 3), 0},
		{"ReduceMax", nil, mixed, nil, u64(top + 2), 0},
		{"ReduceMin", nil, mixed, nil, u64(3), 0},
		{"ReduceSum", nil, u64(top, odd), nil, u64(top + odd), 0},
		{"ReduceMean", nil, u64(top, top), nil, u64(top), 0},
		{"ReduceProd", nil, s64(1<<27+1, 1<<27+1), nil, s64((1<<27 + 1) * (1<<27 + 1)), 0},
		{"ReduceMax", nil, onnxtest.Of([]uint32{1, 1<<31 + 1}), nil, onnxtest.Of([]uint32{1<<31 + 1}), 0},
		{"ArgMax", nil, mixed, nil, s64(2), 0},
		{"ArgMin", nil, s64(odd, odd-1, odd+1), nil, s64(1), 0},
		{"Gather", nil, mixed, s64(2, 1), u64(top+2, top+1), 0},
		{"MatMul", nil, onnxtest.Of([]uint64{top + 1, 2}, 1, 2), u64(1, odd), u64(top + 1 + 2*odd), 0},
	} {
		t.Run(c.operator, func(t *testing.T) {
			for _, inputs := range []onnx.Tensors{{"x": c.x}, nil}[:2-len(options)] {
				g, operands := new(builder), "x"
				if inputs == nil {
					g.Const("x", c.x)
				} else {
					g.Input("x", c.x.DType(), []any{1, c.x.Len()}[2-len(c.x.Dims()):]...)
				}
				if c.k != nil {
					g, operands = g.Const("k", c.k), "x k"
				}
				model := open(t, g.Node("y", c.operator, operands, c.attributes).Output("y").Model(23), options...)
				outputs, err := model.Run(t.Context(), inputs)
				testenv.Check(t, err, compare.Tensors(outputs["y"], c.want, compare.Tolerance{ULPs: c.ulps}))
			}
		})
	}
}
