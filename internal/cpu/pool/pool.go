// Package pool is a fork-join thread pool with work stealing, shared by the whole process.
//
// Workers spin for a moment after their work, because the next layer of a network is microseconds away, and then
// park. Callers divide GOMAXPROCS between them, so the pool never asks for more threads than there are.
//
// A job reaches a worker only through its mailbox, and the results return only through the count of those at work.
// Both are atomics, which order all of a thread's earlier stores, even on Arm, and even those of generated code.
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
	// Do runs one task. A thread's number is below the width given to [ParallelFor.Run], and no two share one.
	Do(thread, task int)
}

// ParallelFor runs the jobs of one caller, one at a time. The zero value is ready for use.
type ParallelFor struct {
	// Ahead, if set, is what a later job will read, in even shares. Threads prefetch theirs while they wait.
	Ahead Span

	job     Job
	deques  []deque   // by thread; the first is the caller's
	workers []*worker // workers[i] was offered deques[i+1]
	working atomic.Int32
}

// deque holds a range of tasks. Its owner takes them from the front, and others steal from the back, so that a thread
// tends to meet the data that it left in its cache.
type deque struct {
	tasks  atomic.Uint64 // the first in the high half, the end in the low
	loop   *ParallelFor
	thread int
	memory *memory // of the worker that took the deque
	_      cpu.CacheLinePad
}

func (d *deque) take(front bool) (task int, ok bool) {
	for {
		old := d.tasks.Load()
		first, end := old>>32, old&(1<<32-1)
		switch {
		case first >= end:
			return 0, false
		case front && d.tasks.CompareAndSwap(old, old+1<<32):
			return int(first), true
		case !front && d.tasks.CompareAndSwap(old, old-1):
			return int(end - 1), true
		}
	}
}

// work runs the tasks of the deque, and then steals from each of the others.
func (d *deque) work() {
	p := d.loop
	for i := range p.deques {
		from := &p.deques[(d.thread+i)%len(p.deques)]
		for task, ok := from.take(i == 0); ok; task, ok = from.take(i == 0) {
			p.job.Do(d.thread, task)
		}
	}
}

// Run does the tasks from 0 to below count, which fits 31 bits, on at most width threads, the caller's among them.
func (p *ParallelFor) Run(job Job, count, width int) {
	if width > 1 && count > 1 {
		defer callers.Add(-1)
		procs := runtime.GOMAXPROCS(0)
		width = min(width, count, procs/int(callers.Add(1)))
		if width > 1 {
			p.fork(job, count, width, startWorkers(procs-1))
			p.deques[0].work()
			p.join()
			return
		}
	}
	for task := range count {
		job.Do(0, task)
	}
}

// fork deals out the tasks, and offers all deques but the first to idle workers.
func (p *ParallelFor) fork(job Job, count, width int, all []*worker) {
	if cap(p.deques) < width {
		p.deques = make([]deque, width)
	}
	p.job, p.deques, p.workers = job, p.deques[:width], p.workers[:0]
	for i := range p.deques {
		d := &p.deques[i]
		d.loop, d.thread = p, i
		d.tasks.Store(uint64(i*count/width)<<32 | uint64((i+1)*count/width))
	}
	for _, w := range all {
		next := len(p.workers) + 1
		if next < width && w.offer(&p.deques[next]) {
			p.workers = append(p.workers, w)
		}
	}
}

// join withdraws the offers that are still open, and waits for the workers that took theirs.
func (p *ParallelFor) join() {
	// Each of those subtracts one, before or after it is counted here.
	for i, w := range p.workers {
		if !w.mailbox.CompareAndSwap(&p.deques[i+1], nil) {
			p.working.Add(1)
		}
	}
	if p.working.Load() != 0 {
		ahead := p.Ahead.share(0, len(p.deques))
		for start := time.Now(); p.working.Load() != 0; ahead.idle() {
			if time.Since(start) > spinTime { // a worker may need this thread
				runtime.Gosched()
			}
		}
	}
	p.job = nil
}

type worker struct {
	mailbox atomic.Pointer[deque] // nil, a deque on offer, or busy
	parked  atomic.Bool
	yields  atomic.Bool // it is to park without spinning
	wake    chan struct{}
	_       cpu.CacheLinePad
	ahead   Span
	memory  memory
	_       cpu.CacheLinePad
}

var (
	busy      deque
	callers   atomic.Int32
	workersMu sync.Mutex
	workers   []*worker
)

// startWorkers returns the first n workers, and starts those that do not exist yet.
func startWorkers(n int) []*worker {
	workersMu.Lock()
	defer workersMu.Unlock()
	for len(workers) < n {
		w := &worker{wake: make(chan struct{}, 1)}
		workers = append(workers, w)
		go w.serve()
	}
	return workers[:n]
}

// Yield has the workers stop spinning, for a caller who has given their threads other goroutines to run.
func Yield() {
	workersMu.Lock()
	defer workersMu.Unlock()
	for _, w := range workers {
		w.yields.Store(true)
	}
}

func (w *worker) offer(d *deque) bool {
	if !w.mailbox.CompareAndSwap(nil, d) {
		return false
	}
	if w.parked.Load() && w.parked.Swap(false) {
		w.wake <- struct{}{}
	}
	return true
}

func (w *worker) serve() {
	for {
		for d := w.spin(); d != nil; d = w.spin() {
			d.memory = &w.memory
			d.work()
			if d.loop.Ahead.Bytes > 0 {
				w.ahead = d.loop.Ahead.share(d.thread, len(d.loop.deques))
			}
			w.mailbox.Store(nil)
			d.loop.working.Add(-1)
		}
		w.park()
	}
}

// spin takes the deque that is offered within spinTime, if any.
func (w *worker) spin() *deque {
	for start := time.Now(); time.Since(start) < spinTime && !w.yields.Load(); w.ahead.idle() {
		d := w.mailbox.Load()
		if d != nil && w.mailbox.CompareAndSwap(d, &busy) {
			return d
		}
	}
	return nil
}

func (w *worker) park() {
	w.parked.Store(true)
	if w.mailbox.Load() == nil || !w.parked.Swap(false) {
		<-w.wake
	}
	w.yields.Store(false)
}
