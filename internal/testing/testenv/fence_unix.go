//go:build unix

package testenv

import "golang.org/x/sys/unix"

func reserve(size int) (region []byte, free func() error, err error) {
	region, err = unix.Mmap(-1, 0, size, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANON)
	return region, func() error { return unix.Munmap(region) }, err
}

func allowAccess(pages []byte) error {
	return unix.Mprotect(pages, unix.PROT_READ|unix.PROT_WRITE)
}
