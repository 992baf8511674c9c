//go:build unix

package cl_test

import (
	"os"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/godnn/godnn/internal/gpu/cl"
	"github.com/godnn/godnn/internal/testing/cltest"
	"github.com/godnn/godnn/internal/testing/testenv"
)

//go:noinline
func recoversFromLoading(p *int) (recovered bool) {
	defer func() { recovered = recover() != nil }()
	return *p == 0
}

func TestGoKeepsItsSignals(t *testing.T) {
	// A driver takes the signals once, when it starts.
	if !testenv.InChildProcess(t) {
		return
	}
	signals := []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGUSR1, syscall.SIGUSR2}
	received := make(chan os.Signal, 1)
	signal.Notify(received, signals...)
	defer signal.Stop(received)

	// A source that is new every time gets past the driver's own cache, and so to its compiler.
	context, queue := cltest.Open(t)
	unique := "__constant long unique = " + strconv.FormatInt(time.Now().UnixNano(), 10) + ";"
	program := testenv.Must(context.Build(addSource+unique, ""))
	defer program.Release()
	kernel, buffer := testenv.Must(program.NewKernel("add")), testenv.Must(context.NewBuffer(cl.ReadWrite, 4))
	defer kernel.Release()
	defer buffer.Release()
	testenv.Check(t, kernel.SetBuffer(0, buffer), kernel.SetScalar(1, 1, 1),
		queue.Launch(kernel, fourItems, cl.Sync{}), queue.Finish())

	// This goes first: an interrupt makes LLVM remove its handlers, which would hide them.
	if !recoversFromLoading(nil) {
		t.Error("a nil dereference did not panic")
	}
	for _, sent := range signals {
		testenv.Check(t, syscall.Kill(os.Getpid(), sent.(syscall.Signal)))
		select {
		case <-received:
		case <-time.After(10 * time.Second):
			t.Errorf("%v was lost", sent)
		}
	}
}

func TestARealDriverIsFoundOnceAmongBrokenOnes(t *testing.T) {
	d := cltest.Device(t)
	notALibrary := filepath.Join(t.TempDir(), "libbroken.so")
	testenv.Check(t, os.WriteFile(notALibrary, []byte("no ELF"), 0o600))
	alone := cl.Discover(d.Platform.Library)
	s := cl.Discover(strings.Join([]string{"/no/such/libOpenCL.so", notALibrary, d.Platform.Library, d.Platform.Library}, ":"))
	if len(alone.Devices) == 0 || len(s.Devices) != len(alone.Devices) || len(s.Problems) != len(alone.Problems)+2 {
		t.Errorf("got %d devices and the problems %v; the driver alone gives %d", len(s.Devices), s.Problems, len(alone.Devices))
	}
}
