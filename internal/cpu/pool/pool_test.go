package pool

import (
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

type jobFunc func(thread, task int)

func (f jobFunc) Do(thread, task int) { f(thread, task) }

func withProcs(t *testing.T, n int) {
	t.Helper()
	old := runtime.GOMAXPROCS(n)
	t.Cleanup(func() { runtime.GOMAXPROCS(old) })
}

func TestEachTaskRunsOnceUnderManyCallers(t *testing.T) {
	withProcs(t, 8)
	var group sync.WaitGroup
	for range 3 {
		group.Go(func() {
			loop := ParallelFor{Ahead: Span{Start: 1, Bytes: 1 << 30}} // to prefetch what is not mapped does no harm
			for round := range 200 {
				width, runs := 1+round%9, make([]atomic.Int32, round)
				threads := make([]atomic.Bool, width)
				loop.Run(jobFunc(func(thread, task int) {
					if threads[thread].Swap(true) {
						t.Errorf("two threads hold thread %d", thread)
					}
					runs[task].Add(1)
					threads[thread].Store(false)
				}), len(runs), width)
				for task := range runs {
					if n := runs[task].Load(); n != 1 {
						t.Errorf("task %d of %d ran %d times", task, len(runs), n)
					}
				}
			}
		})
	}
	group.Wait()
}

// meet runs a job whose tasks all wait for one another, so that it ends only if each has its own thread.
func meet(loop *ParallelFor, threads int, then func()) {
	var arrived sync.WaitGroup
	arrived.Add(threads)
	loop.Run(jobFunc(func(thread, _ int) {
		arrived.Done()
		if arrived.Wait(); thread == 0 {
			then()
		}
	}), threads, threads)
}

// Kernels use no atomics. The race detector shows that the pool orders their stores on any processor.
func TestEachJobSeesThePlainStoresOfTheLast(t *testing.T) {
	withProcs(t, 4)
	const tasks, rounds = 16, 500
	var loop ParallelFor
	from, to := make([]int, tasks), make([]int, tasks)
	for round := range rounds {
		loop.Run(jobFunc(func(_, task int) {
			runtime.Gosched() // for the workers to get some
			to[task] = from[(task+tasks/2)%tasks] + 1
		}), tasks, 4)
		if slices.Min(to) != round+1 {
			t.Fatalf("round %d gives %v", round, to)
		}
		from, to = to, from
	}
}

func TestWorkersParkAndWake(t *testing.T) {
	withProcs(t, 4)
	var loop ParallelFor
	for range 3 {
		meet(&loop, 4, func() {})
		for _, h := range startWorkers(3) {
			for !h.parked.Load() {
				time.Sleep(spinTime)
			}
		}
	}
}

func TestWidthFollowsProcsAndCallers(t *testing.T) {
	alone := jobFunc(func(thread, _ int) {
		if runtime.Gosched(); thread != 0 {
			t.Errorf("thread %d was taken", thread)
		}
	})
	withProcs(t, 1)
	new(ParallelFor).Run(alone, 100, 8)
	withProcs(t, 3)
	meet(new(ParallelFor), 2, func() { new(ParallelFor).Run(alone, 100, 8) })
}

func TestRunDoesNotAllocate(t *testing.T) {
	withProcs(t, 2)
	var loop ParallelFor
	var before, after runtime.MemStats
	job := Job(jobFunc(func(int, int) {}))
	loop.Run(job, 8, 2)
	const runs = 1000 // testing.AllocsPerRun would set GOMAXPROCS to 1
	runtime.ReadMemStats(&before)
	for range runs {
		loop.Run(job, 8, 2)
	}
	if runtime.ReadMemStats(&after); after.Mallocs-before.Mallocs > runs/10 {
		t.Errorf("%d runs allocated %d times", runs, after.Mallocs-before.Mallocs)
	}
}

func BenchmarkRun(b *testing.B) {
	var loop ParallelFor
	job := Job(jobFunc(func(int, int) {}))
	for b.Loop() {
		loop.Run(job, 8, runtime.GOMAXPROCS(0))
	}
}

func TestCallersBorrowTheSameMemoryInTurn(t *testing.T) {
	const threads = 4
	withProcs(t, threads)
	var mu sync.Mutex
	lent := map[*byte]bool{}
	for range 20 {
		var loop ParallelFor
		var arrived sync.WaitGroup
		arrived.Add(threads)
		loop.Run(jobFunc(func(thread, _ int) {
			if thread == 0 {
				arrived.Done()
				arrived.Wait()
				return
			}
			memory := loop.Borrow(thread, 1000)
			memory[999] = byte(thread)
			arrived.Done()
			arrived.Wait()
			if memory[999] != byte(thread) || &loop.Borrow(thread, 10)[0] != &memory[0] {
				t.Errorf("thread %d does not have its memory to itself", thread)
			}
			mu.Lock()
			defer mu.Unlock()
			lent[&memory[0]] = true
		}), threads, threads)
	}
	if len(lent) != threads-1 {
		t.Errorf("%d workers lent %d pieces of memory", threads-1, len(lent))
	}
}
