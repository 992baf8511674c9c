// Package sched is what the CPU engine and its implementations agree on. An implementation turns a kernel into a
// [Job]: phases of independent tasks, which the engine spreads over threads.
package sched

import (
	"math"
	"sync/atomic"
	"unsafe"

	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/cpu/vec"
	"github.com/godnn/godnn/internal/kernel"
)

// Target is the machine that a job is made for.
type Target struct {
	ISA     vec.ISA
	Threads int
	L1, L2  int // bytes of data cache that one core has
	// Lag is how much longer the slowest core takes than the fastest: 0 if they are alike.
	Lag float64
	// Compile compiles a simplified loop with the first implementation that accepts it, for use with [Job.Append].
	Compile func(*kernel.Loop) (*Job, error)
}

// Job is a compiled kernel. Several launches may run it at once, so all that changes belongs in the [Worker].
type Job struct {
	Name    string  // such as "contraction:6x16"; the engine puts the instruction set in front
	Phases  []Phase // each finishes before the next begins
	Shared  int     // the bytes at Worker.Shared
	Private int     // the bytes at Worker.Private
	// Temporaries are further buffers, in scratch memory, through which the phases can pass tensors.
	Temporaries []Temporary
}

// Temporary is a buffer whose number is above all those of the kernel.
type Temporary struct{ Buffer, Bytes int }

// Append adds the phases of another job, and makes room for what they need.
func (j *Job) Append(next *Job) {
	j.Phases, j.Temporaries = append(j.Phases, next.Phases...), append(j.Temporaries, next.Temporaries...)
	j.Shared, j.Private = max(j.Shared, next.Shared), max(j.Private, next.Private)
}

// AppendWhen is Append for phases that only some data needs.
func (j *Job) AppendWhen(next *Job, when func(buffers []unsafe.Pointer) bool) {
	for i := range next.Phases {
		next.Phases[i].When = when
	}
	j.Append(next)
}

// Alongside adds tasks that are independent of the last phase to it, which spares a wait. They must not use Memo.
func (j *Job) Alongside(extra Phase) {
	if len(j.Phases) == 0 || j.Phases[len(j.Phases)-1].When != nil {
		j.Phases = append(j.Phases, extra)
		return
	}
	last := j.Phases[len(j.Phases)-1]
	j.Phases[len(j.Phases)-1] = Phase{Tasks: last.Tasks + extra.Tasks, Run: func(w *Worker, task int) {
		if task < last.Tasks {
			last.Run(w, task)
		} else {
			extra.Run(w, task-last.Tasks)
		}
	}}
}

// NewTemporary adds a temporary buffer for a kernel with some views, and returns its number.
func (j *Job) NewTemporary(views []kernel.View, bytes int) int {
	buffer := 0
	for _, v := range views {
		buffer = max(buffer, v.Buffer+1)
	}
	j.Temporaries = append(j.Temporaries, Temporary{buffer, bytes})
	return buffer
}

// Phase is a set of tasks that may run in any order and on any thread. No result may depend on which.
// Each thread starts on its own run of consecutive tasks.
type Phase struct {
	Tasks int
	Run   func(w *Worker, task int)
	// When, if set, tells from the buffers whether the phase is to run at all.
	When func(buffers []unsafe.Pointer) bool
	// Streams, if set, is memory that the tasks read once and in their order, and that they mostly wait for.
	Streams Span
	// Stack is set if the phase is a product of one row.
	Stack *Stack
}

// Stack lets several launches of a job take a phase as one product, with a row for each. No bit of a result changes.
type Stack struct {
	Common []int // the buffers that must be the same in all of them
	// Job returns the one phase that does the work of 2 to [MostStacked] launches, or nil if there is none.
	Job func(rows int) *Job
}

// MostStacked is the most rows of a [Stack]. By then arithmetic takes far longer than reading the weights.
const MostStacked = 16

// Span is some bytes of a buffer.
type Span struct{ Buffer, Offset, Bytes int }

// Worker is what one thread has during a launch. Shared and Private are aligned to 64 bytes, hold no Go pointers,
// and start with undefined contents.
type Worker struct {
	Buffers []unsafe.Pointer // indexed by View.Buffer
	Shared  unsafe.Pointer   // the launch's scratch memory
	Private unsafe.Pointer   // this thread's own, kept from task to task within a phase
	// Memo is zero when a phase begins. Tasks note in it what they have left in Private.
	Memo     [2]int
	BadIndex *atomic.Bool // set to fail the launch
	// Ended, if set, reports whether the launch has been cancelled. No task starts after that, so only one that can take
	// much longer than [LongTask] need ask. It may then return with its work undone.
	Ended func() bool
	// Rows has the Buffers of each launch in the job of a [Stack], and is otherwise empty. The first are the worker's.
	Rows [][]unsafe.Pointer
}

// HasEnded is Ended for any worker.
func (w *Worker) HasEnded() bool { return w.Ended != nil && w.Ended() }

// LongTask is the time, in nanoseconds, beyond which work is cut up even for one thread, so that it can be cancelled.
const LongTask = 2e6

// taskNanos is about the least work that is worth handing to another thread.
const taskNanos = 3000

// Tasks returns how many tasks to cut some items into, given a rough time for all of them on one thread.
// Each thread gets several, so that a slow one can be relieved.
func (t Target) Tasks(items int, nanos float64) int {
	const perThread = 4
	tasks := int(min(nanos/taskNanos, float64(perThread*t.Threads)*(1+t.Lag)))
	if tasks > t.Threads {
		tasks -= tasks % t.Threads
	}
	if t.Threads == 1 {
		tasks = 1
	}
	return max(1, min(max(tasks, int(min(nanos/LongTask, math.MaxInt32))), items))
}

// Split returns the items [first, end) of one of some even parts.
func Split(items, parts, part int) (first, end int) {
	each, extra := items/parts, items%parts
	return part*each + min(part, extra), (part+1)*each + min(part+1, extra)
}

// Arena lays out the parts of shared or private memory. Its value is their size so far.
type Arena int

// Take returns the offset of a new part, aligned to a cache line.
func (a *Arena) Take(bytes int) int {
	offset := int(*a)
	*a += Arena(ints.RoundUp(bytes, 64))
	return offset
}

// Slice returns the n elements that lie some bytes from an address.
func Slice[T any](base unsafe.Pointer, offset, n int) []T {
	return unsafe.Slice((*T)(unsafe.Add(base, offset)), n)
}

// RunOf returns the run [first, end) of a group, given the ends of a [kernel.Ragged], which lie some elements from an address.
func RunOf(base unsafe.Pointer, offset, group int) (first, end int) {
	ends := Slice[int32](base, 4*offset, group+1)
	if group > 0 {
		first = int(ends[group-1])
	}
	return first, int(ends[group])
}
