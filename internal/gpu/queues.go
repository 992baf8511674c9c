package gpu

import (
	"sync"
	"sync/atomic"

	"github.com/godnn/godnn/internal/gpu/cl"
)

// A trackedQueue is the part of a stream that other goroutines see: enough to learn when its work so far has ended.
type trackedQueue struct {
	queue   cl.Queue
	context uintptr
	busy    atomic.Bool // something was queued since the last wait
	exposed atomic.Bool // a caller has the queue, and may have used it
}

// lanes holds the queues of all engines, since several may share a context.
var tracked = struct {
	sync.Mutex
	all map[*trackedQueue]bool
}{all: map[*trackedQueue]bool{}}

func track(queue cl.Queue, context cl.Context) *trackedQueue {
	q := &trackedQueue{queue: queue, context: context.Handle()}
	tracked.Lock()
	defer tracked.Unlock()
	tracked.all[q] = true
	return q
}

func (q *trackedQueue) close() {
	tracked.Lock()
	delete(tracked.all, q)
	tracked.Unlock()
	q.queue.Release()
}

// afterQueuedWork calls then when the work now queued in a context has ended: at once if there is none, and
// otherwise on another goroutine. Work that fails has ended too.
func afterQueuedWork(context cl.Context, then func()) {
	markers := markQueues(context)
	if len(markers) == 0 {
		then()
		return
	}
	go func() {
		for _, marker := range markers {
			_ = marker.Wait()
			marker.Release()
		}
		then()
	}()
}

func markQueues(context cl.Context) (markers []cl.Event) {
	tracked.Lock()
	defer tracked.Unlock()
	for q := range tracked.all {
		if q.context != context.Handle() || !q.busy.Load() && !q.exposed.Load() {
			continue
		}
		var marker cl.Event
		if q.queue.Marker(cl.Sync{Done: &marker}) == nil {
			markers = append(markers, marker)
		} else {
			_ = q.queue.Finish()
		}
	}
	return markers
}
