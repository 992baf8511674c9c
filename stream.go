package godnn

import (
	"context"
	"errors"
	"fmt"

	"github.com/godnn/godnn/internal/backend"
	"github.com/godnn/godnn/internal/errs"
	"github.com/godnn/godnn/op"
)

// Stream runs work on an engine, in order. It has one user at a time.
//
// On the CPU, work has finished when its call returns. On any other engine it has finished at [Stream.Wait].
type Stream struct {
	engine  *Engine
	backend backend.Stream
	closed  bool

	// These are kept between runs, so that a run allocates nothing.
	regions []backend.Region
	scratch backend.Buffer
}

// NewStream returns a new stream.
func (e *Engine) NewStream() (*Stream, error) {
	if err := e.usable(); err != nil {
		return nil, err
	}
	stream, err := e.backend.NewStream()
	if err != nil {
		return nil, err
	}
	return &Stream{engine: e, backend: stream}, nil
}

// Run queues a primitive. It checks all of the memory first, and touches none if any does not fit.
func (s *Stream) Run(p *Primitive, args Args) error {
	if err := s.usable(); err != nil {
		return err
	}
	if p == nil || p.engine != s.engine {
		return errs.Invalid("the primitive was not compiled by this stream's engine (%v)", s.engine)
	}
	compiled, err := p.bind(args)
	if err != nil {
		return err
	}
	scratch, err := s.scratchpad(args[op.Scratchpad], compiled.Scratch)
	if err != nil {
		return fmt.Errorf("%s: %v: %w", p.op.Kind(), op.Scratchpad, err)
	}
	s.regions = s.regions[:0]
	for _, operand := range p.operands {
		s.regions = append(s.regions, args[operand.Arg].region)
	}
	s.regions, scratch = compiled.Bind(s.regions, scratch)
	defer clear(s.regions)
	return compiled.Launch(s.backend, s.regions, scratch)
}

// scratchpad returns the caller's working memory, or else the stream's own.
func (s *Stream) scratchpad(given *Memory, bytes int) (backend.Region, error) {
	if given != nil {
		if given.desc.Size() < bytes {
			return backend.Region{}, errs.Invalid("the memory has %d bytes, but %d are needed", given.desc.Size(), bytes)
		}
		return given.region, given.usableBy(s.engine)
	}
	if bytes > 0 && (s.scratch == nil || s.scratch.Size() < bytes) {
		err := s.dropScratch()
		if err == nil {
			s.scratch, err = s.engine.backend.Alloc(bytes)
		}
		if err != nil {
			return backend.Region{}, err
		}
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

// Reorder copies src into dst, which has the same dims and may differ in layout, type and engine.
func (s *Stream) Reorder(dst, src *Memory) error {
	if err := errors.Join(dst.usable(), src.usable()); err != nil {
		return err
	}
	p, err := s.engine.Compile(op.Reorder{Src: src.desc, Dst: dst.desc})
	if err != nil {
		return err
	}
	return s.Run(p, Args{op.Src: src, op.Dst: dst})
}

// Wait returns when all queued work has finished, with any error of that work. If ctx ends first, the work goes on.
func (s *Stream) Wait(ctx context.Context) error {
	if s.closed {
		return errStreamClosed
	}
	return s.backend.Wait(ctx)
}

// Close releases the stream. Work already queued still finishes. Closing twice does nothing.
func (s *Stream) Close() error {
	if s.closed {
		return nil
	}
	s.closed = true
	return errors.Join(s.dropScratch(), s.backend.Close())
}

var errStreamClosed = errs.New(ErrClosed, "the stream is closed")

func (s *Stream) usable() error {
	if s.closed {
		return errStreamClosed
	}
	return s.engine.usable()
}
