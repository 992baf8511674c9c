package godnn

import (
	"context"
	"time"

	"github.com/godnn/godnn/internal/engine"
)

// Stream runs work on an engine, in order. It has one user at a time.
//
// On the CPU, work has finished when its call returns. On any other engine it has finished at [Stream.Wait].
type Stream engine.Stream

func (s *Stream) impl() *engine.Stream { return (*engine.Stream)(s) }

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
	s, err := engine.NewStream(e.impl(), options, nil)
	return (*Stream)(s), err
}

// Run queues a primitive. It checks all of the memory first, and touches none if any does not fit.
//
// The memory must be of the stream's engine, except that any operand of an [op.Reorder] may be of any engine.
//
// An elementwise operation, a softmax or a normalization can run in place: Dst may be the memory of an input that has
// the same descriptor. So may the gradient of Src in the backward pass of an [op.Eltwise], a softmax or a
// normalization. Any other output or scratchpad that shares bytes with an operand is refused, through whatever
// handles. Views that only interleave, such as the left and right halves of a matrix, share none.
func (s *Stream) Run(p *Primitive, args Args) error { return s.impl().Run(p.impl(), engineArgs(args)) }

// Reorder copies src into dst, which has the same dims and may differ in layout, type and engine. For scales, zero
// points or a sum, compile an [op.Reorder] and Run it.
//
// The stream's engine does any conversion. If that is the CPU and some memory is on a device, the device does it
// instead, before Reorder returns. Host memory must be left alone until the work has finished.
//
// Overlap is refused as in [Stream.Run], except that the CPU engine can shift a tensor whose layout has no gaps.
func (s *Stream) Reorder(dst, src *Memory) error { return s.impl().Reorder(dst.impl(), src.impl()) }

// Fill queues the setting of every byte of the memory, padding included. Its layout must have no gaps.
func (s *Stream) Fill(m *Memory, value byte) error { return s.impl().Fill(m.impl(), value) }

// Wait returns when all queued work has finished, with any error of that work. If ctx ends first, the work goes on.
func (s *Stream) Wait(ctx context.Context) error { return s.impl().Wait(ctx) }

// Close releases the stream. Work already queued still finishes. Closing twice does nothing.
func (s *Stream) Close() error { return s.impl().Close() }

// Timing is the time that one piece of a stream's work took, from the start of its first command to the end of its
// last. An OpenCL device measures that itself.
type Timing struct {
	// Name is the kind of a primitive's operation, or the name of a transfer or of a caller's kernel.
	Name string
	// Implementation is that of a primitive, and otherwise empty.
	Implementation string
	// Start counts from the earliest start in the profile.
	Start, Duration time.Duration
}

// Profile waits as [Stream.Wait] does, and returns the timings of the work since its last call, in the order of
// queueing. The stream must have been made with [Profiling].
func (s *Stream) Profile(ctx context.Context) ([]Timing, error) {
	entries, err := s.impl().Profile(ctx)
	var timings []Timing
	for _, entry := range entries {
		timings = append(timings, Timing(entry))
	}
	return timings, err
}
