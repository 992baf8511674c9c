// Package cltest picks the OpenCL device that tests run on, and watches and breaks the calls made to it.
package cltest

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/godnn/godnn/internal/gpu/cl"
	"github.com/godnn/godnn/internal/testenv"
)

// Device returns the device that testenv.OpenCLEngine names, or calls testenv.Missing.
func Device(t testing.TB) *cl.Device {
	t.Helper()
	name := testenv.OpenCLEngine()
	kind, number, _ := strings.Cut(name, ":")
	index, err := strconv.Atoi(cmp.Or(number, "0"))
	if err != nil || index < 0 || kind != "gpu" && kind != "ocl" {
		t.Fatalf("GODNN_TEST_ENGINE is %q, not gpu[:N] or ocl[:N]", name)
	}
	devices := cl.Default().Devices
	if kind == "gpu" {
		devices = cl.Default().GPUs()
	}
	if index >= len(devices) {
		testenv.Missing(t, "the OpenCL device "+name, "install a GPU's OpenCL driver, or PoCL (Debian: pocl-opencl-icd)")
	}
	return devices[index]
}

// Open returns a new context and an in-order queue on Device, which last as long as the test.
func Open(t testing.TB) (cl.Context, cl.Queue) {
	t.Helper()
	context, err := Device(t).NewContext()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(context.Release)
	queue, err := context.NewQueue(0)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(queue.Release)
	return context, queue
}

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

// Random returns n bytes that depend only on the seed.
func Random(seed byte, n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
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
