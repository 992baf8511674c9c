package gpu

import (
	"sync"
	"time"

	"github.com/godnn/godnn/internal/gpu/cl"
)

// A retirement releases kernels. OpenCL promises to keep one for its queued launches, but a thread of NVIDIA's driver
// reads the arguments of a launched kernel that has been released, and one of Intel's runtime for CPUs frees its
// program, which must not happen during a build. There, a release waits for the queued work, and then for a time in
// which that thread can tidy up.
type retirement struct {
	context cl.Context
	grace   time.Duration // zero to release at once

	mu      sync.Mutex
	waiting []func()
}

func newRetirement(context cl.Context) *retirement {
	r := &retirement{context: context}
	if d := context.Device(); d.VendorID == cl.VendorNVIDIA || d.IsIntelCPU() {
		r.grace = 250 * time.Millisecond
	}
	return r
}

// retire calls release now, or with others in a batch.
func (r *retirement) retire(launched bool, release func()) {
	if r.grace == 0 || !launched {
		release()
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.waiting = append(r.waiting, release)
	if len(r.waiting) == 1 {
		time.AfterFunc(r.grace/8, r.releaseBatch)
	}
}

func (r *retirement) releaseBatch() {
	r.mu.Lock()
	batch := r.waiting
	r.waiting = nil
	r.mu.Unlock()
	afterQueuedWork(r.context, func() {
		time.Sleep(r.grace)
		for _, release := range batch {
			release()
		}
	})
}
