package main

import (
	"context"
	"errors"
	"io"
	"math"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/pflag"

	"github.com/godnn/godnn"
	"github.com/godnn/godnn/graph"
	"github.com/godnn/godnn/internal/runner"
	"github.com/godnn/godnn/internal/zoo"
	"github.com/godnn/godnn/op"
)

var modelHelp = "MODEL is an ONNX file, or a built-in network with seeded weights: " + strings.Join(zoo.Names(), ", ") + "."

// modelFlags are the flags of the commands that compile a model.
type modelFlags struct {
	engine   string
	threads  int
	fpmath   op.FPMath
	noFusion bool
	memory   byteSize
	inputs   runner.InputOptions
}

// byteSize is a flag with a value such as "512MB" or "2GiB".
type byteSize int

func (b *byteSize) Type() string   { return "size" }
func (b *byteSize) String() string { return strconv.Itoa(int(*b)) }

func (b *byteSize) Set(text string) error {
	bytes, err := humanize.ParseBytes(text)
	*b = byteSize(min(bytes, math.MaxInt))
	return err
}

func (f *modelFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.engine, "engine", "auto", "auto, cpu, gpu[:N] or ocl[:N]")
	flags.IntVar(&f.threads, "threads", 0, "threads of the CPU engine (default all)")
	flags.TextVar(&f.fpmath, "fpmath", op.Strict, "the least precision for f32: strict, tf32, bf16 or f16")
	flags.BoolVar(&f.noFusion, "no-fusion", false, "run each operator as the model has it")
	flags.Var(&f.memory, "memory-limit", "refuse a model whose weights and one run need more, such as 2GiB")
	flags.StringArrayVar(&f.inputs.Files, "input", nil, "`NAME=FILE`, a .npy, .pb, PNG or JPEG file (default random values)")
	flags.StringArrayVar(&f.inputs.Shapes, "shape", nil, "`NAME=1x128`, the dims of an input")
	flags.IntVar(&f.inputs.Batch, "batch", 0, "the first dim of the inputs, where it is dynamic (default 1)")
	flags.Uint64Var(&f.inputs.Seed, "seed", 1, "seed of the random inputs")
	flags.Float64Var(&f.inputs.Image.Scale, "scale", 1, "multiplies an image's samples, which run from 0 to 255")
	flags.Float64SliceVar(&f.inputs.Image.Mean, "mean", nil, "taken from the scaled samples: one value, or one per channel")
	flags.Float64SliceVar(&f.inputs.Image.Std, "std", nil, "divides the centred samples: one value, or one per channel")
	flags.BoolVar(&f.inputs.Image.BGR, "bgr", false, "put an image's blue channel first")
}

func (f *modelFlags) validate(flags *pflag.FlagSet) error {
	if f.threads < 0 || flags.Changed("batch") && f.inputs.Batch < 1 {
		return usageErrorf("--threads and --batch must be positive")
	}
	for _, shape := range f.inputs.Shapes {
		if _, err := runner.ParseShape(shape[strings.LastIndex(shape, "=")+1:]); err != nil {
			return usageErrorf("--shape: %w", err)
		}
	}
	return nil
}

func (f *modelFlags) openEngine(options ...godnn.Option) (*godnn.Engine, error) {
	return godnn.Open(f.engine, append(options, godnn.WithThreads(f.threads))...)
}

func (f *modelFlags) compile(ctx context.Context, model *runner.Model, engine *godnn.Engine) (*runner.Session, error) {
	options := []graph.Option{graph.WithFPMath(f.fpmath)}
	if f.noFusion {
		options = append(options, graph.WithoutFusion())
	}
	program, err := model.Compile(ctx, engine, int(f.memory), options...)
	if err != nil {
		return nil, err
	}
	return runner.NewSession(engine, program)
}

// closeInto closes a resource, and adds any failure to an error.
func closeInto(err *error, resource io.Closer) { *err = errors.Join(*err, resource.Close()) }
