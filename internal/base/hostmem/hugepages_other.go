//go:build !linux

package hostmem

func adviseHugePages([]byte) {}
