package exec

import (
	"cmp"
	"errors"
	"math"
	"slices"
	"sync"

	"github.com/godnn/godnn/internal/engine/backend"
)

// worker is what one run at a time needs. It stays bound to its latest plan.
type worker struct {
	stream         backend.Stream
	arena, staging backend.Workspace
	arenas         []backend.Region // of the plan, in arena
	// busy, if set, marks the end of the worker's latest run, on a stream that is not its own.
	busy backend.Event

	plan *Plan
	// runs counts the consecutive runs of the plan. After the first, the arena holds the hoisted values.
	runs int
	// isBrief says that the plan's latest run took less than briefRun.
	isBrief bool
	// ports has where the caller's inputs and outputs are, and reachable where the kernels find them.
	ports, reachable []backend.Region
	staged           []bool           // whether those two differ
	placed           []backend.Placed // the ports, and then any arenas of the caller's
	stagedSizes      []int            // of each port, or 0
	launches         []launch         // by step
	patches          []patch
}

// launch is the kernels of a step with their arguments.
type launch struct {
	kernels []backend.Kernel
	buffers []backend.Region
	scratch backend.Region
}

// patch is an argument that lies in an input or an output, and so changes with each run.
type patch struct {
	argument     *backend.Region
	port, offset int
}

// pool holds the idle workers.
type pool struct {
	// running is held for reading by each run, so that closing can wait for them.
	running sync.RWMutex
	mu      sync.Mutex
	idle    []*worker
	closed  bool
}

// take returns a worker, if possible one that is bound to the plan already.
func (p *pool) take(plan *Plan) (*worker, error) {
	p.running.RLock()
	if p.closed {
		p.running.RUnlock()
		return nil, errClosed
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.idle) == 0 {
		return new(worker), nil
	}
	i := slices.IndexFunc(p.idle, func(w *worker) bool { return w.plan == plan })
	if i < 0 {
		i = len(p.idle) - 1
	}
	w := p.idle[i]
	p.idle = slices.Delete(p.idle, i, i+1)
	return w, nil
}

func (p *pool) put(w *worker) {
	// The worker must not keep the caller's memory alive.
	clear(w.ports)
	clear(w.reachable)
	for _, patch := range w.patches {
		*patch.argument = backend.Region{}
	}
	p.mu.Lock()
	p.idle = append(p.idle, w)
	p.mu.Unlock()
	p.running.RUnlock()
}

func (p *pool) close() (err error) {
	p.running.Lock()
	defer p.running.Unlock()
	for _, w := range p.idle {
		for _, resource := range []interface{ Close() error }{&w.arena, &w.staging, w.busy, w.stream} {
			if resource != nil {
				err = errors.Join(err, resource.Close())
			}
		}
	}
	p.idle, p.closed = nil, true
	return err
}

// roomyBytes returns the size up to which working memory leaves room as it grows: the next length may be longer still.
func (p *Program) roomyBytes() int {
	return cmp.Or(p.options.MemoryLimit, math.MaxInt) - p.constantBytes
}

// start returns where a buffer lies, unless that is in an input or an output.
func (b *buffer) start(arenas []backend.Region) backend.Region {
	if !b.isUsed {
		return b.region
	}
	return arenas[b.arena].At(b.offset)
}

func (p place) region(arenas []backend.Region) backend.Region {
	offset, _ := p.bytes()
	return p.buffer.start(arenas).At(offset)
}

// bind works out the arguments of every launch of a plan.
func (w *worker) bind(plan *Plan, arenas []backend.Region) {
	w.plan, w.runs, w.isBrief, w.patches = plan, 0, false, w.patches[:0]
	w.launches = slices.Grow(w.launches[:0], len(plan.steps))[:len(plan.steps)]
	for i, s := range plan.steps {
		l := &w.launches[i]
		if l.kernels, l.buffers = nil, l.buffers[:0]; s.job == nil {
			continue
		}
		for _, operand := range s.job.operands {
			l.buffers = append(l.buffers, s.operand(operand).region(arenas))
		}
		l.buffers, l.scratch = s.bindScratch(l.buffers, arenas)
		l.kernels = s.job.built.Compiled
		for j, operand := range s.job.operands {
			if p := s.operand(operand); p.buffer.storage == external {
				offset, _ := p.bytes()
				w.patches = append(w.patches, patch{&l.buffers[j], p.buffer.port, offset})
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

// ownKernels gives each launch kernels of its own, whose arguments an engine can then leave bound.
func (w *worker) ownKernels() error {
	for i := range w.launches {
		kernels := slices.Clone(w.launches[i].kernels)
		for j, shared := range kernels {
			var err error
			if kernels[j], err = shared.Clone(); err != nil {
				return err
			}
		}
		w.launches[i].kernels = kernels
	}
	return nil
}
