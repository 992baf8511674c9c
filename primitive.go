package godnn

import (
	"slices"

	"github.com/godnn/godnn/internal/engine"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

// Primitive is an operation compiled for an engine. It is safe for concurrent use, and needs no closing.
type Primitive engine.Primitive

func (p *Primitive) impl() *engine.Primitive { return (*engine.Primitive)(p) }

// Args gives the memory of each operand of a primitive. Only an [op.Backward] may be given more than it reads.
type Args map[op.Arg]*Memory

// engineArgs implements [engine.Args].
type engineArgs Args

func (args engineArgs) Get(arg op.Arg) *engine.Memory { return args[arg].impl() }

func (args engineArgs) Surplus(operands []op.Operand) (op.Arg, bool) {
	if len(args) == len(operands) {
		return 0, false
	}
	for arg, m := range args {
		if m != nil && arg != op.Scratchpad && !slices.ContainsFunc(operands, func(o op.Operand) bool { return o.Arg == arg }) {
			return arg, true
		}
	}
	return 0, false
}

// Compile checks an operation, chooses the layouts that it leaves open, and builds its kernels.
// Dynamic dims, and the layouts of the operands that have them, are taken from the memory of each run. A backward
// pass needs the dims even of inputs that it does not read, so its run must be given each such input or its gradient.
func (e *Engine) Compile(o op.Op) (*Primitive, error) {
	p, err := e.impl().Compile(o)
	return (*Primitive)(p), err
}

// Op returns a copy of the operation, with its defaults, its outputs and its layouts filled in.
func (p *Primitive) Op() op.Op { return p.impl().Op() }

// Desc returns the descriptor that the memory of an operand must have, or the zero Desc if there is no such operand.
// For [op.Scratchpad] it gives the least size; without that operand, the stream provides the memory. It always
// provides what would exceed the device's limit for one buffer, and the size is then 0.
func (p *Primitive) Desc(arg op.Arg) tensor.Desc { return p.impl().Desc(arg) }

// Implementation names the kernels, for logs and profiles. With dynamic dims, they are those of the latest run.
func (p *Primitive) Implementation() string { return p.impl().Implementation() }
