package graph

import (
	"context"
	"errors"
	"sync"
	"unsafe"

	"github.com/godnn/godnn"
	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/compiler/exec"
	"github.com/godnn/godnn/internal/engine"
	"github.com/godnn/godnn/internal/engine/backend"
)

// Allocator provides the arena of each run: the memory of all values between the inputs and the outputs. A run asks
// for several if one would exceed the device's limit for a buffer. Concurrent runs call it concurrently.
type Allocator interface {
	// Alloc returns memory of the graph's engine whose descriptor has at least the given size.
	Alloc(bytes int) (*godnn.Memory, error)
	// Free takes the memory back. It may be used again once the event has happened, as a nil one has.
	Free(m *godnn.Memory, after *godnn.Event)
}

// WithAllocator takes arenas from an allocator. By default a compiled graph keeps those of each concurrent run.
func WithAllocator(a Allocator) Option { return func(s *settings) { s.allocator = a } }

// lease is the arenas that a run has from an allocator.
type lease struct {
	memories []*godnn.Memory
	regions  []backend.Region
}

var leases = sync.Pool{New: func() any { return new(lease) }}

// engineMemories converts a list of handles in place, since a run allocates nothing. Go converts only one at a time.
func engineMemories(list []*godnn.Memory) []*engine.Memory {
	return *(*[]*engine.Memory)(unsafe.Pointer(&list))
}

// begin returns a call, and what it has from the caller's allocator, if anything. That is to be released even after an error.
func (p *Plan) begin(inputs, outputs []*godnn.Memory) (call exec.Call, l *lease, err error) {
	if err := p.usable(); err != nil {
		return call, nil, err
	}
	call = exec.Call{In: engineMemories(inputs), Out: engineMemories(outputs)}
	if p.compiled.allocator == nil || len(p.plan.ArenaSizes) == 0 {
		return call, nil, nil
	}
	l = leases.Get().(*lease)
	for i, bytes := range p.plan.ArenaSizes {
		arena, err := p.compiled.allocator.Alloc(bytes)
		if err != nil {
			return call, l, p.plan.ArenaError(i, err)
		}
		if arena != nil {
			l.memories = append(l.memories, arena)
		}
		m := (*engine.Memory)(arena)
		if err := m.UsableBy(p.compiled.engine); err != nil {
			return call, l, errs.Invalid("the allocator's memory: %w", err)
		}
		if size := arena.Desc().Size(); size < bytes {
			return call, l, errs.Invalid("the allocator gave %d bytes, but %d are needed", size, bytes)
		}
		l.regions = append(l.regions, m.Region())
	}
	call.Arenas = l.regions
	return call, l, nil
}

// release frees the arenas, each with an event of its own, since the allocator may close it. With no stream, their
// work has ended.
func (p *Plan) release(ctx context.Context, l *lease, stream *godnn.Stream) (err error) {
	if l == nil {
		return nil
	}
	for _, arena := range l.memories {
		var done *godnn.Event
		if stream != nil && err == nil {
			if done, err = stream.Record(); err != nil {
				err = errors.Join(err, stream.Wait(context.WithoutCancel(ctx)))
			}
		}
		p.compiled.allocator.Free(arena, done)
	}
	clear(l.memories)
	clear(l.regions)
	l.memories, l.regions = l.memories[:0], l.regions[:0]
	leases.Put(l)
	return err
}
