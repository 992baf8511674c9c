package pool

import (
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

type jobFunc func(seat, task int)

func (f jobFunc) Do(seat, task int) { f(seat, task) }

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
			var team Team
			for round := range 200 {
				width, runs := 1+round%9, make([]atomic.Int32, round)
				seats := make([]atomic.Bool, width)
				team.Run(jobFunc(func(seat, task int) {
					if seats[seat].Swap(true) {
						t.Errorf("two threads hold seat %d", seat)
					}
					runs[task].Add(1)
					seats[seat].Store(false)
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
func meet(team *Team, threads int, then func()) {
	var arrived sync.WaitGroup
	arrived.Add(threads)
	team.Run(jobFunc(func(seat, _ int) {
		arrived.Done()
		if arrived.Wait(); seat == 0 {
			then()
		}
	}), threads, threads)
}

func TestHelpersParkAndWake(t *testing.T) {
	withProcs(t, 4)
	var team Team
	for range 3 {
		meet(&team, 4, func() {})
		for _, h := range hire(3) {
			for !h.parked.Load() {
				time.Sleep(spinTime)
			}
		}
	}
}

func TestWidthFollowsProcsAndCallers(t *testing.T) {
	alone := jobFunc(func(seat, _ int) {
		if runtime.Gosched(); seat != 0 {
			t.Errorf("seat %d was taken", seat)
		}
	})
	withProcs(t, 1)
	new(Team).Run(alone, 100, 8)
	withProcs(t, 3)
	meet(new(Team), 2, func() { new(Team).Run(alone, 100, 8) })
}

func TestRunDoesNotAllocate(t *testing.T) {
	withProcs(t, 2)
	var team Team
	var before, after runtime.MemStats
	job := Job(jobFunc(func(int, int) {}))
	team.Run(job, 8, 2)
	const runs = 1000 // testing.AllocsPerRun would set GOMAXPROCS to 1
	runtime.ReadMemStats(&before)
	for range runs {
		team.Run(job, 8, 2)
	}
	if runtime.ReadMemStats(&after); after.Mallocs-before.Mallocs > runs/10 {
		t.Errorf("%d runs allocated %d times", runs, after.Mallocs-before.Mallocs)
	}
}

func BenchmarkRun(b *testing.B) {
	var team Team
	job := Job(jobFunc(func(int, int) {}))
	for b.Loop() {
		team.Run(job, 8, runtime.GOMAXPROCS(0))
	}
}
