package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/godnn/godnn"
	"github.com/godnn/godnn/internal/runner"
	"github.com/godnn/godnn/tensor"
)

type runFlags struct {
	modelFlags
	out, trace           string
	repeat               int
	check, profile, json bool
	tolerance            float64
}

func newRunCommand() *cobra.Command {
	var f runFlags
	cmd := &cobra.Command{
		Use:   "run MODEL",
		Short: "Run a model, and print a summary of its outputs and its latency",
		Long:  "Run a model, and print a summary of its outputs and its latency.\n\n" + modelHelp,
		Example: "  godnn run resnet50\n" +
			"  godnn run model.onnx --input cat.jpg --mean 123.7,116.3,103.5 --std 58.4,57.1,57.4\n" +
			"  godnn run bert-base --shape input_ids=8x256 --fpmath f16 --profile",
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return f.run(cmd, args[0]) },
	}
	flags := cmd.Flags()
	f.register(flags)
	flags.StringVar(&f.out, "out", "", "write output_0.npy, output_1.npy, ... into this `DIR`")
	flags.IntVar(&f.repeat, "repeat", 5, "time this many runs after a warm-up")
	flags.BoolVar(&f.check, "check", false, "compare with the reference, which is slow, and fail on a mismatch")
	flags.Float64Var(&f.tolerance, "tolerance", 0, "the relative L2 error that --check allows (default by precision)")
	flags.BoolVar(&f.profile, "profile", false, "print the time and the kernel of each step")
	flags.StringVar(&f.trace, "trace", "", "write a Chrome trace, for Perfetto, to this `FILE`")
	flags.BoolVar(&f.json, "json", false, "print one JSON object")
	return cmd
}

func (f *runFlags) run(cmd *cobra.Command, name string, options ...godnn.Option) (err error) {
	if err := f.validate(cmd.Flags()); err != nil {
		return err
	}
	const maxRepeat = 100_000_000
	if f.repeat < 1 || f.repeat > maxRepeat || !(f.tolerance >= 0) {
		return usageErrorf("--repeat must be from 1 to %d, and --tolerance positive", maxRepeat)
	}
	engine, err := f.openEngine(options...)
	if err != nil {
		return err
	}
	defer closeInto(&err, engine)

	start := time.Now()
	model, err := runner.Open(name)
	if err != nil {
		return err
	}
	defer closeInto(&err, model)
	r := &runReport{
		Model: name, SeededWeights: model.IsBuiltIn(), RandomInputs: len(f.inputs.Files) == 0, Engine: engine.String(),
		Device: engine.Device().Name, FPMath: f.fpmath.String(), Runs: f.repeat, Load: milliseconds(time.Since(start)),
	}
	inputs, notes, err := model.MakeInputs(f.inputs)
	if err != nil {
		return err
	}
	for _, note := range notes {
		cmd.PrintErrln("note:", note)
	}
	outputs, err := f.measure(cmd.Context(), r, model, engine, inputs)
	if err != nil {
		return err
	}
	r.summarize(model, inputs, outputs)
	err = errors.Join(f.writeFiles(r, outputs), f.compare(cmd.Context(), r, model, inputs, outputs))
	if f.json {
		return errors.Join(err, json.NewEncoder(cmd.OutOrStdout()).Encode(r))
	}
	return errors.Join(err, r.print(cmd.OutOrStdout(), f.profile))
}

// measure compiles and runs the model, and fills in the times of the report.
func (f *runFlags) measure(ctx context.Context, r *runReport, model *runner.Model, engine *godnn.Engine,
	inputs []*tensor.Tensor,
) (outputs []*tensor.Tensor, err error) {
	start := time.Now()
	session, err := f.compile(ctx, model, engine)
	if err != nil {
		return nil, err
	}
	defer closeInto(&err, session)
	if r.Load += milliseconds(time.Since(start)); !f.check {
		if err := model.Close(); err != nil {
			return nil, err
		}
	}
	if err := session.Draw(ctx, inputs, f.inputs); err != nil {
		return nil, err
	}
	upload, err := session.Upload(ctx, inputs)
	if err != nil {
		return nil, err
	}
	const warmUps = 2 // the first builds kernels, and the second binds their arguments
	var times []time.Duration
	for i := range warmUps + f.repeat {
		elapsed, err := session.Run(ctx)
		if err != nil {
			return nil, err
		}
		if times = append(times, elapsed); i == 0 {
			debug.FreeOSMemory() // what loading left behind, so that no collection falls among the timed runs
		}
	}
	r.First, times = milliseconds(times[0]), times[warmUps:]
	slices.Sort(times)
	r.Min, r.Median = milliseconds(times[0]), milliseconds(times[len(times)/2]+times[(len(times)-1)/2])/2
	if f.profile || f.trace != "" {
		steps, err := session.Profile(ctx)
		if err != nil {
			return nil, err
		}
		r.setSteps(steps)
	}
	outputs, download, err := session.Download(ctx)
	r.Upload, r.Download = milliseconds(upload), milliseconds(download)
	return outputs, err
}

func (f *runFlags) writeFiles(r *runReport, outputs []*tensor.Tensor) error {
	if f.out != "" {
		if err := runner.WriteOutputs(f.out, outputs); err != nil {
			return fmt.Errorf("--out: %w", err)
		}
	}
	if f.trace != "" {
		if err := runner.WriteTrace(f.trace, r.steps); err != nil {
			return fmt.Errorf("--trace: %w", err)
		}
	}
	return nil
}

// compare carries out --check.
func (f *runFlags) compare(ctx context.Context, r *runReport, model *runner.Model, inputs, outputs []*tensor.Tensor) error {
	if !f.check {
		return nil
	}
	want, err := model.Reference(ctx, inputs)
	if err != nil {
		return fmt.Errorf("the reference: %w", err)
	}
	for i, got := range outputs {
		difference := runner.RelativeError(got, want[i])
		allowed := cmp.Or(f.tolerance, model.Tolerance(f.fpmath, got.DType()))
		if r.Outputs[i].Error = &difference; difference > allowed {
			err = errors.Join(err, fmt.Errorf("output %q differs from the reference: the relative error is %.3g, above %g",
				r.Outputs[i].Name, difference, allowed))
		}
	}
	if r.Check = "passed"; err != nil {
		r.Check = "failed"
	}
	return err
}
