package testenv

import (
	"bytes"
	"fmt"
	"runtime/debug"
	"strings"
	"testing"
	"unsafe"
)

// recorder notes how a test would have ended.
type recorder struct {
	testing.TB
	outcome string
}

func (r *recorder) Skipf(format string, args ...any) {
	r.outcome = "skip: " + fmt.Sprintf(format, args...)
}
func (r *recorder) Fatalf(format string, args ...any) {
	r.outcome = "fail: " + fmt.Sprintf(format, args...)
}
func (r *recorder) Errorf(format string, args ...any) { r.Fatalf(format, args...) }

func TestMissingDataSkipsExceptInCI(t *testing.T) {
	for _, c := range []struct{ ci, root, file, want string }{
		{"", "", "fence.go", "skip: $GODNN_TESTDATA is missing"},
		{"true", "", "fence.go", "fail: $GODNN_TESTDATA is missing"},
		{"", ".", "absent", "skip: absent"},
		{"true", ".", "absent", "fail: absent"},
	} {
		t.Setenv("CI", c.ci)
		t.Setenv("GODNN_TESTDATA", c.root)
		r := &recorder{TB: t}
		if Data(r, c.file); !strings.HasPrefix(r.outcome, c.want) {
			t.Errorf("%+v: got %q", c, r.outcome)
		}
	}
}

func at(b []byte, i int) *byte { return (*byte)(unsafe.Add(unsafe.Pointer(unsafe.SliceData(b)), i)) }

func writeFaults(p *byte) (faulted bool) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() { faulted = recover() != nil }()
	*p = 0
	return false
}

func TestGuardPagesFault(t *testing.T) {
	for _, size := range []int{1, 100, 4096, 70000} {
		end, start := Fenced(t, size), FencedStart(t, size)
		if want := bytes.Repeat([]byte{Poison}, size); !bytes.Equal(end, want) || !bytes.Equal(start, want) {
			t.Errorf("size %d: not poisoned", size)
		}
		if writeFaults(at(end, size-1)) || !writeFaults(at(end, size)) {
			t.Errorf("size %d: Fenced does not end at the guard", size)
		}
		if writeFaults(at(start, 0)) || !writeFaults(at(start, -1)) {
			t.Errorf("size %d: FencedStart does not start at the guard", size)
		}
	}
}

func TestWriteOnTheUnguardedSideFailsTheTest(t *testing.T) {
	var r recorder
	t.Run("overrun", func(t *testing.T) {
		r.TB = t
		*at(Fenced(&r, 10), -1) = 0
	})
	if !strings.Contains(r.outcome, "before the start") {
		t.Errorf("got %q", r.outcome)
	}
}
