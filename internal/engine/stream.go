package engine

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
	memories []*Memory
	regions  []backend.Region
	placed   []backend.Placed
	scratch  backend.Workspace
}

// The modes of a stream, numbered as in package godnn.
const (
	outOfOrder = iota + 1
	profiling
)

// NewStream returns a stream in some modes, each a godnn.StreamOption. Open makes its backend, or is nil for a new one.
func NewStream[Mode ~int](e *Engine, options []Mode, open func(backend.QueueOptions) (backend.Stream, error)) (*Stream, error) {
	if err := e.Usable(); err != nil {
		return nil, err
	}
	modes := backend.QueueOptions{Measurable: e.log.TimesAny()}
	for _, option := range options {
		switch option {
		case outOfOrder:
			modes.OutOfOrder = true
		case profiling:
			modes.Profiling = true
		default:
			return nil, errs.Invalid("%d is no stream option", option)
		}
	}
	if open == nil {
		open = e.openStream
	}
	stream, err := open(modes)
	if err != nil {
		return nil, err
	}
	s := &Stream{engine: e, backend: stream, profiling: modes.Profiling}
	s.queue, _ = stream.(backend.Queue)
	return s, nil
}

func (e *Engine) openStream(modes backend.QueueOptions) (backend.Stream, error) {
	if e.device == nil {
		return e.backend.NewStream()
	}
	return e.device.NewQueue(modes)
}

// Engine returns the stream's engine.
func (s *Stream) Engine() *Engine { return s.engine }

// Backend returns what implements the stream.
func (s *Stream) Backend() backend.Stream { return s.backend }

// Run implements godnn.Stream.Run.
func (s *Stream) Run(p *Primitive, args Args) error {
	if err := s.Usable(); err != nil {
		return err
	}
	if p == nil {
		return errs.Invalid("no primitive was given")
	}
	if p.engine != s.engine {
		return errs.Invalid("the primitive was not compiled by this stream's engine (%v)", s.engine)
	}
	s.memories = s.memories[:0]
	for _, operand := range p.operands {
		s.memories = append(s.memories, args.Get(operand.Arg))
	}
	defer clear(s.memories)
	compiled, err := p.bind(args, s.memories)
	if err != nil {
		return err
	}
	return s.run(p, compiled, s.memories, args.Get(op.Scratchpad))
}

// run queues a primitive on memory that fits its operands, and is in their order. The scratchpad may be nil.
func (s *Stream) run(p *Primitive, compiled *primitive.Primitive, memories []*Memory, scratchpad *Memory) error {
	defer runtime.KeepAlive(memories)
	defer runtime.KeepAlive(scratchpad)
	s.regions = s.regions[:0]
	for _, m := range memories {
		s.regions = append(s.regions, m.region)
	}
	defer func() { clear(s.regions) }()
	s.placed = compiled.Place(s.placed[:0], s.regions)
	if err := compiled.CheckOverlap(s.placed); err != nil {
		return err
	}
	if !s.profiling && !s.engine.log.Times(p.op) {
		return s.execute(p, compiled, memories, scratchpad) // the closures below are allocated
	}
	return s.logged(p, compiled, func() error {
		return s.timed(p.op.Kind(), compiled.Name, func() error { return s.execute(p, compiled, memories, scratchpad) })
	})
}

func (s *Stream) execute(p *Primitive, compiled *primitive.Primitive, memories []*Memory, scratchpad *Memory) error {
	if p.isReorder() {
		return s.reorder(compiled, memories, scratchpad)
	}
	return s.launch(compiled, scratchpad)
}

// launch runs a primitive on s.regions, which the engine reaches.
func (s *Stream) launch(compiled *primitive.Primitive, scratchpad *Memory) error {
	scratch, err := s.bindScratch(compiled, scratchpad)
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
			scratch = given.region
		}
	}
	if scratch.Buffer != nil || compiled.Scratch == 0 {
		s.regions, scratch = compiled.Bind(s.regions, scratch)
		return scratch, nil
	}
	if s.regions, err = s.scratch.Carve(s.regions, s.engine.backend, compiled.Pieces, 0); err != nil {
		return scratch, err
	}
	return s.regions[len(s.regions)-1], nil
}

func (s *Stream) checkScratchpad(given *Memory, bytes int, operands []op.Operand) error {
	if err := given.UsableBy(s.engine); err != nil {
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

// Fill implements godnn.Stream.Fill.
func (s *Stream) Fill(m *Memory, value byte) error {
	if err := s.Usable(); err != nil {
		return err
	}
	if err := m.UsableBy(s.engine); err != nil {
		return fmt.Errorf("fill: %w", err)
	}
	extent := extentOf(m.desc)
	if extent.gaps {
		return errs.Invalid("fill: %v has gaps between its elements", m.desc)
	}
	defer runtime.KeepAlive(m)
	return s.timed("fill", nil, func() error { return s.backend.Fill(m.region.At(extent.start), value, extent.size) })
}

// Wait implements godnn.Stream.Wait.
func (s *Stream) Wait(ctx context.Context) error {
	if err := s.open(); err != nil {
		return err
	}
	return s.backend.Wait(ctx)
}

// Close implements godnn.Stream.Close.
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
		return errs.New(errs.ErrClosed, "the stream is closed")
	}
	return nil
}

// Usable returns an error if the stream or its engine is nil, zero or closed.
func (s *Stream) Usable() error {
	if err := s.open(); err != nil {
		return err
	}
	return s.engine.Usable()
}
