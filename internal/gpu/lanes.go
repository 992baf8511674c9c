package gpu

import (
	"sync"
	"sync/atomic"

	"github.com/godnn/godnn/internal/gpu/cl"
)

// A lane is the part of a stream that other goroutines see: enough to learn when its work so far has ended.
type lane struct {
	queue   cl.Queue
	context uintptr
	busy    atomic.Bool // something was queued since the last wait
	exposed atomic.Bool // a caller has the queue, and may have used it
}

// lanes holds those of all engines, since several may share a context.
var lanes = struct {
	sync.Mutex
	all map[*lane]bool
}{all: map[*lane]bool{}}

func newLane(queue cl.Queue, context cl.Context) *lane {
	l := &lane{queue: queue, context: context.Handle()}
	lanes.Lock()
	defer lanes.Unlock()
	lanes.all[l] = true
	return l
}

func (l *lane) close() {
	lanes.Lock()
	delete(lanes.all, l)
	lanes.Unlock()
	l.queue.Release()
}

// afterQueuedWork calls then when the work now queued in a context has ended: at once if there is none, and
// otherwise on another goroutine. Work that fails has ended too.
func afterQueuedWork(context cl.Context, then func()) {
	markers := markLanes(context)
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

func markLanes(context cl.Context) (markers []cl.Event) {
	lanes.Lock()
	defer lanes.Unlock()
	for l := range lanes.all {
		if l.context != context.Handle() || !l.busy.Load() && !l.exposed.Load() {
			continue
		}
		var marker cl.Event
		if l.queue.Marker(cl.Sync{Done: &marker}) == nil {
			markers = append(markers, marker)
		} else {
			_ = l.queue.Finish()
		}
	}
	return markers
}
