//go:build unix

package jit

import (
	"os"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// chunkBytes is how much is mapped at once. One system call and its page faults then serve many kernels.
const chunkBytes = 256 << 10

// spare is the writable pages of the last chunk that no code has taken yet.
var spare struct {
	sync.Mutex
	pages []byte
}

func mapWritable(size int) ([]byte, error) {
	size += -size & (os.Getpagesize() - 1)
	spare.Lock()
	defer spare.Unlock()
	if len(spare.pages) < size {
		length := max(size, chunkBytes)
		start, err := unix.MmapPtr(-1, 0, nil, uintptr(length), unix.PROT_READ|unix.PROT_WRITE,
			unix.MAP_PRIVATE|unix.MAP_ANON|populate)
		if err != nil {
			return nil, err
		}
		if len(spare.pages) > 0 {
			_ = unmap(spare.pages) // at worst a few pages stay mapped
		}
		spare.pages = unsafe.Slice((*byte)(start), length)
	}
	pages := spare.pages[:size]
	spare.pages = spare.pages[size:]
	return pages, nil
}

func seal(pages []byte) error { return unix.Mprotect(pages, unix.PROT_READ|unix.PROT_EXEC) }

func unmap(pages []byte) error {
	return unix.MunmapPtr(unsafe.Pointer(unsafe.SliceData(pages)), uintptr(len(pages)))
}
