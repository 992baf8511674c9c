package testenv

import (
	"unsafe"

	"golang.org/x/sys/windows"
)

func reserve(size int) (region []byte, free func() error, err error) {
	addr, err := windows.VirtualAlloc(0, uintptr(size), windows.MEM_RESERVE, windows.PAGE_NOACCESS)
	if err != nil {
		return nil, nil, err
	}
	region = unsafe.Slice((*byte)(unsafe.Add(nil, addr)), size)
	return region, func() error { return windows.VirtualFree(addr, 0, windows.MEM_RELEASE) }, nil
}

func allowAccess(pages []byte) error {
	addr := uintptr(unsafe.Pointer(unsafe.SliceData(pages)))
	_, err := windows.VirtualAlloc(addr, uintptr(len(pages)), windows.MEM_COMMIT, windows.PAGE_READWRITE)
	return err
}
