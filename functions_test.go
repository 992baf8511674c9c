package godnn_test

import (
	"fmt"
	"testing"

	"github.com/godnn/godnn"
	"github.com/godnn/godnn/internal/kernel/funcs"
	"github.com/godnn/godnn/internal/testing/testenv"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

// BenchmarkFunctions times one thread on data that stay in the cache: usual arguments, and those that need a fallback.
func BenchmarkFunctions(b *testing.B) {
	const n = 1 << 14
	ramp := func(from, to float64) *godnn.Memory {
		t := testenv.Must(tensor.New(tensor.F32, n))
		for i := range n {
			t.Set(i, from+(to-from)*float64(i)/n)
		}
		return godnn.Wrap(t)
	}
	for _, c := range []struct {
		name string
		most float64
	}{
		{"exp", 10}, {"gelu_erf", 10}, {"elu", 10}, {"cosh", 10}, {"acosh", 10}, {"asinh", 10}, {"power", 10},
		{"sin", 1e4}, {"cos", 1e4}, {"tan", 1e4}, {"fmod", 1e4}, {"mod", 1e4}, {"sin", 1e12}, {"fmod", 1e12},
	} {
		for _, isa := range []string{"avx2", "avx512"} {
			b.Run(fmt.Sprintf("%s/to=%g/%s", c.name, c.most, isa), func(b *testing.B) {
				engine := testenv.Must(godnn.Open("cpu", godnn.WithThreads(1), godnn.WithMaxCPUISA(isa)))
				defer engine.Close()
				stream := testenv.Must(engine.NewStream())
				defer stream.Close()
				desc, f := tensor.Dense(tensor.F32, n), op.Func{Name: c.name, Alpha: 1}
				args := godnn.Args{op.Src: ramp(1, c.most), op.Dst: ramp(0, 0)}
				var o op.Op = op.Eltwise{Func: f, Src: desc}
				if funcs.Arity(c.name) == 2 {
					o, args[op.Src.At(1)] = op.Binary{Func: f, Src: []tensor.Desc{desc, desc}}, ramp(0.7, 3.1)
				}
				primitive := testenv.Must(engine.Compile(o))
				for b.Loop() {
					testenv.Check(b, stream.Run(primitive, args), stream.Wait(b.Context()))
				}
			})
		}
	}
}
