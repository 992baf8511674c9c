//go:build !linux && !darwin && !windows

package hostmem

func systemLimit() uint64 { return unlimited }
