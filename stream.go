package godnn

import (
	"context"
	"errors"
	"fmt"
	"runtime"

	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/engine/backend"
	"github.com/godnn/godnn/internal/engine/primitive"
	"github.com/godnn/godnn/op"
)

// Stream runs work on an engine, in order. It has one user at a time.
//
// On the CPU, work has finished when its call returns. On any other engine it has finished at [Stream.Wait].
type Stream struct {
	engine  *Engine
	backend backend.Stream
	queue   backend.Queue // the same, or nil on the CPU

	closed, submitting, profiling bool
	spans                         []span

	// These are kept between runs, so that a run allocates nothing.
	regions []backend.Region
	placed  []backend.Placed
	scratch backend.Workspace
}

// StreamOption is a mode of a stream.
type StreamOption int

// The modes of a stream. They combine.
const (
	// OutOfOrder lets the device overlap the work of different calls of [Stream.Submit].
	OutOfOrder StreamOption = iota + 1
	// Profiling times all work, for [Stream.Profile].
	Profiling
)

// NewStream returns a new stream.
func (e *Engine) NewStream(options ...StreamOption) (*Stream, error) {
	return e.newStream(options, func(modes backend.QueueOptions) (backend.Stream, error) {
		if e.device == nil {
			return e.backend.NewStream()
		}
		return e.device.NewQueue(modes)
	})
}

func (e *Engine) newStream(options []StreamOption, open func(backend.QueueOptions) (backend.Stream, error)) (*Stream, error) {
	if err := e.usable(); err != nil {
		return nil, err
	}
	modes := backend.QueueOptions{Measurable: e.log.TimesAny()}
	for _, option := range options {
		switch option {
		case OutOfOrder:
			modes.OutOfOrder = true
		case Profiling:
			modes.Profiling = true
		default:
			return nil, errs.Invalid("%d is no stream option", option)
		}
	}
	stream, err := open(modes)
	if err != nil {
		return nil, err
	}
	s := &Stream{engine: e, backend: stream, profiling: modes.Profiling}
	s.queue, _ = stream.(backend.Queue)
	return s, nil
}

// Run queues a primitive. It checks all of the memory first, and touches none if any does not fit.
//
// The memory must be of the stream's engine, except that any operand of an [op.Reorder] may be of any engine.
//
// An elementwise operation, a softmax or a normalization can run in place: Dst may be the memory of an input that has
// the same descriptor. So may the gradient of Src in the backward pass of an [op.Eltwise], a softmax or a
// normalization. Any other output or scratchpad that shares bytes with an operand is refused, through whatever
// handles. Views that only interleave, such as the left and right halves of a matrix, share none.
func (s *Stream) Run(p *Primitive, args Args) error {
	if err := s.usable(); err != nil {
		return err
	}
	if p == nil {
		return errs.Invalid("no primitive was given")
	}
	if p.engine != s.engine {
		return errs.Invalid("the primitive was not compiled by this stream's engine (%v)", s.engine)
	}
	compiled, err := p.bind(args)
	if err != nil {
		return err
	}
	defer runtime.KeepAlive(args)
	s.regions = s.regions[:0]
	for _, operand := range compiled.Operands {
		s.regions = append(s.regions, args[operand.Arg].region)
	}
	defer func() { clear(s.regions) }()
	s.placed = compiled.Place(s.placed[:0], s.regions)
	if err := compiled.CheckOverlap(s.placed); err != nil {
		return err
	}
	if !s.profiling && !s.engine.log.Times(p.op) {
		return s.execute(p, compiled, args) // the closures below are allocated
	}
	return s.logged(p, compiled, func() error {
		return s.timed(p.op.Kind(), compiled.Name, func() error { return s.execute(p, compiled, args) })
	})
}

func (s *Stream) execute(p *Primitive, compiled *primitive.Primitive, args Args) error {
	if p.isReorder() {
		return s.reorder(compiled, args)
	}
	return s.launch(compiled, args)
}

// launch runs a primitive on s.regions, which the engine reaches.
func (s *Stream) launch(compiled *primitive.Primitive, args Args) error {
	scratch, err := s.bindScratch(compiled, args[op.Scratchpad])
	if err != nil {
		return fmt.Errorf("%s: %v: %w", compiled.Op.Kind(), op.Scratchpad, err)
	}
	return compiled.Launch(s.backend, s.regions, scratch)
}

// bindScratch appends the temps to s.regions, and returns the kernels' own scratch. They lie in the caller's working
// memory, or else in the stream's.
func (s *Stream) bindScratch(compiled *primitive.Primitive, given *Memory) (scratch backend.Region, err error) {
	if given != nil {
		bytes := s.engine.scratchpadBytes(compiled)
		if err := s.checkScratchpad(given, bytes, compiled.Operands); err != nil {
			return scratch, err
		}
		if bytes > 0 {
			s.regions, scratch = compiled.Bind(s.regions, given.region)
			return scratch, nil
		}
	}
	if compiled.Scratch == 0 {
		s.regions, scratch = compiled.Bind(s.regions, scratch)
		return scratch, nil
	}
	if s.regions, err = s.scratch.Carve(s.regions, s.engine.backend, compiled.Pieces, 0); err != nil {
		return scratch, err
	}
	return s.regions[len(s.regions)-1], nil
}

func (s *Stream) checkScratchpad(given *Memory, bytes int, operands []op.Operand) error {
	if err := given.usableBy(s.engine); err != nil {
		return err
	}
	if d := given.desc; d.Size() != d.DType().Bytes(d.Len()) {
		return errs.Invalid("the memory is %v, but must be dense and have no offset", d)
	}
	if given.desc.Size() < bytes {
		return errs.Invalid("the memory has %d bytes, but %d are needed", given.desc.Size(), bytes)
	}
	used := backend.Placed{Address: given.region.Address(), Footprint: backend.Solid(bytes)}
	for i, operand := range operands {
		if used.Overlaps(&s.placed[i]) {
			return errs.Invalid("the memory overlaps %v", operand.Arg)
		}
	}
	return alignedTo(widestElement, given.region)
}

// Fill queues the setting of every byte of the memory, padding included. Its layout must have no gaps.
func (s *Stream) Fill(m *Memory, value byte) error {
	if err := s.usable(); err != nil {
		return err
	}
	if err := m.usableBy(s.engine); err != nil {
		return fmt.Errorf("fill: %w", err)
	}
	extent := extentOf(m.desc)
	if extent.gaps {
		return errs.Invalid("fill: %v has gaps between its elements", m.desc)
	}
	defer runtime.KeepAlive(m)
	return s.timed("fill", nil, func() error { return s.backend.Fill(m.region.At(extent.start), value, extent.size) })
}

// Wait returns when all queued work has finished, with any error of that work. If ctx ends first, the work goes on.
func (s *Stream) Wait(ctx context.Context) error {
	if err := s.open(); err != nil {
		return err
	}
	return s.backend.Wait(ctx)
}

// Close releases the stream. Work already queued still finishes. Closing twice does nothing.
func (s *Stream) Close() error {
	if s.open() != nil {
		return nil //nolint:nilerr // there is nothing left to close
	}
	s.closed = true
	return errors.Join(s.scratch.Close(), s.backend.Close())
}

func (s *Stream) open() error {
	switch {
	case s == nil || s.backend == nil:
		return errs.Invalid("no stream was given")
	case s.closed:
		return errs.New(ErrClosed, "the stream is closed")
	}
	return nil
}

func (s *Stream) usable() error {
	if err := s.open(); err != nil {
		return err
	}
	return s.engine.usable()
}
