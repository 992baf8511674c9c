package cpu

import (
	"unsafe"

	"github.com/godnn/godnn/internal/cpu/pool"
	"github.com/godnn/godnn/internal/cpu/sched"
	"github.com/godnn/godnn/internal/engine/backend"
)

// MostInBatch is the most launches that a [Batch] takes.
const MostInBatch = sched.MostStacked

// Stacks reports whether a kernel is a product of one row, whose launches are faster in a [Batch].
// They must then have the same memory in the common buffers.
func Stacks(k backend.Kernel) (common []int, ok bool) {
	c, isOurs := k.(*compiled)
	if !isOurs || c.checks != nil {
		return nil, false
	}
	for _, phase := range c.Phases {
		if phase.Stack != nil {
			common, ok = append(common, phase.Stack.Common...), true
		}
	}
	return common, ok
}

// ownPhases returns how many phases come before the first that stacks.
func (c *compiled) ownPhases() int {
	for i := range c.Phases {
		if c.Phases[i].Stack != nil {
			return i
		}
	}
	return len(c.Phases)
}

// Begin launches a kernel that checks no indices, as far as its product. [Batch.Finish] has to come next on the stream.
func Begin(on backend.Stream, k backend.Kernel, buffers []backend.Region, scratch backend.Region) {
	s, c := on.(*stream), k.(*compiled)
	s.begin(c, buffers, scratch)
	s.run(c.Phases[:c.ownPhases()])
}

// Batch finishes several launches of a kernel, each of which gets the bits that it gets alone. It has one user at a time.
type Batch struct {
	parallel pool.ParallelFor
	active   []*launch // those that take the running phase
	history  lookahead
	tasks    int // of each
	rows     [][]unsafe.Pointer
}

// Do implements [pool.Job].
func (b *Batch) Do(thread, task int) { b.active[task/b.tasks].Do(thread, task%b.tasks) }

// Finish ends what [Begin] has begun on up to [MostInBatch] streams.
func (b *Batch) Finish(k backend.Kernel, streams []backend.Stream) {
	c := k.(*compiled)
	for i := c.ownPhases(); i < len(c.Phases); i++ {
		phase := &c.Phases[i]
		b.active = b.active[:0]
		for _, s := range streams {
			l := s.(*stream).launch
			if phase.When == nil || phase.When(l.buffers) {
				b.active = append(b.active, l)
			}
		}
		if len(b.active) > 0 {
			b.run(phase, c.Private, streams[0].(*stream))
		}
	}
	for _, s := range streams {
		s.(*stream).launch.forget(c)
	}
}

// run takes a phase for the active launches: as one product if it can be, and otherwise side by side.
func (b *Batch) run(phase *sched.Phase, private int, s *stream) {
	b.rows = b.rows[:0]
	if phase.Stack != nil && len(b.active) > 1 {
		if job := phase.Stack.Job(len(b.active)); job != nil {
			for _, l := range b.active {
				b.rows = append(b.rows, l.buffers)
			}
			phase, private, b.active = &job.Phases[0], job.Private, b.active[:1]
		}
	}
	b.tasks = phase.Tasks
	width := s.width(b.tasks * len(b.active))
	for i, l := range b.active {
		l.private, l.rows = private, b.rows
		l.beginPhase(phase, width, loan{&b.parallel, i, len(b.active)})
	}
	b.parallel.Ahead = b.history.afterPhase(phase, b.active[0].buffers, width)
	b.parallel.Run(b, b.tasks*len(b.active), width)
}
