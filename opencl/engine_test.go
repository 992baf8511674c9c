package opencl_test

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"slices"
	"testing"

	"github.com/godnn/godnn"
	"github.com/godnn/godnn/internal/testing/cltest"
	"github.com/godnn/godnn/internal/testing/testenv"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/opencl"
	"github.com/godnn/godnn/tensor"
)

func TestEveryListedDeviceOpensUnderItsName(t *testing.T) {
	cltest.Device(t)
	devices, problems := godnn.Devices()
	t.Logf("%+v\nproblems: %v", devices, problems)
	if n := godnn.Count("ocl"); n == 0 || len(devices) != 1+n || godnn.Count("cpu") != 1 {
		t.Errorf("%d devices are listed, and %d counted as ocl", len(devices), n)
	}
	for _, d := range devices {
		if got := closing(t, must(godnn.Open(d.Engine))).Device(); fmt.Sprint(got) != fmt.Sprint(d) {
			t.Errorf("got %+v, want %+v", got, d)
		}
	}
	wantError(t, second(godnn.Open(fmt.Sprint("ocl:", godnn.Count("ocl")))), godnn.ErrNoDevice, "the last OpenCL device is")
	for _, name := range []string{"", "tpu", "gpu:", "gpu:-1", "ocl:x", "cpu:0"} {
		wantError(t, second(godnn.Open(name)), godnn.ErrInvalid, "unknown engine")
	}
}

func TestWithoutADriver(t *testing.T) {
	none := godnn.WithOpenCLLibrary("/no/such/driver.so")
	wantError(t, second(godnn.Open("gpu", none)), godnn.ErrNoDevice, "/no/such/driver.so")
	if auto := closing(t, must(godnn.Open("auto", none))); auto.String() != "cpu" || godnn.Count("gpu", none) != 0 {
		t.Errorf("auto opened %v", auto)
	}
}

func TestEnginesOnOneContextShareMemory(t *testing.T) {
	first, _ := open(t)
	device, context, err := opencl.EngineHandles(first)
	check(t, err)
	sibling := closing(t, must(opencl.NewEngine(device, context)))
	x, stream, add := zeroInts(t, first, godnn.BufferMemory, 2), closing(t, must(sibling.NewStream())), addKernel(t, sibling)
	check(t, first.Close(), add.Launch(stream, items(2), x, int32(3)), stream.Wait(t.Context()))
	wantInts(t, x, 3, 3)

	stranger, strangerStream := open(t)
	wantError(t, add.Launch(stream, items(2), zeroInts(t, stranger, godnn.BufferMemory, 2), int32(1)), godnn.ErrInvalid, "context")
	wantError(t, add.Launch(strangerStream, items(2), x, int32(1)), godnn.ErrInvalid, "context")
	wantError(t, second(opencl.NewStream(sibling, must(opencl.QueueHandle(strangerStream)))), godnn.ErrInvalid, "another context")
	wantError(t, second(opencl.NewEngine(device, 0)), godnn.ErrInvalid, "context is null")
	wantError(t, second(opencl.NewEngine(0, context)), godnn.ErrInvalid, "device is null")
	cpu := closing(t, must(godnn.Open("cpu")))
	wantError(t, second(opencl.NewKernel(cpu, source, "add")), godnn.ErrInvalid, "not an OpenCL engine")
}

