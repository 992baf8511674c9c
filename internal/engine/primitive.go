package engine

import (
	"cmp"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/engine/primitive"
	"github.com/godnn/godnn/internal/lower"
	"github.com/godnn/godnn/internal/lower/opfield"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

// Primitive is an operation compiled for an engine. It is safe for concurrent use, and needs no closing.
type Primitive struct {
	engine   *Engine
	asked    op.Op // with its layouts still open
	op       op.Op
	operands []op.Operand
	// compiled is for the dims of the latest run, if some are dynamic.
	compiled atomic.Pointer[primitive.Primitive]
}

// Args is a godnn.Args, which cannot be converted as a handle is.
type Args interface {
	// Get returns the memory of an operand, or nil.
	Get(op.Arg) *Memory
	// Surplus returns a name that has memory, but is neither the scratchpad nor among the operands, which all have some.
	Surplus(operands []op.Operand) (op.Arg, bool)
}

// Compile implements godnn.Engine.Compile.
func (e *Engine) Compile(o op.Op) (*Primitive, error) {
	if err := e.Usable(); err != nil {
		return nil, err
	}
	resolved, err := op.Resolve(o)
	if err != nil {
		e.log.Failed(o, err)
		return nil, err
	}
	p := &Primitive{engine: e, asked: resolved, op: resolved, operands: op.Operands(resolved)}
	if slices.ContainsFunc(p.operands, func(operand op.Operand) bool { return operand.Desc.IsDynamic() }) {
		p.op = p.withLayoutsOfSample()
	} else {
		compiled, err := e.compile(resolved)
		if err != nil {
			return nil, err
		}
		p.op = compiled.Op
		p.compiled.Store(compiled)
	}
	p.operands = op.Operands(p.op)
	return p, nil
}

func (e *Engine) compile(o op.Op) (*primitive.Primitive, error) {
	start := time.Now()
	compiled, hit, err := e.primitives.Get(o)
	if err != nil {
		e.log.Failed(o, err)
	} else if e.log != nil {
		e.log.Created(compiled.Described(o), hit, time.Since(start))
	}
	return compiled, err
}

// withLayoutsOfSample chooses the open layouts of an operation with dynamic dims, by planning it for a typical size.
// Where a static dim rules that size out, they are row-major.
func (p *Primitive) withLayoutsOfSample() op.Op {
	sample, _ := lower.Lower(p.engine.backend, withDims(p.op, typical, typical), lower.Epilogue{})
	return op.Rebind(p.op, func(operand op.Operand) tensor.Desc {
		open, chosen := operand.Desc, opfield.DescAmong(sample.Operands, operand.Arg)
		switch {
		case !open.IsAny():
			return open
		case chosen.IsZero():
			return tensor.Dense(open.DType(), open.Dims()...)
		case open.IsDynamic():
			return chosen.WithDims(open.Dims()...)
		}
		return chosen
	})
}

// typical gives each dynamic dim of an operand a typical size.
func typical(operand op.Operand) tensor.Desc {
	const typicalSize = 64
	dims := operand.Desc.Dims()
	for i, n := range dims {
		if n < 0 {
			dims[i] = typicalSize
		}
	}
	return operand.Desc.WithDims(dims...)
}

// withDims replaces the descriptors that have dynamic dims: with used for the operands of o, and with unused for
// those of a backward pass's forward operation that it does not read.
func withDims(o op.Op, used, unused func(op.Operand) tensor.Desc) op.Op {
	o = op.Rebind(o, func(operand op.Operand) tensor.Desc {
		if operand.Desc.IsDynamic() {
			return used(operand)
		}
		return operand.Desc
	})
	if backward, ok := o.(op.Backward); ok {
		backward.Forward = withDims(backward.Forward, unused, nil)
		return backward
	}
	return o
}

// Op implements godnn.Primitive.Op.
func (p *Primitive) Op() op.Op {
	copied, _ := op.Resolve(p.op) // it has been resolved before, and so cannot fail
	return copied
}

// Desc implements godnn.Primitive.Desc.
func (p *Primitive) Desc(arg op.Arg) tensor.Desc {
	if compiled := p.compiled.Load(); arg == op.Scratchpad && compiled != nil {
		return tensor.Dense(tensor.U8, p.engine.scratchpadBytes(compiled))
	}
	return opfield.DescAmong(p.operands, arg)
}

// scratchpadBytes returns how much of a caller's scratchpad a primitive uses.
func (e *Engine) scratchpadBytes(compiled *primitive.Primitive) int {
	if !e.backend.Info().Holds(compiled.Scratch) {
		return 0
	}
	return compiled.Scratch
}

// Implementation implements godnn.Primitive.Implementation.
func (p *Primitive) Implementation() string {
	if compiled := p.compiled.Load(); compiled != nil {
		return compiled.Name()
	}
	return "dynamic"
}

// isReorder reports whether the primitive takes memory of other engines.
func (p *Primitive) isReorder() bool {
	_, ok := p.op.(op.Reorder)
	return ok
}

// bind checks the memory of every operand, which is also listed in their order, and returns the primitive for its dims.
func (p *Primitive) bind(args Args, memories []*Memory) (*primitive.Primitive, error) {
	compiled := p.compiled.Load()
	current := compiled != nil
	for i, operand := range p.operands {
		if err := p.check(memories[i], operand.Desc); err != nil {
			return nil, fmt.Errorf("%s: %v: %w", p.op.Kind(), operand.Arg, err)
		}
		current = current && memories[i].desc.Equal(compiled.Operands[i].Desc)
	}
	// Memory must not be overlooked, such as a bias or scales that the operation was compiled without. A backward
	// pass reads what it needs of its forward operation's operands, so it may be given them all.
	if _, backward := p.op.(op.Backward); !backward {
		if arg, ok := args.Surplus(p.operands); ok {
			return nil, errs.Invalid("%s: %v was given, but the operation was compiled without it", p.op.Kind(), arg)
		}
	}
	if current {
		return compiled, nil
	}
	compiled, err := p.engine.compile(withDimsOf(p.op, args))
	if err == nil {
		p.compiled.Store(compiled)
	}
	return compiled, err
}

func (p *Primitive) check(m *Memory, needed tensor.Desc) (err error) {
	if p.isReorder() {
		err = m.Usable()
	} else {
		err = m.UsableBy(p.engine)
	}
	if err == nil && !fits(m.desc, needed) {
		err = errs.Invalid("the memory is %v, but %v is needed", m.desc, needed)
	}
	return err
}

// withDimsOf takes the dynamic dims of an operation from the memory of a run. An operand that a backward pass does
// not read has those of its gradient, or of its own memory if that was given anyway.
func withDimsOf(o op.Op, args Args) op.Op {
	used := func(operand op.Operand) tensor.Desc { return args.Get(operand.Arg).desc }
	return withDims(o, used, func(operand op.Operand) tensor.Desc {
		if m := cmp.Or(args.Get(operand.Arg.Grad()), args.Get(operand.Arg)); m != nil {
			return operand.Desc.WithDims(m.desc.Dims()...)
		}
		if operand.Output {
			return tensor.Any(operand.Desc.DType()) // to be inferred
		}
		return operand.Desc
	})
}

func fits(given, needed tensor.Desc) bool {
	if !needed.IsDynamic() || given.DType() != needed.DType() || given.Rank() != needed.Rank() {
		return given.Equal(needed)
	}
	for axis := range needed.Rank() {
		if n := needed.Dim(axis); n >= 0 && n != given.Dim(axis) {
			return false
		}
	}
	return true
}
