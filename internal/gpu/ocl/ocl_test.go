package ocl_test

import (
	"cmp"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/godnn/godnn/internal/gpu"
	"github.com/godnn/godnn/internal/gpu/clgen"
	"github.com/godnn/godnn/internal/gpu/ocl"
	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/internal/testing/cltest"
	"github.com/godnn/godnn/internal/testing/conformance"
	"github.com/godnn/godnn/internal/testing/testenv"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

const f32, f16, bf16, s8, u8, s32 = tensor.F32, tensor.F16, tensor.BF16, tensor.S8, tensor.U8, tensor.S32

var nhwc, nchw = []int{image, outY, outX, filter}, []int{image, filter, outY, outX}

// cases are small, and reach every path. The quick ones run by default.
var cases = []struct {
	name    string
	quick   bool
	impl    string // a pattern for its name
	problem *problem
}{
	{"eltwise", true, "map", eltwise(f16, bf16, 37, 72)},
	{"eltwise odd", false, "map", eltwise(bf16, f32, 37, 71)},
	{"eltwise long", false, "map", eltwise(f16, f16, 1, 1<<22+11)},
	{"quantize", false, "map", eltwise(f32, s8, 5, 36)},
	{"gather", false, "map", gather(33, 12)},
	{"transpose", true, "transpose", transpose(f32, 2, 68, 100)},
	{"transpose odd", false, "transpose", transpose(u8, 3, 9, 301)},
	{"transpose long", false, "transpose", transpose(tensor.S64, 1, 70, 66)},
	{"softmax", true, "reduction$", softmax(f32, 7, 1000, 1)},
	{"softmax short", false, "reduction(:staged)?$", softmax(f16, 301, 5, 1)},
	{"softmax long", false, "reduction$", softmax(f32, 140, 9004, 1)},
	{"softmax odd", true, "reduction:shifted$", softmax(f16, 19, 197, 1)},
	{"softmax odd and held", false, "reduction:shifted$", softmax(bf16, 140, 30001, 1)},
	{"softmax odd and long", false, "reduction:shifted$", softmax(f32, 140, 40003, 1)},
	{"softmax odd and alone", false, "reduction:shifted:split", softmax(bf16, 3, 150001, 1)},
	{"softmax of many short rows", true, "reduction:staged$", softmax(f16, 40001, 7, 1)},
	{"softmax of many odd rows", false, "reduction:staged$", softmax(f32, 17003, 47, 1)},
	{"layer norm of many short rows", false, "reduction:staged$", normalize(bf16, 17001, 42, 1)},
	{"softmax of many longer rows", false, "reduction:staged$", softmax(bf16, 17005, 91, 1)},
	{"softmax of just enough rows to stage", true, "reduction(:staged|:shifted)$", softmax(f16, 259, 42, 1)},
	{"softmax of the longest staged rows", false, "reduction:staged$", softmax(f16, 17005, 127, 1)},
	{"softmax of the shortest even rows to shift", false, "reduction:shifted$", softmax(f32, 17005, 66, 1)},
	{"softmax of many narrow points", false, "reduction:shifted$", softmax(bf16, 600, 16383, 1)},
	{"softmax columns", false, "reduction$", softmax(f32, 3, 50, 36)},
	{"softmax even but not aligned", false, "reduction:shifted$", softmax(f32, 140, 16002, 1)},
	{"layer norm in all local memory", false, "reduction$", normalize(bf16, 140, 40000, 1)},
	{"layer norm", false, "reduction$", normalize(f16, 11, 768, 1)},
	{"batch norm", false, "reduction:split", normalize(f32, 1, 5000, 24)},
	{"sum", true, "reduction:split", sum(f32, 1, 80000, 1)},
	{"sum odd", false, "reduction:shifted$", sum(s8, 37, 143, 1)},
	{"sum columns", false, "reduction$", sum(tensor.F64, 2, 49, 70)},
	{"pool", false, "window$", pool(f16, 2, 23, 16, 3, 2)},
	{"depthwise", true, "window:sliding", depthwise(f32, 2, 9, 12, 3, 1)},
	{"depthwise wide", false, "window:sliding", depthwise(f32, 1, 9, 5, 5, 2)},
	{"depthwise 7x7", false, "window:sliding", depthwise(f16, 2, 16, 12, 7, 1)},
	{"pool small", false, "window$", pool(f32, 2, 3, 8, 3, 2)},
	{"matmul", false, "contraction", matmul(f32, f32, f32, "mk kn mn", 1, 140, 132, 36)},
	{"matmul transposed", false, "contraction", matmul(f16, f16, f16, "km nk nm", 2, 72, 37, 24)},
	{"matmul int8", false, "contraction", matmul(u8, s8, s32, "mk nk mn", 1, 33, 35, 48)},
	{"matmul deep", false, "contraction.*split", matmul(f32, f32, f32, "mk nk mn", 1, 12, 20, 3001)},
	{"matmul s4", false, "contraction", decompress(20, 24, 96)},
	{"vector", false, "narrow", matmul(f32, f32, f32, "mk kn mn", 1, 1, 100, 70)},
	{"narrow", false, "narrow", matmul(f16, f16, f32, "mk nk mn", 1, 7, 64, 72)},
	{"narrow s4", false, "narrow", decompress(6, 40, 128)},
	{"matvec", false, "matvec", matmul(f16, f16, f32, "mk nk mn", 1, 3, 64, 72)},
	{"matvec long rows", false, "matvec", matmul(bf16, bf16, f32, "mk nk mn", 1, 1, 301, 9000)},
	{"matvec many rows", false, "matvec", matmul(f32, f32, f32, "mk nk mn", 1, 1, 9001, 36)},
	{"matvec of two large rows", false, "matvec$", matmul(f32, f32, f32, "mk nk mn", 1, 2, 1001, 4100)},
	{"matvec huge", false, "matvec$", matmul(f32, f32, f32, "mk nk mn", 1, 1, 17001, 2104)},
	{"matvec int8", false, "matvec", matmul(s8, u8, s32, "mk nk mn", 1, 1, 70, 208)},
	{"matvec s4", false, "matvec", decompress(2, 40, 128)},
	{"gated", false, "matvec", gated(f16, 1, 300, 576)},
	{"gated large", false, "matvec$", gated(f16, 1, 2101, 1056)},
	{"gated s4", true, "matvec", gated(tensor.S4, 1, 37, 96)},
	{"gated u4", false, "matvec", gated(tensor.U4, 2, 38, 160)},
	{"gated s8", false, "matvec", gated(s8, 1, 150, 320)},
	{"gated many rows", false, "bundle", gated(f16, 5, 20, 64)},
	{"stages", false, "stages", scattered(8, 100)},
	{"convolve", true, "contraction", convolve(f32, 2, 9, 8, 20, 3, 2, nhwc...)},
	{"convolve planes", false, "contraction", convolve(f32, 2, 10, 3, 17, 5, 1, nchw...)},
	{"convolve few", false, "narrow", convolve(f32, 2, 10, 8, 3, 3, 1, nhwc...)},
	{"weight gradient", false, "contraction", weightGradient(3, 10, 12, 16, 3, 2)},
	{"attention", false, "attention", attend(f32, 2, 70, 133, 24, false)},
	{"attention causal", false, "attention", attend(f16, 1, 130, 100, 136, true)},
	{"attention decoding", false, "attention:decoding", transposedKeys(attend(f32, 2, 3, 77, 7, true))},
	{"attention decoding masked", false, "attention:decoding", transposedKeys(attend(f16, 2, 8, 40, 16, false))},
	{"attention of few", false, "attention:queries", attend(f32, 2, 3, 77, 7, true)},
	{"attention of one", false, "attention:queries$", attend(f16, 1, 1, 700, 80, true)},
	{"attention of few, split", false, "attention:queries:split", attend(f32, 1, 4, 3001, 64, false)},
	{"attention short", true, "attention$", attend(f32, 2, 13, 9, 7, true)},
}

// otherPaths returns the patterns of the cases that a device runs in another way than the rest do.
func otherPaths(t *testing.T) map[string]string {
	paths, sm := map[string]string{}, cltest.Device(t).ComputeCapability
	if sm >= 70 {
		paths["softmax odd and held"], paths["softmax odd and long"] = "reduction:shifted:shared$", "reduction:shifted:shared$"
		paths["softmax odd and alone"] = "reduction:shifted:shared:lagged$"
	}
	if sm > 0 && os.Getenv("GODNN_REPLAY") != "off" {
		paths["attention of one"] = "attention:queries:split$"
		if sm >= 90 {
			paths["matvec of two large rows"], paths["gated large"] = "matvec:wide$", "matvec:wide$"
			paths["matvec huge"] = "matvec:queued$"
		}
	}
	return paths
}

// ownChoices returns the ways in which the first generator of this package that accepts a kernel can run it.
func ownChoices(e *gpu.Engine, k kernel.Kernel) []gpu.Choice {
	offered := e.Choices(k)
	for _, g := range ocl.Generators {
		var own []gpu.Choice
		for _, choice := range offered {
			if choice.Generator == g.Name {
				own = append(own, choice)
			}
		}
		if own != nil {
			return own
		}
	}
	return nil
}

func TestKernelsAgreeWithPlainGo(t *testing.T) {
	e, others := open(t), otherPaths(t)
	for _, c := range cases {
		c.impl = cmp.Or(others[c.name], c.impl)
		t.Run(c.name, func(t *testing.T) {
			if !c.quick {
				testenv.Long(t)
			}
			k, err := e.CompileAs(c.problem.kernel(), ownChoices(e, c.problem.kernel())[0])
			testenv.Check(t, err)
			if !regexp.MustCompile(c.impl).MatchString(k.Name()) {
				t.Errorf("ran %s, want %s", k.Name(), c.impl)
			}
			contents := c.problem.contents()
			c.problem.compare(t, stage(t, e, contents, 0).results(t, c.problem, k), c.problem.expected(t, contents))
		})
	}
}

func TestUnalignedRegions(t *testing.T) {
	testenv.Long(t)
	e := open(t)
	for _, p := range []*problem{
		eltwise(f16, f32, 8, 64), softmax(f32, 8, 64, 1), matmul(f32, f32, f32, "mk kn mn", 1, 32, 32, 32),
		gated(s8, 1, 20, 64),
	} {
		contents, k := p.contents(), must(e.Compile(p.kernel()))
		p.compare(t, stage(t, e, contents, clgen.VectorBytes/4).results(t, p, k), p.expected(t, contents))
	}
}

func TestEveryTile(t *testing.T) {
	testenv.Long(t)
	e := open(t)
	for _, p := range []*problem{
		convolve(f32, 3, 10, 12, 136, 3, 1, nhwc...), matmul(f32, f32, f32, "mk nk mn", 1, 140, 136, 44),
	} {
		contents := p.contents()
		s, want := stage(t, e, contents, 0), p.expected(t, contents)
		for _, choice := range ownChoices(e, p.kernel())[1:] {
			k := must(e.CompileAs(p.kernel(), choice))
			t.Run(k.Name(), func(t *testing.T) { p.compare(t, s.results(t, p, k), want) })
		}
	}
}

func TestAttentionOfValuesThatAreNotFinite(t *testing.T) {
	e := open(t)
	for impl, queries := range map[string]int{"ocl:attention": 70, "ocl:attention:queries": 4} {
		for _, c := range conformance.NonFiniteAttentions(f32, queries, 75, 12) {
			t.Run(c.Name, func(t *testing.T) {
				if a := c.Op.(op.Attention); a.Guard != op.GuardEmpty || a.Causal == op.NotCausal {
					testenv.Long(t)
				}
				if kernels, err := c.Check(t, e); err != nil || !strings.HasSuffix(kernels, impl) {
					t.Errorf("on %s: %v", kernels, err)
				}
			})
		}
	}
}

func TestAttentionOnACache(t *testing.T) {
	e := open(t)
	for _, c := range conformance.CachedAttentions(tensor.F32) {
		t.Run(c.Name, func(t *testing.T) {
			if !strings.HasSuffix(c.Name, "everything_in_f32") {
				testenv.Long(t)
			}
			a, impl := c.Op.(op.Attention), "ocl:attention"
			switch {
			case a.Queries.DType() != tensor.F32: // f64 is lowered to loops, and f16 may take tensor cores
				impl = ""
			case a.Queries.Dim(-2) == 1 && !strings.Contains(c.Name, "transposed"):
				impl += ":queries"
			case a.Queries.Dim(-2) == 1 || strings.HasSuffix(c.Name, "transposed_window"):
				impl += ":decoding"
			}
			if kernels, err := c.Check(t, e); err != nil || !strings.HasSuffix(kernels, impl) {
				t.Errorf("on %s: %v", kernels, err)
			}
		})
	}
}

// On NVIDIA this also runs the tiers in front of this one.
func TestOperationsConform(t *testing.T) {
	testenv.Long(t)
	conformance.Run(t, open(t), conformance.Sample(conformance.Cases(), max(8 / *effort, 1)))
}

// A runtime on the CPU builds slowly, and gets a sample.
func TestRaggedProducts(t *testing.T) {
	testenv.Long(t)
	conformance.Run(t, open(t), conformance.Sample(conformance.Ragged(), max(4 / *effort, 1)))
}

func TestBadRunsAndEntries(t *testing.T) {
	testenv.Long(t)
	conformance.RunBad(t, open(t), conformance.BadIndices())
}

func TestSourceInBlocks(t *testing.T) {
	testenv.Long(t)
	conformance.Run(t, open(t), slices.DeleteFunc(conformance.Forward(), func(c conformance.Case) bool {
		return !strings.Contains(c.Name, "src_blocks")
	}))
}
