package godnn

import (
	"context"
	"errors"

	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/engine/backend"
)

// Event marks the end of some queued work. It is safe for concurrent use. The nil Event, and any of the CPU engine,
// has already happened.
type Event struct{ backend backend.Event }

// Wait returns when the work has finished, or when ctx ends. Only [Stream.Wait] reports all of the work's errors.
func (e *Event) Wait(ctx context.Context) error {
	if e == nil || e.backend == nil {
		return nil
	}
	return e.backend.Wait(ctx)
}

// Done reports whether the work has ended, without waiting.
func (e *Event) Done() (bool, error) {
	if e == nil || e.backend == nil {
		return true, nil
	}
	return e.backend.Done()
}

// Close releases the event, as collecting it does too. Work that waits for it is not affected.
func (e *Event) Close() error {
	if e == nil || e.backend == nil {
		return nil
	}
	return e.backend.Close()
}

func backendEvents(events []*Event) []backend.Event {
	var pending []backend.Event
	for _, e := range events {
		if e != nil && e.backend != nil {
			pending = append(pending, e.backend)
		}
	}
	return pending
}

// Record returns an event for all of the work queued so far.
func (s *Stream) Record() (*Event, error) {
	if err := s.usable(); err != nil {
		return nil, err
	}
	if s.queue == nil {
		return &Event{}, nil
	}
	event, err := s.queue.Record()
	if err != nil {
		return nil, err
	}
	return &Event{event}, nil
}

// After makes all later work wait for events, which may be of any stream. The device does the waiting if they are
// of the stream's OpenCL context; otherwise After itself does.
func (s *Stream) After(events ...*Event) error {
	if err := s.usable(); err != nil {
		return err
	}
	if s.queue != nil {
		return s.queue.After(backendEvents(events)...)
	}
	var err error
	for _, event := range events {
		err = errors.Join(err, event.Wait(context.Background()))
	}
	return err
}

// Submit calls work, which queues anything on s, and returns an event for that. The work starts after the given
// events.
//
// In a stream that is [OutOfOrder], submissions do not wait for each other unless their events say so. Everything
// else keeps its order: within one submission, and before and after whatever is queued outside of any.
func (s *Stream) Submit(work func() error, after ...*Event) (done *Event, err error) {
	if err := s.usable(); err != nil {
		return nil, err
	}
	if work == nil || s.submitting {
		return nil, errs.Invalid("Submit needs a function, which does not itself call Submit")
	}
	s.submitting = true
	defer func() { s.submitting = false }()
	run := func() (err error) {
		if err = work(); err == nil {
			done, err = s.Record()
		}
		return err
	}
	if s.queue == nil {
		if err = s.After(after...); err == nil {
			err = run()
		}
		return done, err
	}
	if s.queue.Options().OutOfOrder {
		// Submissions that may run at once cannot share working memory.
		shared := s.scratch
		s.scratch = backend.Workspace{}
		defer func() {
			err = errors.Join(err, s.scratch.Close())
			s.scratch = shared
		}()
	}
	if err := s.queue.Branch(backendEvents(after), run); err != nil {
		return nil, errors.Join(err, done.Close())
	}
	return done, nil
}
