package godnn

import (
	"errors"
	"sync"

	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/engine/backend"
)

// Access says what the host does with mapped memory, and so which transfers a mapping needs.
type Access int

// The ways to map memory.
const (
	// ReadOnly fetches the contents, and writes nothing back.
	ReadOnly Access = 1 << iota
	// Overwrite fetches nothing: the bytes are undefined until the caller has written them, all.
	Overwrite
	// ReadWrite fetches the contents, and writes them back.
	ReadWrite = ReadOnly | Overwrite
)

// Mapping is the host's view of some memory.
type Mapping struct {
	bytes []byte
	unmap func() error
}

// mappings has a share of the memory for each Mapping, which keeps the storage while a caller holds only its bytes.
var mappings sync.Map

// Map lets the host reach all of the memory. It does not wait for queued work: call [Stream.Wait] first, and
// queue nothing that uses the memory until [Mapping.Unmap].
func (m *Memory) Map(access Access) (*Mapping, error) {
	if err := m.impl().Usable(); err != nil {
		return nil, err
	}
	return m.MapRange(access, 0, m.Desc().Size())
}

// MapRange is Map for a range of bytes.
func (m *Memory) MapRange(access Access, offset, size int) (*Mapping, error) {
	if err := m.impl().Usable(); err != nil {
		return nil, err
	}
	if access != ReadOnly && access != Overwrite && access != ReadWrite {
		return nil, errs.Invalid("the access must be ReadOnly, Overwrite or ReadWrite, not %d", access)
	}
	if offset < 0 || size < 0 || size > m.Desc().Size()-offset {
		return nil, errs.Invalid("cannot map %d bytes at offset %d: the memory has %d", size, offset, m.Desc().Size())
	}
	owner, err := m.Share()
	if err != nil {
		return nil, err
	}
	region := m.impl().Region()
	mapping, start := &Mapping{}, region.Offset+offset
	switch b := region.Buffer.(type) {
	case backend.DeviceBuffer:
		if mapping.bytes, mapping.unmap, err = b.Map(backend.Access(access), start, size); err != nil {
			return nil, errors.Join(err, owner.Close())
		}
	case backend.HostBuffer:
		mapping.bytes = b[start : start+size : start+size]
	}
	mappings.Store(mapping, owner)
	return mapping, nil
}

// Bytes returns the mapped bytes, which must not be used after Unmap. From then on it returns nil.
func (m *Mapping) Bytes() []byte { return m.bytes }

// Unmap ends the mapping, and returns when any changes are in the memory. A mapping keeps its storage until then,
// even if the memory is closed. Unmapping twice does nothing.
func (m *Mapping) Unmap() (err error) {
	owner, ok := mappings.LoadAndDelete(m)
	if !ok {
		return nil
	}
	m.bytes = nil
	if m.unmap != nil {
		err = m.unmap()
	}
	return errors.Join(err, owner.(*Memory).Close())
}
