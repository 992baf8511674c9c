package exec

import (
	"errors"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/godnn/godnn/internal/engine/backend"
	"github.com/godnn/godnn/tensor"
)

// runContext is the mutable state of a run, which TensorRT calls an execution context. A plan never changes, so
// concurrent runs share it, and each takes a context from the program's pool.
//
// A context stays bound to its latest plan, so that the next run of that plan allocates nothing:
//
//	run 1    lays the arenas out, binds every argument, and takes all steps
//	run 2    clones the kernels, so that a device can leave their arguments set; skips the hoisted steps
//	run 3... only applies the relocations, and launches
type runContext struct {
	stream  backend.Stream    // for the runs that are given none
	arena   backend.Workspace // for the values between inputs and outputs
	staging backend.Workspace // for copies of the inputs and outputs that kernels cannot use where they lie
	// lastRun, if set, marks the end of the latest run, on a stream of the caller's. The next one has to wait for it.
	lastRun    backend.Event
	lastNeeded time.Time // when a run last used most of the memory
	trimErr    error     // from freeing it, for close to report
	member     *member   // once a run has joined a batch

	// These depend on the plan, and are set by bind.
	plan        *Plan
	arenas      []backend.Region // in arena
	launches    []launch         // by step
	relocations []relocation
	runs        int  // how many in a row have succeeded; after one, the arena holds the hoisted values
	wasShort    bool // on a device, the latest took less than shortRun

	// These have an element for each port: the inputs, and then the outputs. Each run sets them in findPorts.
	ports       []backend.Region // the caller's memory
	kernelPorts []backend.Region // what kernels use: the same, or a part of staging
	staged      []bool           // whether those two differ
	stagedSizes []int            // the bytes in staging, or 0
	placed      []backend.Placed // the addresses, followed by those of any arenas of the caller's

	packed backend.Buffer // on the host: small inputs on their way to a device, as they are to lie in staging

	// These are the operands of the step that runs on the host.
	operands []backend.HostBuffer
	tensors  []*tensor.Tensor
}

// launch is the kernels of a step with their arguments.
type launch struct {
	kernels []backend.Kernel
	buffers []backend.Region
	scratch backend.Region
}

// relocation is a kernel's argument that lies in a port, and so has to be set in each run.
type relocation struct {
	argument     *backend.Region
	port, offset int
}

// contextPool holds the idle contexts.
type contextPool struct {
	// running is held for reading by each run, so that closing can wait for them.
	running sync.RWMutex
	mu      sync.Mutex
	idle    []*runContext
	timer   *time.Timer // set while idle contexts hold much memory
	closed  bool
}

// take returns a context, if possible one that is bound to the plan already.
func (p *contextPool) take(plan *Plan) (*runContext, error) {
	p.running.RLock()
	if p.closed {
		p.running.RUnlock()
		return nil, errClosed
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.idle) == 0 {
		return new(runContext), nil
	}
	i := slices.IndexFunc(p.idle, func(c *runContext) bool { return c.plan == plan })
	if i < 0 {
		i = len(p.idle) - 1
	}
	c := p.idle[i]
	p.idle = slices.Delete(p.idle, i, i+1)
	return c, nil
}

// put takes a context back, which must not keep the caller's memory alive.
func (p *contextPool) put(c *runContext) {
	clear(c.ports)
	clear(c.kernelPorts)
	clear(c.operands[:cap(c.operands)])
	clear(c.tensors[:cap(c.tensors)])
	for _, r := range c.relocations {
		*r.argument = backend.Region{}
	}
	watch := c.trim()
	p.mu.Lock()
	p.idle = append(p.idle, c)
	if watch {
		p.watch()
	}
	p.mu.Unlock()
	p.running.RUnlock()
}

// close waits for the runs in progress, and frees all contexts.
func (p *contextPool) close() (err error) {
	p.running.Lock()
	defer p.running.Unlock()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.timer != nil {
		p.timer.Stop()
	}
	for _, c := range p.idle {
		err = errors.Join(err, c.trimErr)
		for _, resource := range []io.Closer{&c.arena, &c.staging, c.lastRun, c.stream} {
			if resource != nil {
				err = errors.Join(err, resource.Close())
			}
		}
	}
	p.idle, p.closed = nil, true
	return err
}

// start returns where a buffer lies, unless that is in an input or an output.
func (b *buffer) start(arenas []backend.Region) backend.Region {
	if !b.isUsed {
		return b.region
	}
	return arenas[b.arena].At(b.offset)
}

// bind works out the arguments of every launch of a plan.
func (c *runContext) bind(plan *Plan, arenas []backend.Region) {
	c.plan, c.runs, c.wasShort = plan, 0, false
	c.relocations = c.relocations[:0]
	c.launches = slices.Grow(c.launches[:0], len(plan.steps))[:len(plan.steps)]
	for i, s := range plan.steps {
		l := &c.launches[i]
		l.kernels, l.buffers = nil, l.buffers[:0]
		if s.job == nil || s.runsOnHost() {
			continue
		}
		l.kernels = s.job.built.Compiled
		extents := s.operandExtents()
		for _, operand := range s.job.operands {
			l.buffers = append(l.buffers, extents[operand].buffer.start(arenas).At(extents[operand].offset))
		}
		l.buffers, l.scratch = s.bindScratch(l.buffers, arenas)
		// Only now can a pointer into the buffers be kept, as they have stopped growing.
		for j, operand := range s.job.operands {
			e := extents[operand]
			if e.buffer.storage == external {
				c.relocations = append(c.relocations, relocation{&l.buffers[j], e.buffer.port, e.offset})
			}
		}
	}
}

// bindScratch appends the regions of the job's temps, and returns them with the kernels' own scratch.
func (s *step) bindScratch(buffers, arenas []backend.Region) ([]backend.Region, backend.Region) {
	switch len(s.scratch) {
	case 0:
		return s.job.built.Bind(buffers, backend.Region{})
	case 1:
		return s.job.built.Bind(buffers, s.scratch[0].start(arenas))
	}
	for _, piece := range s.scratch {
		buffers = append(buffers, piece.start(arenas))
	}
	return buffers, buffers[len(buffers)-1]
}

// cloneKernels gives each launch kernels of its own, whose arguments an engine can then leave bound.
func (c *runContext) cloneKernels() error {
	for i := range c.launches {
		kernels := slices.Clone(c.launches[i].kernels)
		for j, shared := range kernels {
			var err error
			if kernels[j], err = shared.Clone(); err != nil {
				return err
			}
		}
		c.launches[i].kernels = kernels
	}
	return nil
}
