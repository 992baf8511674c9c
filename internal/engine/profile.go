package engine

import (
	"context"
	"time"

	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/engine/backend"
	"github.com/godnn/godnn/internal/engine/primitive"
)

// Timing is godnn.Timing.
type Timing struct {
	Name, Implementation string
	Start, Duration      time.Duration
}

// A span is one call on a profiling stream.
type span struct {
	Timing
	first, end int // its commands, on a device
}

// processStart is the origin of the CPU engine's clock.
var processStart = time.Now()

// timed calls work, as one entry of the profile if there is one.
func (s *Stream) timed(name string, implementation func() string, work func() error) error {
	if !s.profiling {
		return work()
	}
	entry := span{Timing: Timing{Name: name, Start: time.Since(processStart)}}
	if s.queue != nil {
		entry.first = s.queue.Commands()
	}
	if err := work(); err != nil {
		return err
	}
	entry.Duration = time.Since(processStart) - entry.Start
	if s.queue != nil {
		entry.end = s.queue.Commands()
	}
	if implementation != nil {
		entry.Implementation = implementation()
	}
	s.spans = append(s.spans, entry)
	return nil
}

// logged calls work, and tells the engine's log how long it took if that wants to know. A caller's queue that cannot
// profile is timed from the host, except within Submit, where work may wait for the caller.
func (s *Stream) logged(p *Primitive, compiled *primitive.Primitive, work func() error) error {
	if !s.engine.log.Times(p.op) {
		return work()
	}
	report := func(took time.Duration) { s.engine.log.Executed(compiled.Described(p.asked), took) }
	if s.queue != nil && s.queue.Options().Measurable {
		return s.queue.Measure(work, report)
	}
	return s.engine.log.Execute(compiled.Described(p.asked), work, func() error {
		if s.submitting {
			return nil
		}
		return s.backend.Wait(context.Background())
	})
}

// Profile implements godnn.Stream.Profile.
func (s *Stream) Profile(ctx context.Context) ([]Timing, error) {
	if err := s.Wait(ctx); err != nil {
		return nil, err
	}
	if !s.profiling {
		return nil, errs.Invalid("the stream was not made with godnn.Profiling")
	}
	spans := s.spans
	s.spans = nil
	var timings []Timing
	if s.queue == nil {
		for _, entry := range spans {
			entry.Start -= spans[0].Start
			timings = append(timings, entry.Timing)
		}
		return timings, nil
	}
	commands, err := s.queue.Timings()
	if err != nil {
		return nil, err
	}
	origin, _ := backend.Interval(commands)
	add := func(t Timing, commands []backend.Timing) {
		t.Start, t.Duration = backend.Interval(commands)
		if len(commands) > 0 {
			t.Start -= origin
		}
		timings = append(timings, t)
	}
	// What was queued outside of any span, by a graph or as a caller's kernel, is listed command by command.
	next := 0
	addUpTo := func(end int) {
		for ; next < end; next++ {
			add(Timing{Name: commands[next].Name}, commands[next:next+1])
		}
	}
	for _, entry := range spans {
		addUpTo(entry.first)
		add(entry.Timing, commands[entry.first:entry.end])
		next = entry.end
	}
	addUpTo(len(commands))
	return timings, nil
}
