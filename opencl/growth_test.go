package opencl_test

import (
	"fmt"
	"runtime"
	"slices"
	"testing"

	"github.com/godnn/godnn"
	"github.com/godnn/godnn/internal/testing/conformance"
	"github.com/godnn/godnn/internal/testing/testenv"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

// manyKernels calls f with each engine, and each operation that has kernels for every one of n parts.
func manyKernels(tb testing.TB, f func(name string, engine *godnn.Engine, of func(n int) op.Op)) {
	tb.Helper()
	weights := tensor.Any(tensor.F32, 1, 1, 16, 3, 16)
	for _, name := range []string{"cpu", testenv.OpenCLEngine()} {
		engine, err := godnn.Open(name)
		if err != nil {
			testenv.Missing(tb, fmt.Sprintf("an OpenCL device (%v)", err), "install pocl-opencl-icd")
		}
		for _, forward := range []func(n int) op.Op{
			func(n int) op.Op {
				return op.RNN{Algorithm: op.GRU, Src: tensor.Dense(tensor.F32, n, 1, 16), Weights: weights, StateWeights: weights}
			},
			func(n int) op.Op {
				return op.Concat{Src: slices.Repeat([]tensor.Desc{tensor.Dense(tensor.F32, 1, 16)}, n)}
			},
		} {
			f(name+"/"+forward(1).Kind(), engine, forward)
			f(name+"/"+forward(1).Kind()+"_backward", engine, func(n int) op.Op {
				backward, _ := conformance.Differentiated(forward(n))
				return backward
			})
		}
		testenv.Check(tb, engine.Close())
	}
}

// prepared compiles an operation, and returns a function that runs it on zeros.
func prepared(tb testing.TB, engine *godnn.Engine, o op.Op) (run func()) {
	tb.Helper()
	p, stream, args := testenv.Must(engine.Compile(o)), testenv.Must(engine.NewStream()), godnn.Args{}
	for _, operand := range op.Operands(p.Op()) {
		args[operand.Arg] = testenv.Must(engine.Alloc(operand.Desc))
		testenv.Check(tb, stream.Fill(args[operand.Arg], 0))
	}
	return func() { testenv.Check(tb, stream.Run(p, args), stream.Wait(tb.Context())) }
}

func TestManyKernelsCostLinearly(t *testing.T) {
	manyKernels(t, func(name string, engine *godnn.Engine, of func(n int) op.Op) {
		allocated := func(n int) float64 {
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			prepared(t, engine, of(n))()
			runtime.ReadMemStats(&after)
			return float64(after.TotalAlloc - before.TotalAlloc)
		}
		allocated(20) // builds the programs
		if few, many := allocated(40), allocated(400); many > 13*few {
			t.Errorf("%s: 40 parts allocate %g bytes, and 400 allocate %g", name, few, many)
		}
	})
}

// BenchmarkManyKernels reports the time for each step of a GRU, or source of a Concat, which should stay the same.
func BenchmarkManyKernels(b *testing.B) {
	manyKernels(b, func(name string, engine *godnn.Engine, of func(n int) op.Op) {
		for _, n := range []int{100, 1000, 10000} {
			b.Run(fmt.Sprintf("%s/parts=%d", name, n), func(b *testing.B) {
				run := prepared(b, engine, of(n))
				run()
				for b.Loop() {
					run()
				}
				b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*n), "ns/part")
			})
		}
	})
}
