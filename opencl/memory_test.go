package opencl_test

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"github.com/godnn/godnn"
	"github.com/godnn/godnn/internal/gpu/cl"
	"github.com/godnn/godnn/internal/testing/cltest"
	"github.com/godnn/godnn/internal/testing/testenv"
	"github.com/godnn/godnn/opencl"
	"github.com/godnn/godnn/tensor"
)

func TestKindsAreWhatTheDeviceReports(t *testing.T) {
	engine, _ := open(t)
	for _, kind := range []godnn.MemoryKind{godnn.BufferMemory, godnn.HostUSM, godnn.SharedUSM, godnn.DeviceUSM} {
		m, err := engine.AllocKind(bytesDesc(8), kind)
		if !slices.Contains(engine.Device().MemoryKinds, kind) {
			wantError(t, err, godnn.ErrUnsupported, "USM")
			continue
		}
		check(t, err)
		if closing(t, m).Kind() != kind || m.HostAccessible() != (kind == godnn.HostUSM || kind == godnn.SharedUSM) {
			t.Errorf("%v is %v, and host accessible: %v", kind, m.Kind(), m.HostAccessible())
		}
		byDefault, _ := open(t, godnn.WithMemoryKind(kind))
		if got := closing(t, must(byDefault.Alloc(bytesDesc(8)))).Kind(); got != kind {
			t.Errorf("an engine for %v allocated %v", kind, got)
		}
	}
	wantError(t, second(engine.AllocKind(bytesDesc(8), 9)), godnn.ErrInvalid, "no kind")
	wantError(t, second(engine.Alloc(tensor.Any(tensor.F32, 2))), godnn.ErrInvalid, "layout")
}

func TestEmptyMemoryWorksEverywhere(t *testing.T) {
	engine, stream := open(t)
	add := addKernel(t, engine)
	forEachKind(t, engine, func(t *testing.T, kind godnn.MemoryKind) {
		empty := closing(t, must(engine.AllocKind(intsDesc(0), kind)))
		end := closing(t, must(zeroInts(t, engine, kind, 3).Slice(12, intsDesc(0))))
		check(t, stream.Fill(empty, 1), stream.Reorder(end, empty), stream.Reorder(onHost(intsDesc(0), nil), end),
			add.Launch(stream, items(0), end, int32(1)), stream.Wait(t.Context()))
		if len(get(t, empty))+len(get(t, end)) != 0 {
			t.Error("empty memory has bytes")
		}
	})
}

func TestSlicesOfSlicesAndOfClones(t *testing.T) {
	engine, stream := open(t)
	add, unit := addKernel(t, engine), must(opencl.SubBufferAlignment(engine))
	forEachKind(t, engine, func(t *testing.T, kind godnn.MemoryKind) {
		root := zeroInts(t, engine, kind, unit)
		whole := closing(t, must(root.Share()))
		outer := must(root.Slice(unit, bytesDesc(3*unit)))
		clone := must(outer.Share())
		inner, odd := closing(t, must(clone.Slice(unit, intsDesc(2)))), closing(t, must(clone.Slice(3, bytesDesc(1))))
		wantError(t, second(outer.Slice(3*unit-4, intsDesc(2))), godnn.ErrInvalid, "needs 8 bytes")
		wantError(t, second(outer.Slice(-4, intsDesc(1))), godnn.ErrInvalid, "offset -4")
		wantError(t, second(inner.View(intsDesc(3))), godnn.ErrInvalid, "has 8")

		check(t, root.Close(), outer.Close(), clone.Close(),
			add.Launch(stream, items(2), inner, int32(5)), stream.Fill(odd, 7), stream.Wait(t.Context()))
		want := make([]byte, 4*unit)
		want[unit+3], want[2*unit], want[2*unit+4] = 7, 5, 5
		if !bytes.Equal(get(t, whole), want) {
			t.Error("the slices are not where they were cut")
		}
		wantInts(t, inner, 5, 5)
	})
}

