package opencl_test

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/godnn/godnn"
	"github.com/godnn/godnn/internal/gpu/cl"
	"github.com/godnn/godnn/internal/testing/cltest"
	"github.com/godnn/godnn/internal/testing/testenv"
	"github.com/godnn/godnn/opencl"
	"github.com/godnn/godnn/tensor"
)

// TestMain keeps the tests out of the user's cache. Without a device it leaves out the examples, which cannot skip.
func TestMain(m *testing.M) {
	if os.Getenv("GODNN_CACHE_DIR") == "" {
		must(0, os.Setenv("GODNN_CACHE_DIR", "off"))
	}
	if flag.Parse(); godnn.Count("ocl") == 0 {
		must(0, flag.Set("test.skip", "^Example"))
	}
	m.Run()
}

// source holds all of the tests' own kernels, because a build is slow.
const source = `
__kernel void add(__global int *x, int n) { x[get_global_id(0)] += n; }

typedef struct { int a; float b; } pair;

__kernel void all_kinds(__global float4 *out, __global const float *maybe, __local float *shared, float4 v, pair p, uchar c) {
    const size_t i = get_local_id(0);
    shared[i] = i;
    barrier(CLK_LOCAL_MEM_FENCE);
    out[get_global_id(1) * get_global_size(0) + get_global_id(0)] =
        v + (float4)(shared[get_local_size(0) - 1 - i], p.a + p.b, c, maybe ? maybe[0] : -1);
}`

var check = testenv.Check

func must[T any](value T, err error) T { return testenv.Must(value, err) }

func second[T any](_ T, err error) error { return err }

// closing closes something when the test ends.
func closing[T interface{ Close() error }](t testing.TB, thing T) T {
	t.Cleanup(func() { check(t, thing.Close()) })
	return thing
}

func open(t testing.TB, options ...godnn.Option) (*godnn.Engine, *godnn.Stream) {
	t.Helper()
	cltest.Device(t)
	engine := closing(t, must(godnn.Open(testenv.OpenCLEngine(), options...)))
	return engine, closing(t, must(engine.NewStream()))
}

// adopt opens an engine on a context that the test has the raw use of.
func adopt(t testing.TB, options ...godnn.Option) (*godnn.Engine, *godnn.Stream, cl.Context) {
	t.Helper()
	context, _ := cltest.Open(t)
	device := opencl.DeviceID(context.Device().Handle())
	engine := closing(t, must(opencl.NewEngine(device, opencl.Context(context.Handle()), options...)))
	return engine, closing(t, must(engine.NewStream())), context
}

func forEachKind(t *testing.T, engine *godnn.Engine, test func(*testing.T, godnn.MemoryKind)) {
	for _, kind := range engine.Device().MemoryKinds {
		t.Run(kind.String(), func(t *testing.T) { test(t, kind) })
	}
}

func bytesDesc(n int) tensor.Desc { return tensor.Dense(tensor.U8, n) }
func intsDesc(n int) tensor.Desc  { return tensor.Dense(tensor.S32, n) }

// onHost returns memory that shares data.
func onHost(desc tensor.Desc, data []byte) *godnn.Memory {
	return must(godnn.Wrap(must(tensor.FromBytes(tensor.U8, data, len(data)))).View(desc))
}

// put returns new memory of an engine that holds data.
func put(t testing.TB, engine *godnn.Engine, kind godnn.MemoryKind, desc tensor.Desc, data []byte) *godnn.Memory {
	m := closing(t, must(engine.AllocKind(desc, kind)))
	mapping := must(m.Map(godnn.Overwrite))
	copy(mapping.Bytes(), data)
	check(t, mapping.Unmap())
	return m
}

func zeroInts(t testing.TB, engine *godnn.Engine, kind godnn.MemoryKind, n int) *godnn.Memory {
	return put(t, engine, kind, intsDesc(n), make([]byte, 4*n))
}

func get(t testing.TB, m *godnn.Memory) []byte {
	mapping := must(m.Map(godnn.ReadOnly))
	defer func() { check(t, mapping.Unmap()) }()
	return bytes.Clone(mapping.Bytes())
}

func elements[T tensor.Element](t testing.TB, m *godnn.Memory) []T {
	return must(tensor.Slice[T](must(tensor.FromBytes(tensor.DTypeOf[T](), get(t, m), m.Desc().Len()))))
}

func wantInts(t testing.TB, m *godnn.Memory, want ...int32) {
	t.Helper()
	if got := elements[int32](t, m); fmt.Sprint(got) != fmt.Sprint(want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func wantError(t testing.TB, err, kind error, words string) {
	t.Helper()
	if !errors.Is(err, kind) || !strings.Contains(err.Error(), words) {
		t.Errorf("got %v, want an error of the kind %q with %q", err, kind, words)
	}
}

func items(n int) opencl.Range { return opencl.Range{Global: []int{n}, Local: []int{1}} }

func addKernel(t testing.TB, engine *godnn.Engine) *opencl.Kernel {
	return closing(t, must(opencl.NewKernel(engine, source, "add")))
}

// gate returns an event that stays pending until its function is called, at the latest when the test ends.
func gate(t testing.TB, engine *godnn.Engine, context cl.Context) (*godnn.Event, func()) {
	if context.Device().Platform.Name == "Oclgrind" {
		t.Skip("Oclgrind runs a queue on the thread that flushes it, and so cannot leave work pending")
	}
	user := must(context.NewUserEvent())
	event, opened := closing(t, must(opencl.NewEvent(engine, opencl.Event(user.Handle())))), false
	signal := func() {
		if !opened {
			opened = true
			check(t, user.Signal(cl.Success))
			user.Release()
		}
	}
	t.Cleanup(signal)
	return event, signal
}
