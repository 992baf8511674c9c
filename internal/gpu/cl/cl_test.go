package cl_test

import (
	"bytes"
	"errors"
	"strings"
	"testing"

	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/gpu/cl"
	"github.com/godnn/godnn/internal/testing/cltest"
	"github.com/godnn/godnn/internal/testing/testenv"
)

const addSource = `__kernel void add(__global uchar *x, uchar n) { x[get_global_id(0)] += n; }`

func addKernel(t testing.TB, context cl.Context) *cl.Kernel {
	program := testenv.Must(context.Build(addSource, ""))
	defer program.Release()
	kernel := testenv.Must(program.NewKernel("add"))
	t.Cleanup(kernel.Release)
	return kernel
}

var fourItems = cl.Range{Dims: 1, Global: [3]int{4}}

func TestKernelRunsOnBuffersAndEachKindOfPointer(t *testing.T) {
	context, queue := cltest.Open(t)
	d := context.Device()
	t.Logf("%s from %s, %v", d.Identity(), d.Platform.Library, d.PointerKinds)
	kernel, block := addKernel(t, context), cl.Sync{Block: true}
	input, got, want := []byte{1, 2, 3, 4}, make([]byte, 4), []byte{11, 12, 13, 14}

	// A new buffer often gets the handle of the last one, and must be bound all the same.
	for range 3 {
		buffer := testenv.Must(context.NewBuffer(cl.ReadWrite, 4))
		testenv.Check(t, queue.Write(buffer, 0, input, block), kernel.SetBuffer(0, buffer), kernel.SetScalar(1, 1, 10),
			queue.Launch(kernel, fourItems, cl.Sync{}), queue.Read(got, buffer, 0, block))
		buffer.Release()
		if !bytes.Equal(got, want) {
			t.Errorf("buffer: got %v", got)
		}
	}
	for _, kind := range d.PointerKinds {
		clear(got)
		p := testenv.Must(context.Alloc(kind, 8))
		testenv.Check(t, queue.WritePointer(p.Add(4), input, block), kernel.SetPointer(0, p.Add(4)),
			queue.Launch(kernel, fourItems, cl.Sync{}), queue.ReadPointer(got, p.Add(4), block))
		context.Free(p)
		if !bytes.Equal(got, want) {
			t.Errorf("%v: got %v", kind, got)
		}
	}
}

func TestLaunchAllocatesNothing(t *testing.T) {
	context, queue := cltest.Open(t)
	kernel, buffer := addKernel(t, context), testenv.Must(context.NewBuffer(cl.ReadWrite, 4))
	defer buffer.Release()
	n := uint64(0)
	allocations := testing.AllocsPerRun(100, func() {
		n++
		if kernel.SetBuffer(0, buffer) != nil || kernel.SetScalar(1, 1, n) != nil ||
			queue.Launch(kernel, fourItems, cl.Sync{}) != nil {
			t.Error("the launch failed")
		}
	})
	testenv.Check(t, queue.Finish())
	if allocations != 0 {
		t.Errorf("a launch allocates %v times", allocations)
	}
}

func TestBuildErrorHoldsTheLog(t *testing.T) {
	context, _ := cltest.Open(t)
	_, err := context.Build("__kernel void k() { no_such_name = 1; }", "")
	if !errors.Is(err, errs.ErrInvalid) || !strings.Contains(err.Error(), "no_such_name") {
		t.Errorf("got %v", err)
	}
}

func TestStatusesMapToSentinels(t *testing.T) {
	for status, want := range map[cl.Status]error{
		-4: errs.ErrOutOfMemory, -6: errs.ErrOutOfMemory, -61: errs.ErrOutOfMemory,
		-1: errs.ErrNoDevice, -1001: errs.ErrNoDevice, -30: errs.ErrInvalid, -54: errs.ErrInvalid,
		-3: errs.ErrUnsupported, -12: nil, -9999: nil,
	} {
		if got := errors.Unwrap(&cl.Error{Status: status}); !errors.Is(got, want) {
			t.Errorf("%v: got %v, want %v", status, got, want)
		}
	}
}

func BenchmarkLaunch(b *testing.B) {
	context, queue := cltest.Open(b)
	kernel, buffer := addKernel(b, context), testenv.Must(context.NewBuffer(cl.ReadWrite, 4))
	defer buffer.Release()
	testenv.Check(b, kernel.SetBuffer(0, buffer), kernel.SetScalar(1, 1, 0),
		queue.Launch(kernel, fourItems, cl.Sync{}), queue.Finish())
	b.Run("SetArg", func(b *testing.B) {
		for i := range b.N {
			_ = kernel.SetScalar(1, 1, uint64(i))
		}
	})
	b.Run("Burst", func(b *testing.B) {
		for range b.N {
			_ = queue.Launch(kernel, fourItems, cl.Sync{})
		}
		testenv.Check(b, queue.Finish())
	})
}