func TestMisalignedMemoryIsRefused(t *testing.T) {
	engine, stream := open(t)
	kernel := closing(t, must(opencl.NewKernel(engine, source, "all_kinds")))
	forEachKind(t, engine, func(t *testing.T, kind godnn.MemoryKind) {
		root := zeroInts(t, engine, kind, 16)
		wantError(t, second(root.Slice(2, intsDesc(1))), godnn.ErrInvalid, "multiple of 4")
		wantError(t, second(closing(t, must(root.Slice(1, bytesDesc(8)))).View(intsDesc(1))), godnn.ErrInvalid, "multiple of 4")
		floats := closing(t, must(root.Slice(4, tensor.Dense(tensor.F32, 4))))
		err := kernel.Launch(stream, items(1), floats, nil, opencl.Local(4), [4]float32{}, pair{}, uint8(0))
		wantError(t, err, godnn.ErrInvalid, "not 4 past one")
		if kind != godnn.BufferMemory {
			odd := must(opencl.Pointer(root)) + 1
			wantError(t, second(opencl.WrapPointer(engine, intsDesc(1), odd, kind)), godnn.ErrInvalid, "multiple of 4")
		}
	})
}

func TestMapMovesOnlyWhatItMust(t *testing.T) {
	engine, _ := open(t)
	forEachKind(t, engine, func(t *testing.T, kind godnn.MemoryKind) {
		m, layer := put(t, engine, kind, bytesDesc(6), []byte("abcdef")), cltest.Watch(t)
		for _, c := range []struct {
			access          godnn.Access
			read, write     string
			deviceTransfers int
		}{{godnn.ReadOnly, "cd", "", 1}, {godnn.Overwrite, "", "XY", 1}, {godnn.ReadWrite, "XY", "Z", 2}} {
			layer.Inject(nil)
			mapping := must(m.MapRange(c.access, 2, 2))
			if got := mapping.Bytes(); len(got) != 2 || c.read != "" && string(got) != c.read {
				t.Errorf("access %d mapped %q", c.access, got)
			}
			copy(mapping.Bytes(), c.write)
			check(t, mapping.Unmap(), mapping.Unmap())
			if n := layer.Count("clEnqueueSVMMemcpy", "clEnqueueMemcpyINTEL"); kind == godnn.DeviceUSM && n != c.deviceTransfers {
				t.Errorf("access %d took %d transfers", c.access, n)
			}
		}
		wantError(t, second(m.MapRange(godnn.ReadOnly, 5, 2)), godnn.ErrInvalid, "has 6")
		wantError(t, second(m.Map(0)), godnn.ErrInvalid, "access")

		mapping := must(m.Map(godnn.ReadWrite))
		if check(t, m.Close()); string(mapping.Bytes()) != "abZYef" {
			t.Errorf("got %q", mapping.Bytes())
		}
		check(t, mapping.Unmap())
	})
}

func TestAStreamSeesWhatWasJustUnmapped(t *testing.T) {
	engine, stream := open(t)
	add := addKernel(t, engine)
	forEachKind(t, engine, func(t *testing.T, kind godnn.MemoryKind) {
		for i := range byte(100) {
			x := put(t, engine, kind, intsDesc(1), []byte{i, 0, 0, 0})
			check(t, add.Launch(stream, items(1), x, int32(1)), stream.Wait(background))
			wantInts(t, x, int32(i)+1)
		}
	})
}

func TestABuffersFlagsLimitKernelsAndTheHostApart(t *testing.T) {
	engine, stream, context := adopt(t)
	wrap := func(flags cl.MemFlags) *godnn.Memory {
		buffer := must(context.NewBuffer(flags, 4))
		defer buffer.Release()
		return closing(t, must(opencl.WrapBuffer(engine, intsDesc(1), opencl.Buffer(buffer.Handle()))))
	}
	constant, hidden := wrap(cl.ReadOnly), wrap(cl.ReadWrite|cl.HostWriteOnly)
	check(t, must(constant.Map(godnn.Overwrite)).Unmap(), must(hidden.Map(godnn.Overwrite)).Unmap())
	wantError(t, addKernel(t, engine).Launch(stream, items(1), constant, int32(1)), godnn.ErrInvalid, "CL_MEM_READ_ONLY")
	wantError(t, second(hidden.Map(godnn.ReadOnly)), godnn.ErrInvalid, "host read")
}

