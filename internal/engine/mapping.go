package engine

import (
	"errors"
	"sync"

	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/engine/backend"
)

// Mapping is the host's view of some memory.
type Mapping struct {
	bytes []byte
	unmap func() error
}

// mappings keeps each Mapping, and so its storage, from being collected while a caller holds only its bytes.
var mappings sync.Map

// Map implements godnn.Memory.Map.
func (m *Memory) Map(access backend.Access) (*Mapping, error) {
	if err := m.Usable(); err != nil {
		return nil, err
	}
	return m.MapRange(access, 0, m.desc.Size())
}

// MapRange implements godnn.Memory.MapRange.
func (m *Memory) MapRange(access backend.Access, offset, size int) (*Mapping, error) {
	if err := m.Usable(); err != nil {
		return nil, err
	}
	if access < backend.Read || access > backend.Read|backend.Write {
		return nil, errs.Invalid("the access must be ReadOnly, Overwrite or ReadWrite, not %d", access)
	}
	if offset < 0 || size < 0 || size > m.desc.Size()-offset {
		return nil, errs.Invalid("cannot map %d bytes at offset %d: the memory has %d", size, offset, m.desc.Size())
	}
	mapping, start := &Mapping{}, m.region.Offset+offset
	switch b := m.region.Buffer.(type) {
	case backend.DeviceBuffer:
		var err error
		if mapping.bytes, mapping.unmap, err = b.Map(access, start, size); err != nil {
			return nil, err
		}
	case backend.HostBuffer:
		mapping.bytes = b[start : start+size : start+size]
	}
	mappings.Store(mapping, m.storage.share())
	return mapping, nil
}

// Bytes implements godnn.Mapping.Bytes.
func (m *Mapping) Bytes() []byte { return m.bytes }

// Unmap implements godnn.Mapping.Unmap.
func (m *Mapping) Unmap() (err error) {
	held, ok := mappings.LoadAndDelete(m)
	if !ok {
		return nil
	}
	if m.bytes = nil; m.unmap != nil {
		err = m.unmap()
	}
	return errors.Join(err, held.(*storage).drop())
}
