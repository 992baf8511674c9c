package exec

import (
	"sync/atomic"

	"github.com/godnn/godnn/internal/engine/backend"
	"github.com/godnn/godnn/tensor"
)

// A slab is the buffer of some constants that were computed together. The last of them closes it.
type slab struct {
	memory    backend.Owned
	constants atomic.Int32
}

// constant is a computed constant in an engine's memory.
type constant struct {
	desc   tensor.Desc
	slab   *slab // nil until it is computed
	offset int
	users  atomic.Int32
}

func (c *constant) region() backend.Region {
	return backend.Region{Buffer: c.slab.memory.Buffer, Offset: c.offset}
}

// retain adds a user, unless the last has gone.
func (c *constant) retain() bool {
	for {
		if n := c.users.Load(); n == 0 || c.users.CompareAndSwap(n, n+1) {
			return n > 0
		}
	}
}

func (c *constant) release() error {
	if c.users.Add(-1) > 0 || c.slab == nil || c.slab.constants.Add(-1) > 0 {
		return nil
	}
	return c.slab.memory.Close()
}
