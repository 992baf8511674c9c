package opencl_test

import (
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/godnn/godnn"
	"github.com/godnn/godnn/internal/testing/cltest"
	"github.com/godnn/godnn/opencl"
	"github.com/godnn/godnn/tensor"
)

type pair struct {
	A int32
	B float32
}

func TestEveryKindOfArgument(t *testing.T) {
	engine, stream := open(t)
	kernel := closing(t, must(opencl.NewKernel(engine, source, "all_kinds")))
	want := []opencl.Param{
		{"out", "float4*", opencl.SpaceGlobal, false}, {"maybe", "float*", opencl.SpaceGlobal, true},
		{"shared", "float*", opencl.SpaceLocal, false}, {"v", "float4", opencl.SpacePrivate, false},
		{"p", "pair", opencl.SpacePrivate, false}, {"c", "uchar", opencl.SpacePrivate, false},
	}
	if got := kernel.Params(); !slices.Equal(got, want) || kernel.Name() != "all_kinds" || kernel.Source() != source {
		t.Errorf("%s has the parameters %v", kernel.Name(), got)
	}
	forEachKind(t, engine, func(t *testing.T, kind godnn.MemoryKind) {
		out := closing(t, must(engine.AllocKind(tensor.Dense(tensor.F32, 2, 2, 4), kind)))
		r := opencl.Range{Global: []int{2, 2}, Local: []int{2, 1}}
		check(t, kernel.Launch(stream, r, out, nil, opencl.Local(8), [4]float32{10, 20, 30, 40}, pair{1, 0.5}, uint8(2)),
			stream.Wait(t.Context()))
		if got := elements[float32](t, out); !slices.Equal(got, slices.Repeat([]float32{11, 21.5, 32, 39, 10, 21.5, 32, 39}, 2)) {
			t.Errorf("got %v", got)
		}
	})
}

func TestAParameterTakesEachKindInTurn(t *testing.T) {
	engine, stream := open(t)
	add := addKernel(t, engine)
	for _, kind := range slices.Repeat(engine.Device().MemoryKinds, 2) {
		x := zeroInts(t, engine, kind, 1)
		check(t, add.Launch(stream, items(1), x, int32(7)), stream.Wait(t.Context()))
		wantInts(t, x, 7)
		check(t, x.Close())
	}
}

func TestABadLaunchQueuesNothing(t *testing.T) {
	engine, stream := open(t)
	kernel := closing(t, must(opencl.NewKernel(engine, source, "all_kinds")))
	out, ints := closing(t, must(engine.Alloc(tensor.Dense(tensor.F32, 4)))), zeroInts(t, engine, godnn.BufferMemory, 4)
	good, layer := []any{out, nil, opencl.Local(4), [4]float32{}, pair{}, uint8(0)}, cltest.Watch(t)
	type padded struct {
		A int8
		B int32
	}
	for _, c := range []struct {
		index int
		arg   any
		words string
	}{
		{0, 1.5, "argument 0 out: a global float4* cannot take a float64"},
		{0, ints, "cannot point to s32[4]"},
		{0, onHost(out.Desc(), make([]byte, 16)), "context"},
		{2, out, "a local float* cannot take"},
		{2, opencl.Local(0), "positive size"},
		{2, opencl.Local(1 << 40), "local memory"},
		{3, [4]int32{}, "needs a Go [4]float32"},
		{4, padded{}, "padding"},
		{4, "text", "fixed size"},
		{4, [1 << 16]byte{}, "the device allows"},
		{5, 1, "needs a Go uint8, not int"},
		{5, int8(1), "needs a Go uint8"},
		{5, nil, "cannot take"},
	} {
		args := slices.Clone(good)
		args[c.index] = c.arg
		wantError(t, kernel.Launch(stream, items(1), args...), godnn.ErrInvalid, c.words)
	}
	wantError(t, kernel.Launch(stream, items(1), good[:5]...), godnn.ErrInvalid, "takes 6 arguments, but was given 5")
	for words, r := range map[string]opencl.Range{
		"1 to 3":          {},
		"not negative":    {Global: []int{-1}},
		"2 positive":      {Global: []int{2, 2}, Local: []int{1}},
		"does not divide": {Global: []int{3}, Local: []int{2}},
		"exceeds":         {Global: []int{1 << 20}, Local: []int{1 << 20}},
	} {
		wantError(t, kernel.Launch(stream, r, good...), godnn.ErrInvalid, words)
	}
	if n := layer.Count("clEnqueueNDRangeKernel"); n != 0 {
		t.Errorf("%d launches got through", n)
	}
}

