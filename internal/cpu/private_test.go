package cpu

import (
	"maps"
	"runtime"
	"slices"
	"sync"
	"testing"

	"github.com/godnn/godnn/internal/cpu/sched"
	"github.com/godnn/godnn/internal/engine/backend"
)

// A thread may return to a launch, whose Memo then says what its private memory holds.
func TestLaunchesSideBySideShareNoPrivateMemory(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2))
	const launches, tasks, bytes = 3, 4, 100
	var others sync.WaitGroup
	pieces := map[uintptr]bool{}
	others.Add(launches*tasks - 1)
	first := make(chan struct{})
	streams := make([]backend.Stream, launches)
	k := &compiled{Job: &sched.Job{Private: bytes, Phases: []sched.Phase{{
		Tasks: tasks,
		Stack: &sched.Stack{Job: func(int) *sched.Job { return nil }},
		Run: func(w *sched.Worker, _ int) {
			// The caller's first task outlasts the rest, which a worker of the pool thus takes.
			if w == &streams[0].(*stream).launch.workers[0].Worker {
				close(first)
				others.Wait()
				return
			}
			defer others.Done()
			<-first
			pieces[uintptr(w.Private)] = true
		},
	}}}}
	for i := range streams {
		streams[i] = &stream{threads: 2}
		Begin(streams[i], k, nil, backend.Region{})
	}
	new(Batch).Finish(k, streams)
	starts := slices.Sorted(maps.Keys(pieces))
	if len(starts) != launches || starts[1]-starts[0] < bytes || starts[2]-starts[1] < bytes {
		t.Errorf("%d launches that need %d bytes each had them at %v", launches, bytes, starts)
	}
}
