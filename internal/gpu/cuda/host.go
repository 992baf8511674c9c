package cuda

import "unsafe"

// HostMemory is pinned memory of the host, which kernels reach at the same address.
type HostMemory struct {
	context Context
	Bytes   []byte
}

// AllocHost returns memory whose contents are not set.
func (c Context) AllocHost(bytes int) (HostMemory, error) {
	const deviceMap = 2
	start := new(*byte)
	err := c.do(func() error { return cuMemHostAlloc.call(uintptr(unsafe.Pointer(start)), uintptr(bytes), deviceMap) })
	if err != nil {
		return HostMemory{}, err
	}
	return HostMemory{c, unsafe.Slice(*start, bytes)}, nil
}

// Free waits for all work of the context, as the driver does.
func (m HostMemory) Free() { m.context.destroy(cuMemFreeHost, uintptr(unsafe.Pointer(&m.Bytes[0]))) }
