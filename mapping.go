package godnn

import (
	"github.com/godnn/godnn/internal/engine"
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
type Mapping engine.Mapping

func asMapping(m *engine.Mapping, err error) (*Mapping, error) { return (*Mapping)(m), err }

// Map lets the host reach all of the memory. It does not wait for queued work: call [Stream.Wait] first, and
// queue nothing that uses the memory until [Mapping.Unmap].
func (m *Memory) Map(access Access) (*Mapping, error) {
	return asMapping(m.impl().Map(backend.Access(access)))
}

// MapRange is Map for a range of bytes.
func (m *Memory) MapRange(access Access, offset, size int) (*Mapping, error) {
	return asMapping(m.impl().MapRange(backend.Access(access), offset, size))
}

// Bytes returns the mapped bytes, which must not be used after Unmap. From then on it returns nil.
func (m *Mapping) Bytes() []byte { return (*engine.Mapping)(m).Bytes() }

// Unmap ends the mapping, and returns when any changes are in the memory. A mapping keeps its storage until then,
// even if the memory is closed. Unmapping twice does nothing.
func (m *Mapping) Unmap() (err error) { return (*engine.Mapping)(m).Unmap() }
