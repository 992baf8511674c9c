package cl

import "sync"

// A turns keeps the calls of a driver from overlapping, in the whole process.
type turns struct {
	sync.Mutex
	only traits // unless zero, a function with none of these needs no turn
}

var (
	// The simulator runs a queue on whichever thread flushes it, and one kernel at a time.
	oclgrindTurns turns

	// Intel's runtime for CPUs hangs or crashes in a build if another thread frees a program meanwhile.
	intelCPUTurns = turns{only: takesSignals | freesPrograms}
)

func (t *turns) include(f *functionInfo) bool {
	return t != nil && (t.only == 0 || f.traits&t.only != 0)
}
