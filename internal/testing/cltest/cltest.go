// Package cltest picks the OpenCL device that tests run on, and watches and breaks the calls made to it.
package cltest

import (
	"cmp"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"

	"github.com/godnn/godnn/internal/gpu/cl"
	"github.com/godnn/godnn/internal/testing/testenv"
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

// Random returns n bytes that depend only on the seed.
func Random(seed byte, n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}
