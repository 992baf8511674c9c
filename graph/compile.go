package graph

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/godnn/godnn"
	"github.com/godnn/godnn/graph/dim"
	"github.com/godnn/godnn/internal/bridge"
	"github.com/godnn/godnn/internal/errs"
	"github.com/godnn/godnn/internal/interpret"
	"github.com/godnn/godnn/internal/ir"
	"github.com/godnn/godnn/internal/option"
	"github.com/godnn/godnn/internal/plan"
	"github.com/godnn/godnn/internal/rewrite"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

// Option is a setting for [Graph.Compile].
type Option func(*settings)

type settings struct {
	rewrite   rewrite.Options
	plan      plan.Options
	allocator Allocator
}

// WithFPMath allows a lower precision for f32. With op.F16 and op.BF16, weights and activations are also stored in
// that type, apart from those that may not fit it, such as masks. Inputs and outputs keep their types.
func WithFPMath(mode op.FPMath) Option { return func(s *settings) { s.rewrite.FPMath = mode } }

// WithoutFusion runs each node as it was added. Constants are still computed once.
func WithoutFusion() Option { return func(s *settings) { s.rewrite.NoFusion = true } }

// WithPlanCache sets how many plans are kept, at least 1. The default is 256.
func WithPlanCache(capacity int) Option { return func(s *settings) { s.plan.Plans = capacity } }

// WithMemoryLimit refuses, with godnn.ErrOutOfMemory, a graph or a plan whose constants, arena and outputs need more
// bytes than the limit. By default only the engine's memory limits them.
func WithMemoryLimit(bytes int) Option { return func(s *settings) { s.plan.MemoryLimit = bytes } }

// ConstantCache lets graphs share the constants that they compute in the same way from the same *tensor.Tensor, on
// the same engine. Such a tensor must not change between their compilations. The cache keeps none of them alive.
// The zero ConstantCache is ready, and safe for concurrent use.
type ConstantCache struct{ cache plan.ConstantCache }

// WithConstantCache shares constants with the other graphs that are compiled with the cache.
func WithConstantCache(c *ConstantCache) Option {
	return func(s *settings) {
		if c != nil {
			s.plan.Constants = &c.cache
		}
	}
}

// Allocator provides the arena of each run: the memory of all values between the inputs and the outputs. Concurrent
// runs call it concurrently.
type Allocator interface {
	// Alloc returns memory of the graph's engine whose descriptor has at least the given size.
	Alloc(bytes int) (*godnn.Memory, error)
	// Free takes the memory back. It may be used again once the event has happened, as a nil one has.
	Free(m *godnn.Memory, after *godnn.Event)
}

// WithAllocator takes arenas from an allocator. By default a compiled graph keeps one for each concurrent run.
func WithAllocator(a Allocator) Option { return func(s *settings) { s.allocator = a } }

// Compiled is a graph that is ready to be planned and run. It is safe for concurrent use.
type Compiled struct {
	engine    *godnn.Engine
	program   *plan.Program
	allocator Allocator
}

// Port is an input or an output of a graph.
type Port struct {
	Name  string
	Value Value
}

func ports(list []ir.Port) []Port {
	all := make([]Port, len(list))
	for i, p := range list {
		all[i] = Port{p.Name, Value{p.Value}}
	}
	return all
}

// Inputs lists the inputs, in order.
func (g *Graph) Inputs() []Port { return ports(g.inputs) }

// Outputs lists the outputs, in order.
func (g *Graph) Outputs() []Port { return ports(g.outputs) }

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
	s := settings{plan: plan.Options{Plans: 256}}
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
	if err := bridge.EngineUsable(engine); err != nil {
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
	device, _ := bridge.Engine(engine)
	s.plan.Log = bridge.Log(engine)
	program, err := plan.Compile(ctx, device, rewrite.Optimize(whole, s.rewrite), whole.Signature(), s.plan)
	if err != nil {
		return nil, err
	}
	return &Compiled{engine, program, s.allocator}, nil
}

// Reference computes the outputs without rewrites or kernels: a node at a time, in plain Go, with sums in float64.
// It is slow, and serves to check a compiled graph. The sizes are as for [Compiled.Plan].
func (g *Graph) Reference(ctx context.Context, inputs []*tensor.Tensor, sizes map[string]int) ([]*tensor.Tensor, error) {
	whole, err := g.finished()
	if err != nil {
		return nil, err
	}
	return interpret.Graph(ctx, whole, inputs, sizes)
}

// Evaluate computes a constant value as [Graph.Reference] would, for a builder that needs it now. That is
// slow, so it refuses one that takes more than 2^24 elements to compute.
func (g *Graph) Evaluate(ctx context.Context, v Value) (*tensor.Tensor, error) {
	if !v.IsConstant() {
		return nil, errors.Join(g.Err(), errs.Invalid("%v is not a constant", v))
	}
	const limit = 1 << 24
	part, elements := &ir.Graph{Outputs: []ir.Port{{Value: v.value}}}, 0
	for _, n := range part.Nodes() {
		if _, isLeaf := n.Op.(ir.Constant); isLeaf {
			continue
		}
		count, _ := dim.Product(n.Out[0].Dims...).Const()
		if elements += count; elements > limit {
			return nil, errs.Unsupported("%v is needed early, but takes more than %d elements to compute", v, limit)
		}
	}
	out, err := interpret.Graph(ctx, part, nil, nil)
	if err != nil {
		return nil, err
	}
	return out[0], nil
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
