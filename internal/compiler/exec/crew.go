package exec

import "sync"

// crew does tasks while its owner is still finding more. On the CPU a build takes about as long as it takes to wake
// a goroutine and grow its stack, so each helper does many.
type crew struct {
	tasks   chan func()
	vacant  int // how many more helpers may start
	helpers sync.WaitGroup
}

// newCrew returns a crew of at most so many threads, its owner's among them.
func newCrew(threads int) *crew {
	const mostWaiting = 256
	return &crew{tasks: make(chan func(), mostWaiting), vacant: threads - 1}
}

func (c *crew) add(task func()) {
	// The owner will do one task at least, so a single one needs no helper.
	if c.vacant > 0 && len(c.tasks) > 0 {
		c.vacant--
		c.helpers.Go(c.work)
	}
	select {
	case c.tasks <- task:
	default:
		task()
	}
}

func (c *crew) work() {
	for task := range c.tasks {
		task()
	}
}

// finish returns when every task is done.
func (c *crew) finish() {
	close(c.tasks)
	c.work()
	c.helpers.Wait()
}

// abandon drops the tasks that have not begun, and waits for the others.
func (c *crew) abandon() {
	close(c.tasks)
	for range c.tasks {
		continue
	}
	c.helpers.Wait()
}
