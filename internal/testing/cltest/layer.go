package cltest

import (
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/godnn/godnn/internal/gpu/cl"
)

// A Layer counts the calls and references of the whole process, and fails those that it is told to. A test that
// uses one cannot run in parallel with others.
type Layer struct {
	mu         sync.Mutex
	calls      []string
	references map[uintptr][]string // the functions that took each live reference
	fault      func(function string, call int) cl.Status
}

// Watch installs a new Layer until the test ends.
func Watch(t testing.TB) *Layer {
	l := &Layer{references: map[uintptr][]string{}}
	t.Cleanup(cl.Observe(l))
	return l
}

// Call implements cl.Observer.
func (l *Layer) Call(function string) cl.Status {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.calls = append(l.calls, function)
	if l.fault == nil {
		return cl.Success
	}
	return l.fault(function, len(l.calls)-1)
}

// Reference implements cl.Observer. It ignores the release of what was made before the Layer.
func (l *Layer) Reference(function string, handle uintptr, delta int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch held := l.references[handle]; {
	case delta > 0:
		l.references[handle] = append(held, function)
	case len(held) > 1:
		l.references[handle] = held[:len(held)-1]
	default:
		delete(l.references, handle)
	}
}

// Inject forgets the calls so far. From now on fault, unless nil, decides each call by its name and number.
func (l *Layer) Inject(fault func(function string, call int) cl.Status) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.calls, l.fault = nil, fault
}

// Fail makes every call of the named functions return status.
func (l *Layer) Fail(status cl.Status, functions ...string) {
	l.Inject(func(function string, _ int) cl.Status {
		if slices.Contains(functions, function) {
			return status
		}
		return cl.Success
	})
}

// Count returns the number of calls of the named functions since the last Inject.
func (l *Layer) Count(functions ...string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	n := 0
	for _, call := range l.calls {
		if slices.Contains(functions, call) {
			n++
		}
	}
	return n
}

// Live describes each reference that was taken and not dropped.
func (l *Layer) Live() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	var live []string
	for handle, functions := range l.references {
		for _, function := range functions {
			live = append(live, fmt.Sprintf("%#x from %s", handle, function))
		}
	}
	return live
}

// Leaked is Live once the releases that wait for queued work have had their time.
func (l *Layer) Leaked() []string { return l.Settled(0) }

// Settled is Leaked for a test that still holds n references.
func (l *Layer) Settled(n int) []string {
	for deadline := time.Now().Add(20 * time.Second); len(l.Live()) > n && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
	return l.Live()
}

// FailEachCall runs the scenario again and again, failing its first call, then its second, and so on to its last.
// Each failure must come back as an error, unless tolerated says that the function has a fallback, and no run may
// leave a reference behind.
func FailEachCall(t *testing.T, scenario func() error, tolerated ...string) {
	t.Helper()
	layer := Watch(t)
	attempt := func(n int) (failed string, err error) {
		layer.Inject(func(function string, call int) cl.Status {
			if call != n {
				return cl.Success
			}
			failed = function
			return cl.OutOfHostMemory
		})
		err = scenario()
		layer.Inject(nil)
		if live := layer.Leaked(); len(live) > 0 {
			t.Fatalf("failing call %d (%s) leaked %v", n, failed, live)
		}
		return failed, err
	}
	for n, unnoticed := 0, 0; ; {
		switch failed, err := attempt(n); {
		case failed == "" && (err != nil || n == 0):
			t.Fatalf("without a fault, the scenario made %d calls and returned %v", n, err)
		case failed == "":
			t.Logf("failed each of %d calls", n)
			return
		case err != nil || slices.Contains(tolerated, failed):
			n, unnoticed = n+1, 0
		case unnoticed < 2:
			unnoticed++ // the fault may have hit what an earlier test left to finish in the background
		default:
			t.Fatalf("failing call %d (%s) gave no error", n, failed)
		}
	}
}
