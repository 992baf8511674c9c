package godnn

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync/atomic"

	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/engine/backend"
	"github.com/godnn/godnn/tensor"
)

// MemoryKind is a sort of storage. Every primitive takes all of them, in any mix.
type MemoryKind int

// The kinds of storage. USM is unified shared memory, which has an address. [Device] lists those that an engine has.
const (
	// BufferMemory is a cl_mem, or on the CPU engine Go memory.
	BufferMemory MemoryKind = iota
	// HostUSM lies on the host, where the device reaches it too.
	HostUSM
	// SharedUSM moves between host and device as they use it.
	SharedUSM
	// DeviceUSM lies on the device, out of the host's reach.
	DeviceUSM
)

var memoryKindNames = []string{"buffer", "usm_host", "usm_shared", "usm_device"}

// String returns "buffer", "usm_host", "usm_shared" or "usm_device".
func (k MemoryKind) String() string {
	if k < 0 || int(k) >= len(memoryKindNames) {
		return fmt.Sprintf("MemoryKind(%d)", int(k))
	}
	return memoryKindNames[k]
}

// MarshalText returns the kind's String.
func (k MemoryKind) MarshalText() ([]byte, error) { return []byte(k.String()), nil }

// UnmarshalText is the reverse of MarshalText.
func (k *MemoryKind) UnmarshalText(text []byte) error {
	i := slices.Index(memoryKindNames, string(text))
	if i < 0 {
		return errs.Invalid("unknown kind of memory %q: the kinds are %v", text, memoryKindNames)
	}
	*k = MemoryKind(i)
	return nil
}

// Memory is a tensor that an engine can use: storage, and the descriptor of what lies in it.
type Memory struct {
	engine  *Engine // nil for host memory that belongs to none
	desc    tensor.Desc
	region  backend.Region
	room    int // the bytes from the region's start that are this memory's
	storage *storage
	viewOf  *Memory // for a view, which has no share of its own in the storage
	closed  atomic.Bool
}

// storage counts the memories and mappings that share an allocation.
type storage struct {
	others  atomic.Int64
	release func() error // may be nil
}

func (s *storage) share() *storage {
	s.others.Add(1)
	return s
}

func (s *storage) drop() error {
	if s.others.Add(-1) != -1 || s.release == nil {
		return nil
	}
	return s.release()
}

func newMemory(e *Engine, desc tensor.Desc, region backend.Region, release func() error) *Memory {
	m := &Memory{engine: e, desc: desc, region: region, storage: &storage{release: release}}
	if region.Buffer != nil {
		m.room = min(desc.Size(), region.Buffer.Size()-region.Offset)
	}
	return m
}

// Alloc returns new memory. Its elements are undefined until something writes them.
func (e *Engine) Alloc(desc tensor.Desc) (*Memory, error) {
	return e.alloc(desc, func() (backend.Buffer, error) { return e.backend.Alloc(desc.Size()) })
}

// AllocKind is Alloc for a kind of memory other than the engine's default. If an OpenCL device lacks the kind, the
// error is [ErrUnsupported]. On the CPU engine all kinds are Go memory.
func (e *Engine) AllocKind(desc tensor.Desc, kind MemoryKind) (*Memory, error) {
	if kind < BufferMemory || kind > DeviceUSM {
		return nil, errs.Invalid("%v is no kind of memory", kind)
	}
	return e.alloc(desc, func() (backend.Buffer, error) {
		if e.device == nil {
			return e.backend.Alloc(desc.Size())
		}
		return e.device.AllocKind(desc.Size(), backend.MemoryKind(kind))
	})
}

func (e *Engine) alloc(desc tensor.Desc, allocate func() (backend.Buffer, error)) (*Memory, error) {
	if err := errors.Join(e.usable(), storable(desc)); err != nil {
		return nil, err
	}
	buffer, err := allocate()
	if err != nil {
		return nil, err
	}
	return newMemory(e, desc, backend.Region{Buffer: buffer}, buffer.Close), nil
}

// AllocPinned returns host memory that the engine's device copies to and from at the full speed of its link.
// It is used like the result of [Wrap], and [Memory.Map] gives its bytes at no cost.
func (e *Engine) AllocPinned(desc tensor.Desc) (*Memory, error) {
	if err := errors.Join(e.usable(), storable(desc)); err != nil {
		return nil, err
	}
	if e.device == nil {
		return e.Alloc(desc)
	}
	bytes, release, err := e.device.AllocPinned(desc.Size())
	if err != nil {
		return nil, err
	}
	m := newMemory(nil, desc, backend.Region{Buffer: bytes}, release)
	runtime.AddCleanup(m.storage, func(release func() error) { _ = release() }, release)
	return m, nil
}

// Wrap returns memory that shares a host tensor's. Any CPU engine can use it, and any stream can reorder it.
func Wrap(t *tensor.Tensor) *Memory {
	if t == nil {
		return nil
	}
	return newMemory(nil, t.Desc(), backend.Region{Buffer: backend.HostBuffer(t.Bytes())}, nil)
}

// View returns the same storage under another descriptor, such as a [tensor.Desc.Sub] or a blocked layout.
// A view needs no closing, and is closed with m.
func (m *Memory) View(desc tensor.Desc) (*Memory, error) {
	view, err := m.part(0, desc)
	if err != nil {
		return nil, err
	}
	view.room, view.viewOf = m.room, m
	if m.viewOf != nil {
		view.viewOf = m.viewOf
	}
	return view, nil
}

