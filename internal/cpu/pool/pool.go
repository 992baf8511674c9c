// Package pool shares tasks between a caller and the helper goroutines of the process.
//
// Helpers spin for a moment after their work, because the next layer of a network is microseconds away, and then
// park. Callers divide GOMAXPROCS between them, so the pool never asks for more threads than there are.
package pool

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/cpu"
)

// spinTime is a few times what it costs to park and be woken.
const spinTime = 300 * time.Microsecond

// Job is work that has been cut into tasks.
type Job interface {
	// Do runs one task. A seat, from 0 to below the width given to [Team.Run], is held by one thread at a time.
	Do(seat, task int)
}

// Team runs the jobs of one caller, one at a time. The zero Team is ready for use.
type Team struct {
	job     Job
	seats   []seat
	helpers []*helper // helpers[i] was offered seat i+1
	working atomic.Int32
}

// seat holds a run of tasks. Its holder takes them from the front, and others steal from the back, so that a thread
// tends to meet the data that it left in its cache.
type seat struct {
	tasks atomic.Uint64 // the first in the high half, the end in the low
	team  *Team
	index int
	_     cpu.CacheLinePad
}

func (s *seat) take(front bool) (task int, ok bool) {
	for {
		old := s.tasks.Load()
		first, end := old>>32, old&(1<<32-1)
		switch {
		case first >= end:
			return 0, false
		case front && s.tasks.CompareAndSwap(old, old+1<<32):
			return int(first), true
		case !front && s.tasks.CompareAndSwap(old, old-1):
			return int(end - 1), true
		}
	}
}

func (s *seat) work() {
	t := s.team
	for i := range t.seats {
		from := &t.seats[(s.index+i)%len(t.seats)]
		for task, ok := from.take(i == 0); ok; task, ok = from.take(i == 0) {
			t.job.Do(s.index, task)
		}
	}
}

// Run does the tasks from 0 to below count, which fits 31 bits, on at most width threads, the caller's among them.
func (t *Team) Run(job Job, count, width int) {
	if width = min(width, count); width > 1 {
		defer callers.Add(-1)
		procs := runtime.GOMAXPROCS(0)
		if width = min(width, procs/int(callers.Add(1))); width > 1 {
			t.share(job, count, width, hire(procs-1))
			return
		}
	}
	for task := range count {
		job.Do(0, task)
	}
}

func (t *Team) share(job Job, count, width int, all []*helper) {
	if cap(t.seats) < width {
		t.seats = make([]seat, width)
	}
	t.job, t.seats, t.helpers = job, t.seats[:width], t.helpers[:0]
	for i := range t.seats {
		s := &t.seats[i]
		s.team, s.index = t, i
		s.tasks.Store(uint64(i*count/width)<<32 | uint64((i+1)*count/width))
	}
	for _, h := range all {
		if next := len(t.helpers) + 1; next < width && h.offer(&t.seats[next]) {
			t.helpers = append(t.helpers, h)
		}
	}
	t.seats[0].work()
	// Each helper that has taken its seat subtracts one, before or after it is counted here.
	for i, h := range t.helpers {
		if !h.mail.CompareAndSwap(&t.seats[i+1], nil) {
			t.working.Add(1)
		}
	}
	t.wait()
	t.job = nil
}

// wait returns when the helpers have finished their last tasks. If that takes long, one may need this thread.
func (t *Team) wait() {
	if t.working.Load() == 0 {
		return
	}
	for start := time.Now(); t.working.Load() != 0; {
		if time.Since(start) > spinTime {
			runtime.Gosched()
		}
	}
}

type helper struct {
	mail   atomic.Pointer[seat] // nil, a seat on offer, or busy
	parked atomic.Bool
	wake   chan struct{}
	_      cpu.CacheLinePad
}

var (
	busy    seat
	callers atomic.Int32
	hiring  sync.Mutex
	hired   atomic.Pointer[[]*helper]
)

// hire returns the first n helpers, and starts those that do not exist yet.
func hire(n int) []*helper {
	if all := hired.Load(); all != nil && len(*all) >= n {
		return (*all)[:n]
	}
	hiring.Lock()
	defer hiring.Unlock()
	var all []*helper
	if old := hired.Load(); old != nil {
		all = *old
	}
	for len(all) < n {
		h := &helper{wake: make(chan struct{}, 1)}
		all = append(all, h)
		go h.serve()
	}
	hired.Store(&all)
	return all[:n]
}

func (h *helper) offer(s *seat) bool {
	if !h.mail.CompareAndSwap(nil, s) {
		return false
	}
	if h.parked.Load() && h.parked.Swap(false) {
		h.wake <- struct{}{}
	}
	return true
}

func (h *helper) serve() {
	for {
		if s := h.next(); s == nil {
			h.park()
		} else {
			s.work()
			h.mail.Store(nil)
			s.team.working.Add(-1)
		}
	}
}

// next takes the seat that is offered within the time of a spin, if any.
func (h *helper) next() *seat {
	for start := time.Now(); time.Since(start) < spinTime; {
		if s := h.mail.Load(); s != nil && h.mail.CompareAndSwap(s, &busy) {
			return s
		}
	}
	return nil
}

func (h *helper) park() {
	h.parked.Store(true)
	if h.mail.Load() == nil || !h.parked.Swap(false) {
		<-h.wake
	}
}
