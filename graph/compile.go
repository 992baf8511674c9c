package graph

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/godnn/godnn"
	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/base/option"
	"github.com/godnn/godnn/internal/compiler/exec"
	"github.com/godnn/godnn/internal/compiler/ir"
	"github.com/godnn/godnn/internal/compiler/rewrite"
	core "github.com/godnn/godnn/internal/engine"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

// Compiled is a graph that is ready to be planned and run. It is safe for concurrent use.
type Compiled struct {
	engine    *core.Engine
	program   *exec.Program
	allocator Allocator
	isDerived bool
}

// finished returns the graph as it is now.
func (g *Graph) finished() (*ir.Graph, error) {
	if err := g.Err(); err != nil {
		return nil, err
	}
	whole := &ir.Graph{Inputs: slices.Clone(g.inputs), Outputs: slices.Clone(g.outputs)}
	return whole, whole.Validate()
}

// Compile rewrites the graph, computes its constants, and packs its weights on an engine. The result refers to none
// of the graph's tensors, and the graph may be compiled again.
func (g *Graph) Compile(ctx context.Context, engine *godnn.Engine, options ...Option) (*Compiled, error) {
	s := settings{plan: exec.Options{Plans: 256}}
	if err := option.Apply(&s, options); err != nil {
		return nil, err
	}
	whole, err := g.finished()
	if err != nil {
		return nil, err
	}
	if s.plan.MemoryLimit < 0 {
		return nil, errs.Invalid("the memory limit is %d, and cannot be negative", s.plan.MemoryLimit)
	}
	if s.rewrite.FPMath > op.F16 {
		return nil, errs.Invalid("fpmath has the unknown value %d", s.rewrite.FPMath)
	}
	e := (*core.Engine)(engine)
	if err := e.Usable(); err != nil {
		return nil, err
	}
	var foreign []error
	for _, n := range whole.Nodes() {
		if isForeign(n) {
			foreign = append(foreign, errs.Unsupported("node %q: %s has no function to run", n.Name, n.Op.Kind()))
		}
	}
	if foreign != nil {
		return nil, errors.Join(foreign...)
	}
	s.plan.Log, s.rewrite.MaxBuffer = e.Log(), e.Backend().Info().MaxBuffer
	program, err := exec.Compile(ctx, e.Backend(), rewrite.Optimize(whole, s.rewrite), whole.Signature(), s.plan)
	if err != nil {
		return nil, err
	}
	return &Compiled{engine: e, program: program, allocator: s.allocator}, nil
}

// Run plans for host tensors, runs, and returns new host tensors.
func (c *Compiled) Run(ctx context.Context, inputs ...*tensor.Tensor) ([]*tensor.Tensor, error) {
	descs, in := make([]tensor.Desc, len(inputs)), make([]*godnn.Memory, len(inputs))
	for i, t := range inputs {
		if t == nil {
			return nil, errs.Invalid("input %d is nil", i)
		}
		descs[i], in[i] = t.Desc(), godnn.Wrap(t)
	}
	p, err := c.Plan(descs, nil)
	if err != nil {
		return nil, err
	}
	outputs, out := make([]*tensor.Tensor, len(p.plan.Outputs)), make([]*godnn.Memory, len(p.plan.Outputs))
	for i, d := range p.plan.Outputs {
		if outputs[i], err = tensor.New(d.DType(), d.Dims()...); err != nil {
			return nil, fmt.Errorf("output %d: %w", i, err)
		}
		out[i] = godnn.Wrap(outputs[i])
	}
	if err := p.Run(ctx, in, out); err != nil {
		return nil, err
	}
	return outputs, nil
}

// ConstantBytes returns the size of the constants as they lie on the engine.
func (c *Compiled) ConstantBytes() int { return c.program.ConstantBytes() }

// Close waits for the runs in progress, and frees the constants and the arenas. Closing twice does nothing.
func (c *Compiled) Close() error {
	if c == nil || c.program == nil {
		return nil
	}
	return c.program.Close()
}
