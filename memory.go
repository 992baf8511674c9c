package godnn

import (
	"sync/atomic"

	"github.com/godnn/godnn/internal/backend"
	"github.com/godnn/godnn/internal/errs"
	"github.com/godnn/godnn/tensor"
)

// Memory is a tensor that an engine can use: storage, and the descriptor of what lies in it.
type Memory struct {
	engine  *Engine // nil for wrapped Go memory
	desc    tensor.Desc
	region  backend.Region
	release func() error
	closed  atomic.Bool
}

// Alloc returns new memory. Its elements are undefined until something writes them.
func (e *Engine) Alloc(desc tensor.Desc) (*Memory, error) {
	if err := e.usable(); err != nil {
		return nil, err
	}
	if err := storable(desc); err != nil {
		return nil, err
	}
	buffer, err := e.backend.Alloc(desc.Size())
	if err != nil {
		return nil, err
	}
	return &Memory{engine: e, desc: desc, region: backend.Region{Buffer: buffer}, release: buffer.Close}, nil
}

// Wrap returns memory that shares a host tensor's. Any CPU engine can use it, and any stream can reorder it.
func Wrap(t *tensor.Tensor) *Memory {
	return &Memory{desc: t.Desc(), region: backend.Region{Buffer: backend.HostBuffer(t.Bytes())}}
}

// View returns the same storage under another descriptor, such as a [tensor.Desc.Sub] or a blocked layout.
func (m *Memory) View(desc tensor.Desc) (*Memory, error) {
	if err := m.usable(); err != nil {
		return nil, err
	}
	if err := storable(desc); err != nil {
		return nil, err
	}
	if has := m.region.Buffer.Size() - m.region.Offset; desc.Size() > has {
		return nil, errs.Invalid("%v needs %d bytes, but the memory has %d", desc, desc.Size(), has)
	}
	return &Memory{engine: m.engine, desc: desc, region: m.region}, nil
}

func storable(desc tensor.Desc) error {
	if desc.IsZero() || desc.IsAny() || desc.IsDynamic() {
		return errs.Invalid("memory needs a layout and known dims, which %v lacks", desc)
	}
	return desc.Err()
}

// Desc returns the descriptor.
func (m *Memory) Desc() tensor.Desc { return m.desc }

// Close frees the memory once no queued work uses it. Closing twice does nothing.
func (m *Memory) Close() error {
	if m.closed.Swap(true) || m.release == nil {
		return nil
	}
	return m.release()
}

func (m *Memory) usable() error {
	switch {
	case m == nil:
		return errs.Invalid("no memory was given")
	case m.closed.Load():
		return errs.New(ErrClosed, "the memory is closed")
	}
	return nil
}

// usableBy checks that an engine's kernels can reach the memory.
func (m *Memory) usableBy(e *Engine) error {
	if err := m.usable(); err != nil {
		return err
	}
	if _, onHost := m.region.Buffer.(backend.HostBuffer); m.engine != e && (!onHost || e.String() != "cpu") {
		return errs.Invalid("the memory does not belong to this engine (%v): move it with Stream.Reorder", e)
	}
	return nil
}
