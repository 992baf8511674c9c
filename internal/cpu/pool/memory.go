package pool

import (
	"unsafe"
	"weak"

	"github.com/godnn/godnn/internal/base/hostmem"
)

// alignment suits the widest vectors.
const alignment = 64

// memory is what a worker lends to each job in turn. It is collected when none of them points to it any more.
type memory struct {
	start weak.Pointer[byte]
	bytes int
}

// Borrow returns memory of the worker that runs a thread other than the caller's, for that thread's tasks until
// [ParallelFor.Run] returns. It is the same memory each time, as long as the job points to it and asks for no more.
// Jobs that kept their own would need it for every pair of caller and worker.
func (p *ParallelFor) Borrow(thread, bytes int) []byte {
	m := p.deques[thread].memory
	if start := m.start.Value(); start != nil && bytes <= m.bytes || bytes == 0 {
		return unsafe.Slice(start, bytes)
	}
	fresh := hostmem.Aligned(bytes, alignment)
	*m = memory{weak.Make(&fresh[0]), bytes}
	return fresh
}
