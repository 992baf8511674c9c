package hostmem

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/testing/testenv"
)

func TestMoreThanTheHostHas(t *testing.T) {
	for _, bytes := range []int{capacity(), capacity() + 1, 1 << 62} {
		if err := Check(bytes); !errors.Is(err, errs.ErrOutOfMemory) {
			t.Errorf("%d bytes: got %v", bytes, err)
		}
	}
}

func TestAllocationsStopShortOfAnAddressSpaceLimit(t *testing.T) {
	if !testenv.InChildProcess(t) {
		return
	}
	const room, piece = 1 << 30, 100 << 20
	status, err := os.ReadFile("/proc/self/statm")
	var pages int
	if _, scanErr := fmt.Sscan(string(status), &pages); err != nil || scanErr != nil {
		t.Fatal(err, scanErr)
	}
	limit := uint64(pages*os.Getpagesize() + room)
	if err := unix.Setrlimit(unix.RLIMIT_AS, &unix.Rlimit{Cur: limit, Max: limit}); err != nil {
		t.Fatal(err)
	}
	var held [][]byte
	for len(held) <= room/piece && Check(piece) == nil {
		held = append(held, make([]byte, piece))
	}
	if count := len(held); count < room/piece/2 || count > room/piece {
		t.Errorf("%d pieces were allowed", count)
	}
	runtime.KeepAlive(held)
	if err := Check(piece); err != nil {
		t.Errorf("garbage was not collected: %v", err)
	}
}