func TestBuildErrors(t *testing.T) {
	engine, _ := open(t)
	wantError(t, second(opencl.NewKernel(engine, "__kernel void k() { no_such_name; }", "k")), godnn.ErrInvalid, "no_such_name")
	wantError(t, second(opencl.NewKernel(engine, source, "absent")), godnn.ErrInvalid, `"absent"`)
	wantError(t, second(opencl.NewKernel(engine, source+"\x00", "add")), godnn.ErrInvalid, "NUL")
	wantError(t, second(opencl.LoadKernel(engine, nil, "add")), godnn.ErrInvalid, "empty")
}

func TestBinariesAndDump(t *testing.T) {
	engine, _ := open(t)
	built, dir := addKernel(t, engine), filepath.Join(t.TempDir(), "new")
	check(t, built.Dump(dir))
	if text := must(os.ReadFile(filepath.Join(dir, "add.cl"))); string(text) != source {
		t.Errorf("the dump holds %q", text)
	}
	binary := must(built.Binary())
	other, stream := open(t)
	x := zeroInts(t, other, godnn.BufferMemory, 1)
	checked := closing(t, must(opencl.LoadKernel(other, binary, "add")))
	native := closing(t, must(opencl.LoadKernel(other, must(os.ReadFile(filepath.Join(dir, "add.bin"))), "add")))
	check(t, checked.Launch(stream, items(1), x, int32(1)), native.Launch(stream, items(1), x, int32(2)), stream.Wait(t.Context()))
	wantInts(t, x, 3)
	if compiled, _ := other.Builds(); compiled != 0 || !slices.Equal(checked.Params(), built.Params()) {
		t.Errorf("it compiled %d programs, and has the parameters %v", compiled, checked.Params())
	}
	wantError(t, second(opencl.LoadKernel(other, binary[:len(binary)-1], "add")), godnn.ErrInvalid, "damaged")
}

func TestAChangedIncludeIsBuiltAgain(t *testing.T) {
	engine, _ := open(t, godnn.WithCacheDir(t.TempDir()))
	dir := t.TempDir()
	build := func(header string) error {
		check(t, os.WriteFile(filepath.Join(dir, "k.h"), []byte(header), 0o600))
		kernel, err := opencl.NewKernel(engine, "#include \"k.h\"\n", "k", "-I", dir)
		closing(t, kernel)
		return err
	}
	check(t, build("__kernel void k(__global int *x) { *x = 1; }\n"))
	if build("__kernel void renamed(__global int *x) { *x = 2; }\n") == nil && cltest.Device(t).ComputeCapability == 0 {
		t.Error("the old build was used") // NVIDIA's own cache overlooks includes
	}
}

func TestManyGoroutinesShareOneKernel(t *testing.T) {
	engine, _ := open(t)
	add, layer := addKernel(t, engine), cltest.Watch(t)
	var callers sync.WaitGroup
	for i := range int32(8) {
		x, stream := zeroInts(t, engine, godnn.BufferMemory, 2), closing(t, must(engine.NewStream()))
		callers.Go(func() {
			for range 50 {
				must(0, add.Launch(stream, items(2), x, i))
			}
			must(0, stream.Wait(t.Context()))
			wantInts(t, x, 50*i, 50*i)
		})
	}
	callers.Wait()
	if n := layer.Count("clCreateKernel"); n != 0 {
		t.Errorf("%d clones piled up", n)
	}
}