// Slice returns the part of the storage that starts offset bytes into m, under a descriptor. The offset is any
// multiple of the element size. The slice is closed on its own, and the storage lasts until all who share it are.
func (m *Memory) Slice(offset int, desc tensor.Desc) (*Memory, error) {
	slice, err := m.part(offset, desc)
	if err != nil {
		return nil, err
	}
	m.storage.share()
	return slice, nil
}

// Share returns a Slice of all of m: a second owner of the storage, which oneDNN calls a clone. It copies no data.
func (m *Memory) Share() (*Memory, error) {
	if err := m.usable(); err != nil {
		return nil, err
	}
	return &Memory{engine: m.engine, desc: m.desc, region: m.region, room: m.room, storage: m.storage.share()}, nil
}

func (m *Memory) part(offset int, desc tensor.Desc) (*Memory, error) {
	if err := errors.Join(m.usable(), storable(desc)); err != nil {
		return nil, err
	}
	if offset < 0 || desc.Size() > m.room-offset {
		return nil, errs.Invalid("%v needs %d bytes at offset %d, but the memory has %d", desc, desc.Size(), offset, m.room)
	}
	region := m.region.At(offset)
	if err := aligned(desc, region); err != nil {
		return nil, err
	}
	return &Memory{engine: m.engine, desc: desc, region: region, room: desc.Size(), storage: m.storage}, nil
}

func storable(desc tensor.Desc) error {
	if desc.Err() != nil {
		return desc.Err()
	}
	if desc.IsZero() || desc.IsAny() || desc.IsDynamic() {
		return errs.Invalid("memory needs a layout and known dims, which %v lacks", desc)
	}
	return nil
}

// widestElement is the size of an F64 or an S64.
const widestElement = 8

// aligned refuses elements that straddle their natural boundaries, which a device would read wrongly.
func aligned(desc tensor.Desc, region backend.Region) error {
	return alignedTo(max(desc.DType().Bytes(1), desc.Sums().DType().Bytes(1)), region)
}

func alignedTo(bytes int, region backend.Region) error {
	start := uintptr(region.Offset)
	if b, ok := region.Buffer.(backend.DeviceBuffer); ok && b.Kind() != backend.BufferMemory {
		start += b.Handle()
	}
	if past := start % uintptr(bytes); past != 0 {
		return errs.Invalid("the memory must start at a multiple of %d bytes, not %d past one", bytes, past)
	}
	return nil
}

// setBuffer replaces the storage. An empty buffer leaves the memory unusable until the next.
func (m *Memory) setBuffer(open func(backend.Engine) (backend.Buffer, error)) error {
	if err := m.open(); err != nil {
		return err
	}
	if m.engine == nil || m.viewOf != nil {
		return errs.Invalid("the storage of host memory or of a view cannot be replaced")
	}
	if err := errors.Join(m.engine.usable(), storable(m.desc)); err != nil {
		return err
	}
	buffer, err := open(m.engine.backend)
	if err != nil {
		return err
	}
	region := backend.Region{Buffer: buffer}
	if err = aligned(m.desc, region); 0 < buffer.Size() && buffer.Size() < m.desc.Size() {
		err = errs.Invalid("%v needs %d bytes, but the buffer has %d", m.desc, m.desc.Size(), buffer.Size())
	}
	if err != nil {
		return errors.Join(err, buffer.Close())
	}
	old := m.storage
	m.region, m.room, m.storage = region, buffer.Size(), &storage{release: buffer.Close}
	return old.drop()
}

// Desc returns the descriptor.
func (m *Memory) Desc() tensor.Desc { return m.desc }

// Kind returns the kind of the storage.
func (m *Memory) Kind() MemoryKind {
	if b, ok := m.region.Buffer.(backend.DeviceBuffer); ok {
		return MemoryKind(b.Kind())
	}
	return BufferMemory
}

// HostAccessible reports whether the host reaches the storage where it lies, so that [Memory.Map] moves nothing.
func (m *Memory) HostAccessible() bool {
	_, onHost := m.region.Buffer.(backend.HostBuffer)
	return onHost || m.Kind() == HostUSM || m.Kind() == SharedUSM
}

// Close frees the storage once no slice, mapping or queued work uses it. Closing twice does nothing.
func (m *Memory) Close() error {
	if m == nil || m.closed.Swap(true) || m.viewOf != nil || m.storage == nil {
		return nil
	}
	return m.storage.drop()
}

func (m *Memory) open() error {
	switch {
	case m == nil || m.storage == nil:
		return errs.Invalid("no memory was given")
	case m.closed.Load() || m.viewOf != nil && (m.viewOf.closed.Load() || m.viewOf.storage != m.storage):
		return errs.New(ErrClosed, "the memory is closed")
	}
	return nil
}

func (m *Memory) usable() error {
	if err := m.open(); err != nil {
		return err
	}
	if m.room < m.desc.Size() {
		return errs.Invalid("the memory has no storage: its handle is null")
	}
	return nil
}

// usableBy checks that an engine's kernels can reach the memory.
func (m *Memory) usableBy(e *Engine) error {
	if err := m.usable(); err != nil {
		return err
	}
	if m.engine != e && !e.reaches(m.region.Buffer) {
		return errs.Invalid("the memory does not belong to this engine (%v): move it with Stream.Reorder", e)
	}
	return nil
}
