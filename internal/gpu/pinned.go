package gpu

import (
	"fmt"
	"runtime"
	"slices"
	"sync"
	"unsafe"

	"github.com/godnn/godnn/internal/engine/backend"
	"github.com/godnn/godnn/internal/gpu/cl"
)

// A pinnedBlock is host memory that the device's copy engine reaches directly. OpenCL offers that only as a buffer
// that stays mapped.
type pinnedBlock struct {
	mem   cl.Buffer
	bytes []byte
}

func (e *Engine) newPinnedBlock(bytes int) (*pinnedBlock, error) {
	if err := e.checkSize(bytes); err != nil {
		return nil, err
	}
	mem, err := e.context.NewBuffer(cl.ReadWrite|cl.AllocHostPtr, int64(bytes))
	if err == nil {
		var mapped []byte
		if mapped, err = e.service.Map(mem, cl.MapOverwrite, 0, int64(bytes)); err == nil {
			return &pinnedBlock{mem, mapped}, nil
		}
		mem.Release()
	}
	return nil, fmt.Errorf("allocating %d bytes of pinned memory: %w", bytes, err)
}

// free releases the buffer even if it cannot be unmapped.
func (b *pinnedBlock) free(service cl.Queue) {
	_ = finish(func(s cl.Sync) error { return service.Unmap(b.mem, b.bytes, s) })
	b.mem.Release()
}

// A pinnedMemory is a block that a caller has been given.
type pinnedMemory struct {
	*pinnedBlock
	engine *Engine
	users  counter // the owner, and transfers
}

// pinned lists the pinned memory of all engines, since any stream may be given any part of it as plain bytes.
var pinned struct {
	sync.Mutex
	all []*pinnedMemory
}

// AllocPinned implements [backend.Device].
func (e *Engine) AllocPinned(bytes int) (backend.HostBuffer, func() error, error) {
	if err := e.hold(); err != nil {
		return nil, nil, err
	}
	block, err := e.newPinnedBlock(max(bytes, 1))
	if err != nil {
		e.drop()
		return nil, nil, err
	}
	p := &pinnedMemory{pinnedBlock: block, engine: e}
	pinned.Lock()
	defer pinned.Unlock()
	pinned.all = append(pinned.all, p)
	return block.bytes[:bytes], sync.OnceValue(func() error { p.drop(); return nil }), nil
}

func (p *pinnedMemory) drop() {
	if !p.users.drop() {
		return
	}
	pinned.Lock()
	pinned.all = slices.DeleteFunc(pinned.all, func(other *pinnedMemory) bool { return other == p })
	pinned.Unlock()
	p.free(p.engine.service)
	p.engine.drop()
}

// hostMemory is bytes on the host that stay in place until release.
type hostMemory struct {
	bytes  []byte
	pinned *pinnedMemory // what they are part of, or nil
	pinner runtime.Pinner
}

func holdHost(bytes []byte) *hostMemory {
	h := &hostMemory{bytes: bytes}
	h.pinner.Pin(&bytes[0])
	pinned.Lock()
	defer pinned.Unlock()
	for _, p := range pinned.all {
		if overlap(p.bytes, bytes) && p.users.hold() {
			h.pinned = p
			break
		}
	}
	return h
}

func (h *hostMemory) release() {
	h.pinner.Unpin()
	if h.pinned != nil {
		h.pinned.drop()
	}
}

func (h *hostMemory) isPinnedFor(e *Engine) bool {
	return h.pinned != nil && h.pinned.engine.context.Handle() == e.context.Handle()
}

// overlap takes slices that are not empty.
func overlap(a, b []byte) bool {
	startA, startB := uintptr(unsafe.Pointer(&a[0])), uintptr(unsafe.Pointer(&b[0]))
	return startA < startB+uintptr(len(b)) && startB < startA+uintptr(len(a))
}
