package exec

import (
	"encoding/binary"
	"errors"
	"slices"
	"time"

	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/compiler/ir"
	"github.com/godnn/godnn/internal/engine/primitive"
	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/internal/kernel/expr"
	"github.com/godnn/godnn/internal/kernel/funcs"
	"github.com/godnn/godnn/internal/lower"
	"github.com/godnn/godnn/tensor"
)

// job is kernels that any number of like steps share, in one plan or several. Once built, it never changes.
type job struct {
	built *primitive.Primitive
	err   error
	// operands has, for each buffer of the kernels, its number among a step's inputs and then outputs.
	operands []int
}

// jobs has each job under a key for its work and its layouts.
type jobs map[string]*job

// share gives a step the job of an earlier one that does the same to the same layouts, or else a new one to start.
func (pl *planner) share(s *step, work string) (isNew bool) {
	key := pl.key[:0]
	key = append(key, work...)
	for i := range len(s.in) + len(s.out) {
		p := s.operand(i)
		key = append(key, byte(p.dtype), byte(len(p.dims)))
		key = binary.AppendVarint(key, int64(p.offset-p.base()))
		for axis, n := range p.dims {
			key = binary.AppendVarint(binary.AppendVarint(key, int64(n)), int64(p.strides[axis]))
		}
		if !p.blocked.IsZero() {
			key = append(key, pl.tags[p.blocked]...)
		}
	}
	if pl.key, s.job = key, pl.jobs[string(key)]; s.job != nil {
		return false
	}
	s.job = pl.earlierJobs[string(key)]
	if isNew = s.job == nil; isNew {
		s.job = &job{operands: ints.Range(0, len(s.in)+len(s.out))}
	}
	pl.jobs[string(key)] = s.job
	return isNew
}

// start has the new job of a step built, while planning goes on.
func (pl *planner) start(s *step, build func() (*primitive.Primitive, error)) {
	pl.builders.add(func() { s.job.built, s.job.err = build() })
}

// finishJobs waits for all kernels. What the engine declines is left to the host.
func (pl *planner) finishJobs() error {
	pl.builders.finish()
	for _, s := range pl.steps {
		switch {
		case s.job == nil:
		case errors.Is(s.job.err, errs.ErrUnsupported):
			s.job, s.declined = nil, s.job.err
		case s.job.err != nil:
			return nodeError(s.node, s.job.err)
		case s.job.built.Scratch == 0:
		case pl.engine.Info().Holds(s.job.built.Scratch):
			s.scratch = []*buffer{{size: s.job.built.Scratch}}
		default:
			for _, size := range s.job.built.Pieces {
				s.scratch = append(s.scratch, &buffer{size: size})
			}
		}
	}
	pl.steps = slices.DeleteFunc(pl.steps, func(s *step) bool { return s.job != nil && len(s.job.built.Kernels) == 0 })
	return nil
}

// loopBuilder returns what builds a map, whose inputs have the dims of its output. An input without a buffer is its
// own position.
func (pl *planner) loopBuilder(program expr.Value, in []place, out place) func() (*primitive.Primitive, error) {
	return func() (*primitive.Primitive, error) {
		if !funcs.Computable(out.dtype) || out.dtype.Bits() < 8 {
			return nil, errs.Unsupported("kernels cannot store %v", out.dtype)
		}
		loop := &kernel.Loop{Stores: []kernel.Store{{View: len(in), Value: funcs.Storable(program, out.dtype)}}}
		for _, n := range out.dims {
			loop.Axes = append(loop.Axes, kernel.Axis{Size: n})
		}
		number := 0
		for _, p := range append(slices.Clip(in), out) {
			view := kernel.View{Buffer: kernel.Counter, Type: p.dtype, Offset: p.offset - p.base(), Strides: p.strides}
			if p.buffer != nil {
				view.Buffer, number = number, number+1
			}
			loop.Views = append(loop.Views, view)
		}
		var plan lower.Lowered
		if simplified := loop.Simplify(); simplified != nil {
			plan.Kernels = []kernel.Kernel{simplified}
		}
		return primitive.Compile(pl.engine, plan)
	}
}

func (pl *planner) buildPrimitive(s *step) (*primitive.Primitive, error) {
	p := s.node.Op.(ir.Primitive)
	descs := make([]tensor.Desc, len(s.in)+len(s.out))
	for i := range descs {
		descs[i] = s.operand(i).desc()
	}
	o, err := p.Bind(slices.Concat(descs[:len(p.Args)], descs[len(s.in):]), pl.symbols)
	if err != nil {
		return nil, err
	}
	start := time.Now()
	built, err := primitive.New(pl.meter, o, lower.Epilogue{Program: p.Epilogue.Program, Operands: descs[len(p.Args):len(s.in)]})
	if err != nil {
		pl.options.Log.Failed(o, err)
		return nil, err
	}
	if log := pl.options.Log; log != nil {
		log.Created(built.Described(o), false, time.Since(start))
	}
	operands := make([]int, len(built.Operands))
	for i, operand := range built.Operands {
		if operands[i] = slices.Index(p.Args, operand.Arg); operand.Output {
			operands[i] = len(s.in) + slices.Index(p.Results, operand.Arg)
		} else if operands[i] < 0 {
			return nil, errs.Invalid("%s: %v is missing", o.Kind(), operand.Arg)
		}
	}
	s.job.operands = slices.Concat(operands, ints.Range(len(p.Args), len(s.in)))
	return built, nil
}
