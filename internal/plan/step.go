package plan

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/godnn/godnn/internal/backend"
	"github.com/godnn/godnn/internal/cpu"
	"github.com/godnn/godnn/internal/errs"
	"github.com/godnn/godnn/internal/expr"
	"github.com/godnn/godnn/internal/funcs"
	"github.com/godnn/godnn/internal/hostmem"
	"github.com/godnn/godnn/internal/interpret"
	"github.com/godnn/godnn/internal/ints"
	"github.com/godnn/godnn/internal/ir"
	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/internal/lower"
	"github.com/godnn/godnn/internal/primitive"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

// step is one piece of a run: an upload, the kernels of a job, or else a call on the host.
type step struct {
	node    *ir.Node
	isCopy  bool // it copies its input for the node, rather than computing the node
	hoisted bool
	in, out []place

	upload  backend.HostBuffer
	job     *job
	scratch *buffer
	// declined tells why the engine did not take the job.
	declined error
}

// job is kernels that any number of like steps share.
type job struct {
	build func() (*primitive.Primitive, error)
	built *primitive.Primitive
	err   error
	// operands has, for each buffer of the kernels, its number among a step's inputs and then outputs.
	operands []int
}

func (s *step) stage() ir.Stage {
	if s.hoisted {
		return ir.PerPlan
	}
	return ir.PerRun
}

func (s *step) operand(i int) place {
	if i < len(s.in) {
		return s.in[i]
	}
	return s.out[i-len(s.in)]
}

func (s *step) buffers() []*buffer {
	buffers := make([]*buffer, 0, len(s.in)+len(s.out)+1)
	for i := range len(s.in) + len(s.out) {
		buffers = append(buffers, s.operand(i).buffer)
	}
	if s.scratch != nil {
		buffers = append(buffers, s.scratch)
	}
	return buffers
}

// compute does the step's work on host tensors.
func (s *step) compute(ctx context.Context, symbols map[string]int, in, out []*tensor.Tensor) error {
	if s.isCopy {
		copy(out[0].Bytes(), in[0].Bytes())
		return nil
	}
	return interpret.Node(ctx, s.node, symbols, in, out)
}

func (pl *planner) addStep(n *ir.Node, in, out []place) *step {
	s := &step{node: n, in: in, out: out, hoisted: out[0].buffer.hoisted}
	pl.steps = append(pl.steps, s)
	return s
}

// share gives a step the job of an earlier one that does the same to the same layouts, or else a new one to fill in.
func (pl *planner) share(s *step, work string) (isNew bool) {
	key := []byte(work)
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
	if s.job = pl.jobs[string(key)]; s.job != nil {
		return false
	}
	s.job = &job{operands: ir.Axes(len(s.in) + len(s.out))}
	pl.jobs[string(key)] = s.job
	return true
}

// buildJobs builds all kernels at once. What the engine declines is left to the host.
func (pl *planner) buildJobs() error {
	queue := make(chan func() error, len(pl.steps))
	for _, s := range pl.steps {
		if j := s.job; j != nil && j.build != nil {
			build := j.build
			j.build = nil
			queue <- func() error {
				if j.built, j.err = build(); j.err == nil || errors.Is(j.err, errs.ErrUnsupported) {
					return nil
				}
				return nodeError(s.node, j.err)
			}
		}
	}
	close(queue)
	// On the CPU a build takes about as long as it takes to wake a goroutine and grow its stack, so each takes many.
	work := func() error {
		for build := range queue {
			if err := build(); err != nil {
				return err
			}
		}
		return nil
	}
	var helpers errgroup.Group
	for range min(cpu.Threads(pl.engine), len(queue)) - 1 {
		helpers.Go(work)
	}
	if err := cmp.Or(work(), helpers.Wait()); err != nil {
		return err
	}
	for _, s := range pl.steps {
		switch {
		case s.job == nil:
		case s.job.built == nil:
			s.job, s.declined = nil, s.job.err
		case s.job.built.Scratch > 0:
			s.scratch = &buffer{size: s.job.built.Scratch}
		}
	}
	pl.steps = slices.DeleteFunc(pl.steps, func(s *step) bool { return s.job != nil && len(s.job.built.Kernels) == 0 })
	return nil
}

