package sched

import (
	"math/rand/v2"
	"slices"
	"testing"
	"unsafe"
)

func TestTasksCoverItemsOnce(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		items, threads := 1+random.IntN(1<<random.IntN(12)), 1+random.IntN(70)
		tasks := Target{Threads: threads}.Tasks(items, float64(random.Int64N(1<<random.IntN(40))))
		visits, sizes := make([]int, items), make([]int, tasks)
		for task := range tasks {
			for item, end := Split(items, tasks, task); item < end; item++ {
				visits[item]++
				sizes[task]++
			}
		}
		if slices.Min(visits) != 1 || slices.Max(visits) != 1 {
			t.Fatalf("%d tasks visit %d items %v times", tasks, items, visits)
		}
		if slices.Min(sizes) == 0 || slices.Max(sizes)-slices.Min(sizes) > 1 {
			t.Fatalf("%d items make tasks of %v", items, sizes)
		}
	}
}

func TestCombinedJobsRunEachTaskOnce(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		var job Job
		var got, want [6][5]int // by part and task
		for part := range got {
			phase := Phase{Tasks: random.IntN(6), Run: func(_ *Worker, task int) { got[part][task]++ }}
			wanted := true
			switch random.IntN(3) {
			case 0:
				job.Append(&Job{Phases: []Phase{phase}})
			case 1:
				job.Alongside(phase)
			default:
				wanted = random.IntN(2) == 0
				job.AppendWhen(&Job{Phases: []Phase{phase}}, func([]unsafe.Pointer) bool { return wanted })
			}
			for task := 0; wanted && task < phase.Tasks; task++ {
				want[part][task] = 1
			}
		}
		for _, phase := range job.Phases {
			for task := 0; task < phase.Tasks && (phase.When == nil || phase.When(nil)); task++ {
				phase.Run(nil, task)
			}
		}
		if got != want {
			t.Fatalf("the tasks ran %v times, want %v", got, want)
		}
	}
}
