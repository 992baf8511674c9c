package exec

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/godnn/godnn/internal/engine/backend"
)

// briefRun is the time below which a run is simply waited for: a wait that can be interrupted wakes up more slowly.
const briefRun = 20 * time.Millisecond

func (r *run) isInterruptible(ctx context.Context) bool {
	return r.mayLeave && !r.isBrief && ctx.Done() != nil
}

// finish waits for the queued work, or leaves it to the device when ctx ends.
func (r *run) finish(ctx context.Context) error {
	if r.isInterruptible(ctx) {
		err := r.Stream.Wait(ctx)
		if err == nil || !errors.Is(err, ctx.Err()) {
			return err
		}
		if r.program.leftover.add(r.Stream.(backend.Queue)) == nil {
			// Closing does not wait, and keeps the work's errors from the next run.
			r.stream = nil
			return errors.Join(err, r.Stream.Close())
		}
	}
	return r.Stream.Wait(context.Background()) //nolint:contextcheck // WithoutCancel would allocate
}

// leftover is the work of cancelled runs. Later runs come after it, since they may use the same arena or outputs.
type leftover struct {
	mu    sync.Mutex
	ended backend.Event // nil if there is no such work
}

// add makes the work in a queue part of what is left over.
func (l *leftover) add(queue backend.Queue) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ended != nil {
		if err := queue.After(l.ended); err != nil {
			return err
		}
	}
	ended, err := queue.Record()
	if err == nil {
		l.replace(ended)
	}
	return err
}

// holdUp makes a stream wait for what is left over.
func (l *leftover) holdUp(stream backend.Stream) error {
	queue, ok := stream.(backend.Queue)
	if !ok {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ended == nil {
		return nil
	}
	if done, err := l.ended.Done(); done || err != nil {
		l.replace(nil)
		return nil // work that failed has ended, and its caller has gone
	}
	return queue.After(l.ended)
}

func (l *leftover) replace(ended backend.Event) {
	if l.ended != nil {
		_ = l.ended.Close()
	}
	l.ended = ended
}

// wait returns when nothing is left over.
func (l *leftover) wait() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ended != nil {
		_ = l.ended.Wait(context.Background())
	}
	l.replace(nil)
}
