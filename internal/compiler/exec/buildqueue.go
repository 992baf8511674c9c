package exec

import "sync"

// buildQueue builds kernels while the planner is still finding more. On the CPU a build takes about as long as it takes
// to wake a goroutine and grow its stack, so each worker does many.
type buildQueue struct {
	tasks     chan func()
	unstarted int // how many more workers may start
	workers   sync.WaitGroup
}

// newBuildQueue returns a queue that uses at most so many threads, the planner's among them.
func newBuildQueue(threads int) *buildQueue {
	capacity := 256
	if threads == 1 {
		capacity = 0 // each task is done as it is added
	}
	return &buildQueue{tasks: make(chan func(), capacity), unstarted: threads - 1}
}

func (q *buildQueue) add(task func()) {
	// The planner will do one task at least, so a single one needs no worker.
	if q.unstarted > 0 && len(q.tasks) > 0 {
		q.unstarted--
		q.workers.Go(q.work)
	}
	select {
	case q.tasks <- task:
	default:
		task()
	}
}

func (q *buildQueue) work() {
	for task := range q.tasks {
		task()
	}
}

// finish returns when every task is done.
func (q *buildQueue) finish() {
	close(q.tasks)
	q.work()
	q.workers.Wait()
}

// abandon drops the tasks that have not begun, and waits for the others.
func (q *buildQueue) abandon() {
	close(q.tasks)
	for range q.tasks {
		continue
	}
	q.workers.Wait()
}
