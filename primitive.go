package godnn

import (
	"cmp"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/engine/primitive"
	"github.com/godnn/godnn/internal/lower"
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

// Args gives the memory of each operand of a primitive. Only an [op.Backward] may be given more than it reads.
type Args map[op.Arg]*Memory

// Compile checks an operation, chooses the layouts that it leaves open, and builds its kernels.
// Dynamic dims, and the layouts of the operands that have them, are taken from the memory of each run. A backward
// pass needs the dims even of inputs that it does not read, so its run must be given each such input or its gradient.
func (e *Engine) Compile(o op.Op) (*Primitive, error) {
	if err := e.usable(); err != nil {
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
	compiled, hit, err := e.primitives.Get(o, lower.Epilogue{})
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
		open, chosen := operand.Desc, descOf(sample.Operands, operand.Arg)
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

func descOf(operands []op.Operand, arg op.Arg) tensor.Desc {
	for _, operand := range operands {
		if operand.Arg == arg {
			return operand.Desc
		}
	}
	return tensor.Desc{}
}

// Op returns a copy of the operation, with its defaults, its outputs and its layouts filled in.
func (p *Primitive) Op() op.Op {
	copied, _ := op.Resolve(p.op) // it has been resolved before, and so cannot fail
	return copied
}

// Desc returns the descriptor that the memory of an operand must have, or the zero Desc if there is no such operand.
// For [op.Scratchpad] it gives the least size; without that operand, the stream provides the memory. It always
// provides what would exceed the device's limit for one buffer, and the size is then 0.
func (p *Primitive) Desc(arg op.Arg) tensor.Desc {
	if compiled := p.compiled.Load(); arg == op.Scratchpad && compiled != nil {
		return tensor.Dense(tensor.U8, p.engine.scratchpadBytes(compiled))
	}
	return descOf(p.operands, arg)
}

// scratchpadBytes returns how much of a caller's scratchpad a primitive uses.
func (e *Engine) scratchpadBytes(compiled *primitive.Primitive) int {
	if !e.backend.Info().Holds(compiled.Scratch) {
		return 0
	}
	return compiled.Scratch
}

// Implementation names the kernels, for logs and profiles. With dynamic dims, they are those of the latest run.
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

// bind checks the memory of every operand, and returns the primitive for its dims.
func (p *Primitive) bind(args Args) (*primitive.Primitive, error) {
	compiled := p.compiled.Load()
	current := compiled != nil
	for i, operand := range p.operands {
		m := args[operand.Arg]
		var err error
		if p.isReorder() {
			err = m.usable()
		} else {
			err = m.usableBy(p.engine)
		}
		if err == nil && !fits(m.desc, operand.Desc) {
			err = errs.Invalid("the memory is %v, but %v is needed", m.desc, operand.Desc)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %v: %w", p.op.Kind(), operand.Arg, err)
		}
		current = current && m.desc.Equal(compiled.Operands[i].Desc)
	}
	if err := p.checkSurplus(args); err != nil {
		return nil, err
	}
	if current {
		return compiled, nil
	}
	compiled, err := p.engine.compile(withDims(p.op, args.descOfUsed, args.descOfUnused))
	if err == nil {
		p.compiled.Store(compiled)
	}
	return compiled, err
}

func (args Args) descOfUsed(operand op.Operand) tensor.Desc { return args[operand.Arg].desc }

// descOfUnused takes the dims of an operand from its gradient, or from its own memory if that was given anyway.
func (args Args) descOfUnused(operand op.Operand) tensor.Desc {
	if m := cmp.Or(args[operand.Arg.Grad()], args[operand.Arg]); m != nil {
		return operand.Desc.WithDims(m.desc.Dims()...)
	}
	if operand.Output {
		return tensor.Any(operand.Desc.DType()) // to be inferred
	}
	return operand.Desc
}

// checkSurplus refuses memory that would be overlooked, such as a bias or scales that the operation was compiled
// without. A backward pass reads what it needs of its forward operation's operands, so it may be given them all.
func (p *Primitive) checkSurplus(args Args) error {
	if _, backward := p.op.(op.Backward); backward || len(args) == len(p.operands) {
		return nil
	}
	for arg, m := range args {
		if m != nil && arg != op.Scratchpad && descOf(p.operands, arg).IsZero() {
			return errs.Invalid("%s: %v was given, but the operation was compiled without it", p.op.Kind(), arg)
		}
	}
	return nil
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
