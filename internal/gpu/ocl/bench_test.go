package ocl_test

import (
	"flag"
	"strings"
	"sync"
	"testing"

	"github.com/godnn/godnn/internal/cpu"
	"github.com/godnn/godnn/internal/gpu"
	"github.com/godnn/godnn/internal/kernel/expr"
	"github.com/godnn/godnn/internal/testing/testenv"
	"github.com/godnn/godnn/tensor"
)

// The benchmarks are sized for a GPU. Each checks and times the usual way to run a problem, or with -variants all.
var variants = flag.Bool("variants", false, "benchmark every variant")

func BenchmarkMemory(b *testing.B)  { benchmark(b, boundByMemory) }
func BenchmarkProduct(b *testing.B) { benchmark(b, products) }

var boundByMemory = []sized{
	{"copy", transpose(f32, 1, 1, 1<<25)},
	{"gelu-f16", eltwise(f16, f16, 16384, 4096)},
	{"transpose-f32", transpose(f32, 48, 256, 56*56)},
	{"transpose-f16", transpose(f16, 96, 256, 56*56)},
	{"softmax-f32-1024", softmax(f32, 32768, 1024, 1)},
	{"softmax-f16-4096", softmax(f16, 16384, 4096, 1)},
	{"softmax-f16-197", softmax(f16, 300000, 197, 1)},
	{"softmax-f16-77", softmax(f16, 800000, 77, 1)},
	{"softmax-bf16-30522", softmax(bf16, 2048, 30522, 1)},
	{"softmax-bf16-50257", softmax(bf16, 1536, 50257, 1)},
	{"softmax-f32-128256", softmax(f32, 512, 128256, 1)},
	{"softmax-f16-1000003", softmax(f16, 64, 1000003, 1)},
	{"softmax-f32-32000", softmax(f32, 1024, 32000, 1)},
	{"softmax-f32-50257", softmax(f32, 768, 50257, 1)},
	{"layernorm-f32-4096", normalize(f32, 8192, 4096, 1)},
	{"layernorm-f16-768", normalize(f16, 81920, 768, 1)},
	{"batchnorm-f32", normalize(f32, 1, 131072, 256)},
	{"depthwise-f32", depthwise(f32, 32, 112, 96, 3, 2)},
	{"gather", gather(65536, 1024)},
	{"conv-3", convolve(f16, 64, 112, 64, 3, 3, 1, nhwc...)},
	{"pool-f16", pool(f16, 64, 112, 64, 3, 2)},
	{"depthwise-f16", depthwise(f16, 64, 56, 144, 3, 1)},
	{"vector-f16-nk", matmul(f16, f16, f16, "mk nk mn", 1, 1, 16384, 8192)},
	{"vector-f32-kn", matmul(f32, f32, f32, "mk kn mn", 1, 1, 8192, 8192)},
	{"narrow-f16-8", matmul(f16, f16, f16, "mk nk mn", 1, 8, 16384, 8192)},
	{"gated-s4", gated(tensor.S4, 1, 32768, 4096)},
	{"vector-s4", decompress(1, 32768, 8192)},
}

var products = []sized{
	{"4096-nk", matmul(f32, f32, f32, "mk nk mn", 1, 4096, 4096, 4096)},
	{"4096x768x3072-nk", matmul(f32, f32, f32, "mk nk mn", 1, 4096, 3072, 768)},
	{"4096x3072x768-nk", matmul(f32, f32, f32, "mk nk mn", 1, 4096, 768, 3072)},
	{"6304x768x2304-nk", matmul(f32, f32, f32, "mk nk mn", 1, 6304, 2304, 768)},
	{"conv-14", convolve(f32, 64, 14, 256, 256, 3, 1, nhwc...)},
	{"attention", attend(f32, 16, 2048, 2048, 64, true)},
	{"decoding", attend(f16, 32, 1, 8192, 128, true)},
}

type sized struct {
	name string
	*problem
}

func benchmark(b *testing.B, problems []sized) {
	e := open(b)
	for _, p := range problems {
		b.Run(p.name, func(b *testing.B) {
			choices := ownChoices(e, p.kernel())
			if !*variants {
				choices = choices[:1]
			}
			kernels, failures := make([]*gpu.Kernel, len(choices)), make([]error, len(choices))
			var builds sync.WaitGroup
			for i, choice := range choices {
				builds.Go(func() { kernels[i], failures[i] = e.CompileAs(p.kernel(), choice) })
			}
			contents := p.contents()
			s, want := stage(b, e, contents, 0), p.onCPU(b, contents, cpu.Options{})
			builds.Wait()
			testenv.Check(b, failures...)
			for _, k := range kernels {
				p.compare(b, s.results(b, p.problem, k), want)
				b.Run(strings.TrimPrefix(k.Name(), "ocl:"), func(b *testing.B) { p.time(b, s, k) })
			}
		})
	}
}

func (p *problem) time(b *testing.B, s staged, k *gpu.Kernel) {
	scratch := s.alloc(b, k.Scratch())
	testenv.Check(b, s.stream.Launch(k, s.regions, scratch), s.stream.Wait(b.Context()))
	b.ResetTimer()
	for range b.N { // not b.Loop, which would leave the last wait out
		testenv.Check(b, s.stream.Launch(k, s.regions, scratch))
	}
	testenv.Check(b, s.stream.Wait(b.Context()))
	b.StopTimer()
	perNanosecond, bytes := float64(b.N)/float64(b.Elapsed()), 0
	for _, d := range p.buffers {
		bytes += d.Size()
	}
	b.ReportMetric(float64(bytes)*perNanosecond, "GB/s")
	if len(p.Folds) == 1 && p.Folds[0].Value.Op() == expr.OpMul {
		b.ReportMetric(2e-3*float64(p.Volume(p.Kept())*p.Volume(p.Folded()))*perNanosecond, "TFLOP/s")
	}
}
