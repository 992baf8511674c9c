package hostmem

import "golang.org/x/sys/unix"

func systemLimit() uint64 {
	bytes, err := unix.SysctlUint64("hw.memsize")
	if err != nil {
		return unlimited
	}
	return bytes
}
