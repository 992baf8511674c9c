package godnn_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/godnn/godnn"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

func TestCodeForADeviceRunsOnTheCPU(t *testing.T) {
	engine, err := godnn.Open("cpu", godnn.WithMemoryKind(godnn.DeviceUSM), godnn.WithPrimitiveCache(0))
	if err != nil {
		t.Fatal(err)
	}
	defer engine.Close()
	stream, err1 := engine.NewStream(godnn.OutOfOrder, godnn.Profiling)
	whole, err2 := engine.AllocPinned(tensor.Dense(tensor.U8, 4))
	middle, err3 := whole.Slice(1, tensor.Dense(tensor.U8, 2))
	floats, err4 := tensor.FromSlice([]float32{1.4, 300}, 2)
	filled, err5 := stream.Submit(func() error { return stream.Fill(whole, 9) })
	if err := errors.Join(err1, err2, err3, err4, err5,
		stream.After(filled), stream.Reorder(middle, godnn.Wrap(floats)), filled.Wait(t.Context())); err != nil {
		t.Fatal(err)
	}
	timings, err := stream.Profile(t.Context())
	if err != nil || len(timings) != 2 || timings[1].Name != "reorder" || timings[1].Implementation == "" {
		t.Errorf("got %+v, %v", timings, err)
	}
	mapping, err := whole.Map(godnn.ReadOnly)
	if err != nil || !slices.Equal(mapping.Bytes(), []byte{9, 1, 255, 9}) || !whole.HostAccessible() {
		t.Fatalf("got %v, %v", mapping, err)
	}
	if err := errors.Join(mapping.Unmap(), whole.Close(), stream.Fill(middle, 0), middle.Close(), stream.Close()); err != nil {
		t.Error(err)
	}
}

func TestNilAndZeroValuesAreErrors(t *testing.T) {
	engine, err1 := godnn.Open("cpu")
	stream, err2 := engine.NewStream()
	if err := errors.Join(err1, err2); err != nil {
		t.Fatal(err)
	}
	defer engine.Close()
	second := func(_ any, err error) error { return err }
	desc := tensor.Dense(tensor.F32, 1)
	for i, err := range []error{
		second((*godnn.Engine)(nil).Alloc(desc)), second(new(godnn.Engine).NewStream()),
		second((*godnn.Engine)(nil).Compile(op.Reorder{Src: desc})), second(godnn.Open("cpu", nil)),
		(*godnn.Stream)(nil).Wait(t.Context()), new(godnn.Stream).Fill(nil, 0), second(engine.NewStream(99)),
		stream.Run(nil, nil), stream.Run(new(godnn.Primitive), nil), stream.Reorder(godnn.Wrap(nil), new(godnn.Memory)),
		second(stream.Submit(nil)), second(new(godnn.Memory).Map(godnn.ReadOnly)), second(engine.Alloc(tensor.Desc{})),
	} {
		if !errors.Is(err, godnn.ErrInvalid) {
			t.Errorf("call %d: got %v", i, err)
		}
	}
}

func TestMemoryKindsRoundTripAsText(t *testing.T) {
	var got godnn.MemoryKind
	for kind := godnn.BufferMemory; kind <= godnn.DeviceUSM; kind++ {
		if text, _ := kind.MarshalText(); got.UnmarshalText(text) != nil || got != kind {
			t.Errorf("%v came back as %v", kind, got)
		}
	}
	if err := got.UnmarshalText([]byte("image")); err == nil || !strings.Contains(err.Error(), "usm_shared") {
		t.Errorf("got %v", err)
	}
}
