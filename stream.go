package godnn

import (
	"context"
	"errors"
	"fmt"
	"runtime"

	"github.com/godnn/godnn/internal/backend"
	"github.com/godnn/godnn/internal/errs"
	"github.com/godnn/godnn/internal/primitive"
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
	scratch backend.Buffer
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
// An elementwise operation, a softmax or a normalization can run in place: Dst may be the memory of a source that has
// the same descriptor. Otherwise an output must not overlap another operand.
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
	return s.logged(p, compiled, func() error {
		return s.timed(p.op.Kind(), compiled.Name, func() error {
			if p.isReorder() {
				return s.reorder(compiled, args)
			}
			return s.launch(compiled, args)
		})
	})
}

// launch runs a primitive on memory that the engine reaches.
func (s *Stream) launch(compiled *primitive.Primitive, args Args) error {
	scratch, err := s.scratchpad(args[op.Scratchpad], compiled.Scratch)
	if err != nil {
		return fmt.Errorf("%s: %v: %w", compiled.Op.Kind(), op.Scratchpad, err)
	}
	s.regions = s.regions[:0]
	for _, operand := range compiled.Operands {
		s.regions = append(s.regions, args[operand.Arg].region)
	}
	s.regions, scratch = compiled.Bind(s.regions, scratch)
	defer clear(s.regions)
	return compiled.Launch(s.backend, s.regions, scratch)
}

// scratchpad returns the caller's working memory, or else the stream's own.
func (s *Stream) scratchpad(given *Memory, bytes int) (backend.Region, error) {
	if given != nil {
		if err := given.usableBy(s.engine); err != nil {
			return backend.Region{}, err
		}
		if d := given.desc; d.Size() != d.DType().Bytes(d.Len()) {
			return backend.Region{}, errs.Invalid("the memory is %v, but must be dense and have no offset", d)
		}
		if given.desc.Size() < bytes {
			return backend.Region{}, errs.Invalid("the memory has %d bytes, but %d are needed", given.desc.Size(), bytes)
		}
		return given.region, alignedTo(widestElement, given.region)
	}
	if bytes > 0 && (s.scratch == nil || s.scratch.Size() < bytes) {
		if err := s.dropScratch(); err != nil {
			return backend.Region{}, err
		}
		scratch, err := s.engine.backend.Alloc(bytes)
		if err != nil {
			return backend.Region{}, err
		}
		s.scratch = scratch
	}
	return backend.Region{Buffer: s.scratch}, nil
}

func (s *Stream) dropScratch() error {
	scratch := s.scratch
	if s.scratch = nil; scratch == nil {
		return nil
	}
	return scratch.Close()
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
	return errors.Join(s.dropScratch(), s.backend.Close())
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