func TestHandlesAreRetainedAndReleased(t *testing.T) {
	engine, stream, context := adopt(t)
	add, unit, layer := addKernel(t, engine), must(opencl.SubBufferAlignment(engine)), cltest.Watch(t)
	root := must(context.NewBuffer(cl.ReadWrite, int64(3*unit)))
	sub := must(root.Sub(int64(unit), int64(2*unit)))
	whole := must(opencl.WrapBuffer(engine, intsDesc(3*unit/4), opencl.Buffer(root.Handle())))
	m := must(opencl.WrapBuffer(engine, intsDesc(1), 0))
	wantError(t, stream.Fill(m, 0), godnn.ErrInvalid, "null")
	wantError(t, opencl.SetBuffer(whole, opencl.Buffer(sub.Handle())), godnn.ErrInvalid, "the buffer has")
	check(t, opencl.SetBuffer(m, opencl.Buffer(root.Handle())), opencl.SetBuffer(m, opencl.Buffer(sub.Handle())))
	root.Release()
	sub.Release()

	slice := must(m.Slice(unit, intsDesc(1)))
	if handle, offset, err := opencl.BufferHandle(slice); uintptr(handle) != sub.Handle() || offset != unit || err != nil {
		t.Errorf("the slice is at %d in %#x: %v", offset, handle, err)
	}
	check(t, opencl.SetBuffer(m, 0), stream.Fill(whole, 0), add.Launch(stream, items(1), slice, int32(9)), stream.Wait(t.Context()))
	if at := slices.Index(elements[int32](t, whole), 9); at != 2*unit/4 {
		t.Errorf("a slice of a sub-buffer wrote element %d", at)
	}
	check(t, slice.Close(), m.Close(), whole.Close())
	if live := layer.Live(); len(live) > 0 {
		t.Errorf("%v leaked", live)
	}
}

func TestACallersPointerIsBorrowed(t *testing.T) {
	engine, stream := open(t)
	add := addKernel(t, engine)
	forEachKind(t, engine, func(t *testing.T, kind godnn.MemoryKind) {
		owner := zeroInts(t, engine, kind, 3)
		address, err := opencl.Pointer(owner)
		if kind == godnn.BufferMemory {
			wantError(t, err, godnn.ErrInvalid, "no address")
			return
		}
		borrowed := must(opencl.WrapPointer(engine, intsDesc(2), address+4, kind))
		check(t, add.Launch(stream, items(2), borrowed, int32(4)), stream.Wait(t.Context()), borrowed.Close())
		wantInts(t, owner, 0, 4, 4)
		if cltest.Device(t).Has("cl_intel_unified_shared_memory") {
			wantError(t, second(opencl.WrapPointer(engine, intsDesc(1<<20), address, kind)), godnn.ErrInvalid, "are needed")
			if got := closing(t, must(opencl.WrapPointer(engine, intsDesc(1), address, godnn.DeviceUSM))).Kind(); got != kind {
				t.Errorf("the driver says %v", got)
			}
		}
	})
}

func TestExhaustionLeavesTheEngineUsable(t *testing.T) {
	engine, stream := open(t)
	device := cltest.Device(t)
	if device.Type != cl.CPU {
		testenv.Long(t) // it starves whatever else uses a GPU; on a CPU it takes only addresses
	}
	wantError(t, second(engine.Alloc(bytesDesc(int(device.GlobalMemory)+1))), godnn.ErrOutOfMemory, "the device has")
	forEachKind(t, engine, func(t *testing.T, kind godnn.MemoryKind) {
		if !device.UnifiedMemory && kind != godnn.BufferMemory {
			t.Skip("USM may take as much of the host's memory, and NVIDIA's driver needs a minute for that")
		}
		var held []*godnn.Memory
		var err error
		for piece := bytesDesc(int(min(device.MaxAllocation, device.GlobalMemory/8))); err == nil && len(held) < 1000; {
			var m *godnn.Memory
			if m, err = engine.AllocKind(piece, kind); err == nil {
				held = append(held, m)
			}
		}
		t.Logf("after %d allocations: %v", len(held), err)
		if !errors.Is(err, godnn.ErrOutOfMemory) || len(held) == 0 {
			t.Fatal("want ErrOutOfMemory after some")
		}
		for _, m := range held {
			check(t, m.Close())
		}
		again := closing(t, must(engine.AllocKind(held[0].Desc(), kind)))
		x := must(again.View(intsDesc(1)))
		check(t, stream.Fill(x, 1), stream.Wait(t.Context()))
		wantInts(t, x, 0x01010101)
	})
}
