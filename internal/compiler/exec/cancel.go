package exec

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/godnn/godnn/internal/engine/backend"
)

// shortRun is the time below which a run is simply waited for: a wait that can be interrupted wakes up more slowly.
const shortRun = 20 * time.Millisecond

func (r *run) isInterruptible(ctx context.Context) bool {
	return r.mayAbandon && !r.wasShort && ctx.Done() != nil
}

// finish waits for the queued work, or leaves it to the device when ctx ends.
func (r *run) finish(ctx context.Context) error {
	if r.isInterruptible(ctx) {
		err := r.Stream.Wait(ctx)
		if err == nil || !errors.Is(err, ctx.Err()) {
			return err
		}
		if r.program.cancelled.add(r.Stream.(backend.Queue)) == nil {
			// Closing does not wait, and keeps the work's errors from the next run. The work may have yet to read its inputs.
			r.stream, r.packed = nil, nil
			return errors.Join(err, r.Stream.Close())
		}
	}
	return r.Stream.Wait(context.Background()) //nolint:contextcheck // WithoutCancel would allocate
}

// cancelledWork is what cancelled runs have left in the queues of a device.
// Later runs come after it, since they may use the same arena or outputs.
type cancelledWork struct {
	mu    sync.Mutex
	ended backend.Event // nil if there is no such work
}

// add makes the work in a queue part of the cancelled work.
func (w *cancelledWork) add(queue backend.Queue) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.ended != nil {
		if err := queue.After(w.ended); err != nil {
			return err
		}
	}
	ended, err := queue.Record()
	if err == nil {
		w.replace(ended)
	}
	return err
}

// orderBefore makes the cancelled work come before anything more on a stream.
func (w *cancelledWork) orderBefore(stream backend.Stream) error {
	queue, ok := stream.(backend.Queue)
	if !ok {
		return nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.ended == nil {
		return nil
	}
	if done, err := w.ended.Done(); done || err != nil {
		w.replace(nil)
		return nil // work that failed has ended, and its caller has gone
	}
	return queue.After(w.ended)
}

func (w *cancelledWork) replace(ended backend.Event) {
	if w.ended != nil {
		_ = w.ended.Close()
	}
	w.ended = ended
}

// wait returns when the cancelled work has ended.
func (w *cancelledWork) wait() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.ended != nil {
		_ = w.ended.Wait(context.Background())
	}
	w.replace(nil)
}
