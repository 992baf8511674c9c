package graph

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/godnn/godnn"
	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/base/lists"
	"github.com/godnn/godnn/internal/compiler/exec"
	"github.com/godnn/godnn/internal/engine"
	"github.com/godnn/godnn/tensor"
)

// Plan is a compiled graph for one set of input descriptors: its layouts, kernels and arena. It is safe for concurrent
// use, and needs no closing.
type Plan struct {
	compiled *Compiled
	plan     *exec.Plan
}

// Plan returns the plan for inputs of the given types, dims and layouts, from a cache if it can. It picks the layout of
// a [tensor.Any]. The sizes give values to the symbols that are not a dim of an input.
func (c *Compiled) Plan(inputs []tensor.Desc, sizes map[string]int) (*Plan, error) {
	if c == nil || c.program == nil {
		return nil, errs.Invalid("no compiled graph was given")
	}
	p, err := c.program.Plan(inputs, sizes)
	if err != nil {
		return nil, err
	}
	return &Plan{c, p}, nil
}

// Inputs returns the descriptors that the memory of the inputs must have.
func (p *Plan) Inputs() []tensor.Desc { return slices.Clone(p.plan.Inputs) }

// Outputs returns the descriptors that the memory of the outputs must have. They are row-major.
func (p *Plan) Outputs() []tensor.Desc { return slices.Clone(p.plan.Outputs) }

// ArenaBytes returns the working memory that one run needs.
func (p *Plan) ArenaBytes() int { return p.plan.ArenaBytes() }

// Run computes the outputs. Each memory is the engine's, or a wrapped host tensor, which a device copies. An output may
// overlap an input, at the cost of a copy, unless it is an update of that input in place: see [Graph.Update]. Outputs
// that overlap each other are refused.
//
// When ctx ends, Run queues no further step and returns soon. It never writes to host memory after it returns. A
// device goes on with the steps that are queued, which keep their memory alive and may still write to outputs in the
// engine's memory; later runs of the graph wait for them. With an [Allocator], Run itself waits for them.
func (p *Plan) Run(ctx context.Context, inputs, outputs []*godnn.Memory) error {
	call, leased, err := p.begin(inputs, outputs)
	defer p.release(ctx, leased, nil) //nolint:errcheck // only a stream can fail
	if err != nil {
		return err
	}
	return p.plan.Run(ctx, call)
}

// Enqueue is Run on the caller's stream, without the wait. The outputs are ready after the stream's Wait.
func (p *Plan) Enqueue(ctx context.Context, stream *godnn.Stream, inputs, outputs []*godnn.Memory) error {
	if err := p.usable(); err != nil {
		return err
	}
	s := (*engine.Stream)(stream)
	if err := s.Usable(); err != nil {
		return err
	}
	if s.Engine() != p.compiled.engine {
		return errs.Invalid("the stream does not belong to the graph's engine (%v)", p.compiled.engine)
	}
	call, leased, err := p.begin(inputs, outputs)
	if err == nil {
		call.Stream = s.Backend()
		err = p.plan.Run(ctx, call)
	}
	return errors.Join(err, p.release(ctx, leased, stream))
}

func (p *Plan) usable() error {
	if p == nil || p.plan == nil {
		return errs.Invalid("no plan was given")
	}
	return p.compiled.engine.Usable()
}

// Step describes a step of a plan.
type Step struct {
	Node           string // the label of the node, or of the main one of those that were fused
	Op             string // such as "convolution+add+relu", or "copy" for a change of layout
	Implementation string // the kernels, as [godnn.Primitive.Implementation] names them
	Engine         string // where it runs: the engine's name, or "host" for plain Go and what a device declines
	// Result describes the step's first result.
	Result tensor.Desc
	// Sources tells, for each step that wrote memory that this one reads, how many steps back it is.
	Sources []int
	// Hoisted steps depend on no input, so that only the first of consecutive runs takes them.
	Hoisted bool
	// Start and Duration are set by [Plan.Profile]. On a device they are by its clock.
	Start, Duration time.Duration
}

func publicSteps(internal []exec.Step) []Step {
	return lists.Map(internal, func(s exec.Step) Step { return Step(s) })
}

// Steps lists the steps, in order.
func (p *Plan) Steps() []Step { return publicSteps(p.plan.Steps()) }

// Profile is Run that takes every step, and returns them with their times.
func (p *Plan) Profile(ctx context.Context, inputs, outputs []*godnn.Memory) ([]Step, error) {
	call, leased, err := p.begin(inputs, outputs)
	defer p.release(ctx, leased, nil) //nolint:errcheck // only a stream can fail
	if err != nil {
		return nil, err
	}
	steps, err := p.plan.Profile(ctx, call)
	if err != nil {
		return nil, err
	}
	return publicSteps(steps), nil
}
