package verbose_test

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/godnn/godnn"
	"github.com/godnn/godnn/internal/cli/bench"
	"github.com/godnn/godnn/internal/cli/bench/problem"
	"github.com/godnn/godnn/internal/engine/verbose"
	"github.com/godnn/godnn/internal/testing/conformance"
	"github.com/godnn/godnn/internal/testing/testenv"
	"github.com/godnn/godnn/onnx"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

func sample(t *testing.T) verbose.Primitive {
	t.Helper()
	conv := op.Conv{
		Src: tensor.Any(tensor.U8, 2, 8, 7), Weights: tensor.Dense(tensor.S8, 8, 8, 3),
		Dst: tensor.Strided(tensor.F32, []int{2, 8, 7}, []int{64, 8, 1}), Pad: []int{1}, Algorithm: op.ConvDirect,
		Post: op.Post{op.ReLU(), op.Accumulate(1)}, Quant: op.Quant{op.Weights.Scales(): tensor.Dense(tensor.F32, 8, 1, 1)},
	}
	asked, err := op.Resolve(conv)
	if err != nil {
		t.Fatal(err)
	}
	chosen := asked.(op.Conv)
	chosen.Src = tensor.Tagged(tensor.U8, "aBc16b", 2, 8, 7)
	return verbose.Primitive{Asked: asked, Op: chosen, Impl: "avx2:contraction", Declined: []string{"winograd: 1D, not 2D"}}
}

func TestLines(t *testing.T) {
	const (
		prefix  = "onednn_verbose,v1,primitive,"
		problem = "mb2_ic8oc8_iw7ow7kw3sw1dw0pw1"
		profile = ",cpu,convolution,avx2:contraction,forward_inference," +
			"src:u8:ap:blocked:aBc16b::f0 wei:s8::blocked:abc::f0 dst:f32::blocked:abc:64x8x1:f0," +
			"attr-scales:wei:1:f32 attr-post-ops:eltwise_relu+sum,alg:convolution_direct," + problem + ",1.5\n"
	)
	for setting, want := range map[string]string{
		"none":                      "",
		"1":                         prefix + "exec" + profile + prefix + "create:check,convolution,no\n",
		"profile":                   prefix + "create:cache_miss" + profile + prefix + "exec" + profile,
		"all,filter=matmul|pooling": "",
		"dispatch,filter=conv":      prefix + "create:dispatch,convolution,cpu," + problem + ",winograd: 1D; not 2D\n",
	} {
		var out bytes.Buffer
		log, err := verbose.New("cpu", setting, &out, nil)
		if err != nil {
			t.Fatal(err)
		}
		p := sample(t)
		if log.Created(p, false, 1500*time.Microsecond); log.Times(p.Op) {
			log.Executed(p, 1500*time.Microsecond)
		}
		if log.Failed(p.Op, errors.New("no")); out.String() != want {
			t.Errorf("%s:\n got %s\nwant %s", setting, &out, want)
		}
	}
}

func TestBadSettingsAreRefused(t *testing.T) {
	for _, setting := range []string{"loud", "all,filter=("} {
		if _, err := godnn.Open("cpu", godnn.WithVerbose(setting)); !errors.Is(err, godnn.ErrInvalid) {
			t.Errorf("%s: %v", setting, err)
		}
	}
}

func TestEngineLogsThroughSlog(t *testing.T) {
	var out bytes.Buffer
	logger := slog.New(slog.NewTextHandler(&out, &slog.HandlerOptions{Level: slog.LevelDebug}))
	engine, err := godnn.Open("cpu", godnn.WithLogger(logger), godnn.WithVerbose("all"))
	if err != nil {
		t.Fatal(err)
	}
	defer engine.Close()
	problems, _ := problem.Parse("--softmax 2x3 2x3")
	for range (bench.Runner{Engine: engine, Check: true}).Run(t.Context(), problems) {
		_, _ = engine.Compile(op.MatMul{})
		_, _ = engine.Compile((*op.MatMul)(nil))
	}
	for _, want := range []string{
		`"godnn create:cache_miss" engine=cpu kind=softmax`, "create:cache_hit", `"godnn exec"`, "problem=2x3",
		"src is missing", "godnn bench --engine=cpu --softmax",
	} {
		if !strings.Contains(out.String(), want) {
			t.Errorf("no %s in\n%s", want, &out)
		}
	}
}

func TestModelsAreLogged(t *testing.T) {
	var out bytes.Buffer
	logger := slog.New(slog.NewTextHandler(&out, &slog.HandlerOptions{Level: slog.LevelDebug}))
	engine, err := godnn.Open("cpu", godnn.WithLogger(logger), godnn.WithVerbose("profile,bench"))
	if err != nil {
		t.Fatal(err)
	}
	defer engine.Close()
	model, err := onnx.Open(testenv.Data(t, "models", "mnist", "model.onnx"), onnx.WithEngine(engine))
	if err != nil {
		t.Fatal(err)
	}
	defer model.Close()
	image, _ := tensor.New(tensor.F32, 1, 1, 28, 28)
	if _, err := model.Run(t.Context(), onnx.Tensors{model.Inputs()[0].Name: image}); err != nil {
		t.Fatal(err)
	}
	if n := strings.Count(out.String(), `"godnn exec" engine=cpu kind=convolution`); n != 2 {
		t.Errorf("%d runs of a convolution in\n%s", n, &out)
	}
}

// outline is what a pasted line must keep: each operand's name, type and dims.
func outline(o op.Op) string {
	var text strings.Builder
	for _, operand := range op.Operands(o) {
		fmt.Fprintln(&text, operand.Arg, operand.Desc.DType(), operand.Desc.Len())
	}
	return text.String()
}

func TestBenchArgsRepeatTheOperation(t *testing.T) {
	for _, driver := range problem.Drivers() {
		problems, err := problem.Parse("--"+driver, "--batch="+filepath.Join(testenv.Data(t, "benchdnn", driver), "test_"+driver+"_ci"))
		if err != nil {
			t.Fatal(err)
		}
		runs := func(p problem.Problem) bool { _, err := bench.Translate(p); return err == nil }
		for _, p := range problem.Sample(problems, 60, 1, runs) {
			c, _ := bench.Translate(p)
			args := verbose.BenchArgs(c.Op)
			pasted, err := problem.Parse(args)
			if err != nil {
				t.Fatalf("%s: %v", args, err)
			}
			again, err := bench.Translate(pasted[0])
			if err != nil || outline(again.Op) != outline(c.Op) || verbose.BenchArgs(again.Op) != args {
				t.Errorf("%s\nprints as %s, which differs (%v)", p, args, err)
			}
		}
	}
}

func TestEveryOperationHasALine(t *testing.T) {
	var out bytes.Buffer
	log := testenv.Must(verbose.New("cpu", "profile", &out, nil))
	for _, c := range conformance.Cases() {
		o, err := op.Resolve(c.Op)
		if err != nil {
			continue
		}
		out.Reset()
		log.Executed(verbose.Primitive{Asked: c.Op, Op: o}, time.Millisecond)
		if fields := strings.Count(out.String(), ",") + 1; fields != 13 {
			t.Errorf("%s: %d fields in %s", c.Name, fields, &out)
		}
		// A function or a type may be one that benchdnn lacks, but an option may not.
		if _, err := problem.Parse(verbose.BenchArgs(o)); err != nil && strings.Contains(err.Error(), "unknown option") {
			t.Errorf("%s: %v", c.Name, err)
		}
	}
}