func TestClosedThingsSaySo(t *testing.T) {
	engine, stream := open(t)
	x, add, event := zeroInts(t, engine, godnn.BufferMemory, 1), addKernel(t, engine), must(stream.Record())
	view, other := must(x.View(bytesDesc(4))), closing(t, must(engine.NewStream()))
	check(t, x.Close(), event.Close(), other.Close())
	for _, err := range []error{
		stream.Fill(x, 0), stream.Fill(view, 0), second(x.Map(godnn.ReadOnly)), second(x.Share()), second(opencl.Pointer(x)),
		event.Wait(t.Context()), stream.After(event), other.Wait(t.Context()), second(other.Record()),
		add.Launch(stream, items(1), x, int32(1)),
	} {
		wantError(t, err, godnn.ErrClosed, "closed")
	}
	check(t, engine.Close(), stream.Wait(t.Context()))
	for _, err := range []error{
		second(engine.Alloc(bytesDesc(1))), second(engine.NewStream()), second(engine.CacheBlob()), second(add.Binary()),
		add.Launch(stream, items(1), nil, int32(1)), second(opencl.NewKernel(engine, source, "add")),
	} {
		wantError(t, err, godnn.ErrClosed, "closed")
	}
}

// work runs a primitive and a caller's kernel, and returns what they gave.
func work(t *testing.T, engine *godnn.Engine, stream *godnn.Stream) []int32 {
	x := closing(t, must(engine.Alloc(intsDesc(2))))
	src := godnn.Wrap(must(tensor.FromSlice([]float32{1, 2}, 2)))
	convert := must(engine.Compile(op.Reorder{Src: src.Desc(), Dst: x.Desc()}))
	check(t, stream.Run(convert, godnn.Args{op.Src: src, op.Dst: x}),
		addKernel(t, engine).Launch(stream, items(2), x, int32(10)), stream.Wait(t.Context()))
	return elements[int32](t, x)
}

func TestABlobSavesEveryBuild(t *testing.T) {
	off := godnn.WithCacheDir("off")
	first, stream := open(t, off)
	work(t, first, stream)
	blob := must(first.CacheBlob())
	engine, stream := open(t, off, godnn.WithCacheBlob(blob))
	got := work(t, engine, stream)
	if compiled, loaded := engine.Builds(); compiled != 0 || loaded != 2 || !slices.Equal(got, []int32{11, 12}) {
		t.Errorf("compiled %d, loaded %d and got %v", compiled, loaded, got)
	}
	if id := engine.CacheID(); id == "" || id != first.CacheID() {
		t.Errorf("the IDs are %q and %q", first.CacheID(), id)
	}
	blob[len(blob)/2]++
	wantError(t, second(godnn.Open(testenv.OpenCLEngine(), godnn.WithCacheBlob(blob))), godnn.ErrInvalid, "checksum")
}

//go:noinline
func recoversFromLoading(p *int) (recovered bool) {
	defer func() { recovered = recover() != nil }()
	return *p == 0
}

// A process that only loads binaries starts the driver's compiler, if at all, on the driver's own threads. So it is
// checked for its signals too.
func TestASecondProcessCompilesNothing(t *testing.T) {
	const asChild = "GODNN_TEST_CHILD"
	if os.Getenv(asChild) != "" {
		interrupts := make(chan os.Signal, 1)
		signal.Notify(interrupts, os.Interrupt)
		engine, stream := open(t)
		got := work(t, engine, stream)
		recovered := recoversFromLoading(nil) // before the interrupt, which makes LLVM remove its handlers
		if runtime.GOOS != "windows" {
			check(t, must(os.FindProcess(os.Getpid())).Signal(os.Interrupt))
			<-interrupts
		}
		compiled, loaded := engine.Builds()
		fmt.Println("compiled", compiled, "loaded", loaded, got, recovered)
		return
	}
	cltest.Device(t)
	dir := t.TempDir()
	for _, want := range []string{"compiled 2 loaded 0 [11 12] true", "compiled 0 loaded 2 [11 12] true"} {
		child := exec.CommandContext(t.Context(), must(os.Executable()), "-test.run=^"+t.Name()+"$", "-test.timeout=2m")
		child.Env = append(os.Environ(), asChild+"=1", "GODNN_CACHE_DIR="+dir)
		if output, err := child.CombinedOutput(); err != nil || !bytes.Contains(output, []byte(want)) {
			t.Fatalf("want %q, but got %v:\n%s", want, err, output)
		}
	}
}
