package gpu

import (
	"context"
	"errors"
	"runtime"

	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/engine/backend"
	"github.com/godnn/godnn/internal/gpu/cl"
)

// Stream is a command queue. It implements [backend.Queue].
type Stream struct {
	engine *Engine
	*trackedQueue
	order
	closed bool

	// transfer, while it runs, is the stream's one user. Every method joins it first.
	transfer  *task
	held      []heldMemory
	postponed []postponedDownload
	ring      stagingRing
	follows   hazards // of the events that work was made to wait for, since the last wait

	badIndex indexReport
	places   []place // of the current launch
	sequence sequence
	side     laneState

	timed        []timedCommand
	measurements []measurement
}

// heldMemory is host memory that a queued command reads or writes.
type heldMemory struct {
	*hostMemory
	until   *sharedEvent
	written bool
}

// NewStream implements [backend.Engine].
func (e *Engine) NewStream() (backend.Stream, error) { return e.NewQueue(backend.QueueOptions{}) }

// NewQueue implements [backend.Device]. Where queues cannot be out of order, it keeps the order, as such a queue may.
func (e *Engine) NewQueue(options backend.QueueOptions) (backend.Queue, error) {
	var flags cl.QueueFlags
	if options.OutOfOrder && e.device.OutOfOrder {
		flags |= cl.OutOfOrder
	}
	if options.Profiling || options.Measurable {
		flags |= cl.Profiling
	}
	s, err := e.newStream(func() (cl.Queue, error) { return e.context.NewQueue(flags) })
	if err != nil {
		return nil, err
	}
	s.profiling = options.Profiling
	return s, nil
}

// AdoptQueue retains a caller's cl_command_queue, whose own properties decide the order.
func (e *Engine) AdoptQueue(handle uintptr, profiling bool) (*Stream, error) {
	s, err := e.newStream(func() (cl.Queue, error) {
		queue, err := e.context.AdoptQueue(handle)
		if err == nil && profiling && queue.Flags&cl.Profiling == 0 {
			queue.Release()
			err = errs.Invalid("profiling needs a queue that was created with CL_QUEUE_PROFILING_ENABLE")
		}
		return queue, err
	})
	if err != nil {
		return nil, err
	}
	s.profiling = profiling
	s.exposed.Store(true)
	return s, nil
}

func (e *Engine) newStream(obtain func() (cl.Queue, error)) (*Stream, error) {
	if err := e.hold(); err != nil {
		return nil, err
	}
	queue, err := obtain()
	if err != nil {
		e.drop()
		return nil, err
	}
	s := &Stream{engine: e, trackedQueue: track(queue, e.context)}
	s.outOfOrder = queue.Flags&cl.OutOfOrder != 0
	runtime.SetFinalizer(s, (*Stream).Close)
	return s, nil
}

// Options implements [backend.Queue].
func (s *Stream) Options() backend.QueueOptions {
	return backend.QueueOptions{OutOfOrder: s.outOfOrder, Profiling: s.profiling, Measurable: s.queue.Flags&cl.Profiling != 0}
}

// Handle returns the cl_command_queue, without retaining it.
func (s *Stream) Handle() (uintptr, error) {
	err := s.join()
	if err == nil && s.side.ahead {
		err = s.submit("", s.queue.Barrier)
	}
	s.exposed.Store(true)
	return s.queue.Handle(), err
}

// join readies the stream for a command: it makes the caller its user, and queues what was postponed.
func (s *Stream) join() error {
	if err := s.joinTransfer(context.Background()); err != nil {
		return err
	}
	return s.queuePostponed(false)
}

// joinTransfer waits for a transfer in the background, and returns its error. Without one, it queues any held launches.
func (s *Stream) joinTransfer(ctx context.Context) error {
	if s.closed {
		return errs.New(errs.ErrClosed, "the stream is closed")
	}
	if s.transfer == nil {
		return s.flush()
	}
	ended, err := s.transfer.wait(ctx)
	if ended {
		s.transfer = nil
	}
	return err
}

// Wait implements [backend.Stream].
func (s *Stream) Wait(ctx context.Context) error {
	failure := s.joinTransfer(ctx)
	if s.closed || s.transfer != nil {
		return failure
	}
	if ctx.Done() != nil && (s.busy.Load() || s.exposed.Load() || s.side.ahead) {
		event, err := s.record(nil)
		if err == nil {
			err = event.Wait(ctx)
			_ = event.Close()
		}
		if err != nil && errors.Is(err, ctx.Err()) {
			return errors.Join(failure, err, s.queuePostponed(false))
		}
		failure = errors.Join(failure, err)
	}
	return errors.Join(failure, s.queuePostponed(true), s.drain())
}

// drain waits for the queue, and lets go of all that its commands used.
func (s *Stream) drain() error {
	err := errors.Join(s.drainLane(), s.finish())
	for _, h := range s.held {
		if err != nil {
			_ = h.until.Wait()
		}
		h.release()
	}
	clear(s.held)
	s.held, s.endsInHeld, s.follows = s.held[:0], false, 0
	err = errors.Join(err, s.ring.settle())
	s.reportEnded()
	if err == nil {
		s.busy.Store(false)
		err = s.badIndex.report(s.queue, s.side.lane)
	}
	return err
}

// finish waits for the queue. A run usually ends in a transfer, whose event spares the microseconds of a marker.
func (s *Stream) finish() error {
	if !s.exposed.Load() {
		if !s.busy.Load() || s.endsInHeld && !s.outOfOrder && s.held[len(s.held)-1].until.Wait() == nil {
			return nil
		}
	}
	return s.queue.Finish()
}

func (h heldMemory) release() {
	h.hostMemory.release()
	h.until.drop()
}

// keep holds host memory until an event. It lets go of what is done with, for a stream that is never waited for.
func (s *Stream) keep(h heldMemory) {
	const worthAsking = 16
	for len(s.held) >= worthAsking {
		if done, _ := s.held[0].until.Done(); !done {
			break
		}
		s.held[0].release()
		s.held[0], s.held = heldMemory{}, s.held[1:]
	}
	s.held, s.endsInHeld = append(s.held, h), true
}

// Close implements [backend.Stream]. It does not wait: queued work keeps what it uses until it has finished.
func (s *Stream) Close() error {
	if s.closed {
		return nil
	}
	s.closed = true
	err := errors.Join(s.flush(), s.queuePostponed(false))
	if s.transfer == nil && !s.busy.Load() && !s.side.pending {
		s.release()
		return err
	}
	go func() {
		if s.transfer != nil {
			<-s.transfer.done
		}
		_ = s.drain()
		s.release()
	}()
	return err
}

func (s *Stream) release() {
	forget(s.timed)
	for _, m := range s.measurements {
		forget(m.commands)
	}
	s.setChain()
	s.badIndex.release()
	s.closeLane()
	s.ring.giveBack(s.engine)
	s.close()
	s.engine.drop()
}
