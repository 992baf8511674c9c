package zoo

import (
	"math"
	"testing"

	"github.com/godnn/godnn"
	"github.com/godnn/godnn/graph"
	"github.com/godnn/godnn/internal/cli/inputs"
	"github.com/godnn/godnn/internal/compiler/ir"
	"github.com/godnn/godnn/internal/reference/compare"
	"github.com/godnn/godnn/internal/testing/testenv"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

func must[T any](value T, err error) T { return testenv.Must(value, err) }

func TestNetworksFuseAndFitF16(t *testing.T) {
	engine := must(godnn.Open("cpu"))
	sizes := map[string]int{"batch": 1, "height": 32, "width": 48, "tokens": 5}
	// A step for each convolution, or 7 for each of 12 layers, and a few at the ends.
	for name, steps := range map[string]int{"resnet50": 53 + 3, "mobilenet-v2": 52 + 2, "bert-base": 84 + 5, "vit-b16": 84 + 5} {
		t.Run(name, func(t *testing.T) {
			if steps > 84 {
				testenv.Long(t)
			}
			g := Build(name)
			var in []*tensor.Tensor
			var descs []tensor.Desc
			for _, port := range g.Inputs() {
				desc := tensor.Dense(port.Value.DType(), must(ir.Eval(port.Value.Dims(), sizes))...)
				in, descs = append(in, must(inputs.Random(desc, 1))), append(descs, desc)
			}
			strict, half := must(g.Compile(t.Context(), engine)), must(g.Compile(t.Context(), engine, graph.WithFPMath(op.F16)))
			if got := len(must(strict.Plan(descs, nil)).Steps()); got != steps {
				t.Errorf("the plan has %d steps, want %d", got, steps)
			}
			if 10*half.ConstantBytes() > 6*strict.ConstantBytes() {
				t.Errorf("the constants take %d bytes in f16, and %d in f32", half.ConstantBytes(), strict.ConstantBytes())
			}
			want, got := must(strict.Run(t.Context(), in...))[0], must(half.Run(t.Context(), in...))[0]
			if err := compare.Tensors(got, want, compare.Network(5e-3)); err != nil || math.Abs(want.At(0)-want.At(1)) < 1e-3 {
				t.Errorf("f16 differs from outputs such as %g and %g: %v", want.At(0), want.At(1), err)
			}
		})
	}
}