// copy adds a step that copies a value, unless it is where it should be.
func (pl *planner) copy(n *ir.Node, dst, src place) {
	if dst.same(src) || ints.Product(dst.dims) == 0 {
		return
	}
	s := pl.addStep(n, []place{src}, []place{dst})
	if s.isCopy = true; dst.blocked.IsZero() && src.blocked.IsZero() {
		// Moving the bits as integers needs no arithmetic that an engine may lack.
		if dst.dtype.Bits() == 64 {
			dst.dtype, src.dtype = tensor.S64, tensor.S64
		} else if dst.dtype.Bits() == 8 {
			dst.dtype, src.dtype = tensor.U8, tensor.U8
		}
		if pl.share(s, "copy") {
			s.job.build = pl.loopBuilder(expr.Input(0, expr.TypeOf(src.dtype)), []place{src}, dst)
		}
		return
	}
	if !src.isDescribable() {
		pl.steps = pl.steps[:len(pl.steps)-1]
		s.in[0] = pl.copyAs(n, src, nil)
		pl.steps = append(pl.steps, s)
	}
	if pl.share(s, "pack"+dst.blocked.String()+src.blocked.String()) {
		s.job.build = func() (*primitive.Primitive, error) {
			return primitive.New(pl.engine, op.Reorder{Src: s.in[0].desc(), Dst: dst.desc()}, lower.Epilogue{})
		}
	}
}

// copyAs returns a dense copy of a value.
func (pl *planner) copyAs(n *ir.Node, src place, order []int) place {
	dst := pl.allocate(src.dtype, src.dims, order, src.buffer.hoisted && !pl.runsOnce)
	pl.copy(n, dst, src)
	return dst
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
		var plan lower.Plan
		if simplified := loop.Simplify(); simplified != nil {
			plan.Kernels = []kernel.Kernel{simplified}
		}
		return primitive.Compile(pl.engine, plan)
	}
}

func (pl *planner) addIota(n *ir.Node) {
	s := pl.addStep(n, nil, pl.allocateResults(n, nil))
	if pl.share(s, "iota") {
		counter := densePlace(nil, tensor.S64, s.out[0].dims, nil)
		s.job.build = pl.loopBuilder(expr.Input(0, expr.Long), []place{counter}, s.out[0])
	}
}

func (pl *planner) addMap(n *ir.Node, m ir.Map) error {
	in, dims := pl.inputsOf(n), pl.dims[n.Out[0]]
	s := pl.addStep(n, in, pl.allocateResults(n, pl.orderOf(n, in)))
	if !pl.share(s, pl.work[n]) {
		return nil
	}
	expanded := make([]place, len(in))
	for i, p := range in {
		var ok bool
		if expanded[i], ok = p.expand(dims); !ok {
			return errs.Invalid("%s: %v does not broadcast to %v", m.Name, p.dims, dims)
		}
	}
	s.job.build = pl.loopBuilder(m.Program, expanded, s.out[0])
	return nil
}

func (pl *planner) addPrimitive(n *ir.Node, p ir.Primitive) error {
	in := pl.inputsOf(n)
	for i, source := range in {
		if err := pl.checkBroadcast(p, source); err != nil {
			return err
		}
		if !source.isDescribable() {
			in[i] = pl.copyAs(n, source, nil)
		} else if i == 0 && needsChannelsLast(n, source) {
			in[i] = pl.copyAs(n, source, channelsLast(len(source.dims)))
			pl.places[n.In[0]] = in[i] // the value's other users are likely to prefer it too
		}
	}
	s := pl.addStep(n, in, pl.allocateResults(n, pl.orderOf(n, in)))
	if pl.share(s, pl.work[n]) {
		s.job.build = func() (*primitive.Primitive, error) { return pl.buildPrimitive(s, p) }
	}
	return nil
}

// checkBroadcast refuses an operand that memory could not hold if it were stored, as a kernel would spend hours on it
// and cannot be interrupted. The mask of a long attention is the one such operand that real models have.
func (pl *planner) checkBroadcast(p ir.Primitive, operand place) error {
	bytes := operand.dtype.Bytes(ints.Product(operand.dims))
	if _, isAttention := p.Op.(op.Attention); isAttention || bytes <= operand.buffer.size || !slices.Contains(operand.strides, 0) {
		return nil
	}
	return cmp.Or(pl.checkBudget(bytes), hostmem.Check(bytes))
}

func (pl *planner) buildPrimitive(s *step, p ir.Primitive) (*primitive.Primitive, error) {
	descs := make([]tensor.Desc, len(s.in)+len(s.out))
	for i := range descs {
		descs[i] = s.operand(i).desc()
	}
	o, err := p.Bind(slices.Concat(descs[:len(p.Args)], descs[len(s.in):]), pl.symbols)
	if err != nil {
		return nil, err
	}
	start := time.Now()
	built, err := primitive.New(pl.engine, o, lower.Epilogue{Program: p.Epilogue.Program, Operands: descs[len(p.Args):len(s.in)]})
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
	s.job.operands = slices.Concat(operands, ir.Axes(len(s.in))[len(p.Args):])
	return built, nil
}
