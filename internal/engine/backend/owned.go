package backend

import (
	"io"

	"github.com/godnn/godnn/internal/base/hostmem"
)

// Owned is a buffer that no caller ever sees, so that on the host it can lie outside Go's heap. Its holder must stay
// reachable, and open, while kernels use the Buffer.
type Owned struct {
	Buffer Buffer
	io.Closer
}

// Own allocates such a buffer.
func Own(e Engine, bytes int) (Owned, error) {
	const leastPages = 256 << 10 // below this the heap is quicker, and a process has only so many mappings
	if _, isDevice := e.(Device); isDevice || bytes < leastPages {
		buffer, err := e.Alloc(bytes)
		return Owned{buffer, buffer}, err
	}
	pages, err := hostmem.Map(bytes)
	if err != nil {
		return Owned{}, err
	}
	return Owned{HostBuffer(pages.Bytes), pages}, nil
}
