package opencl_test

import (
	"bytes"
	"math"
	"slices"
	"testing"

	"github.com/godnn/godnn"
	"github.com/godnn/godnn/internal/testing/cltest"
	"github.com/godnn/godnn/internal/testing/testenv"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

// A site is somewhere that memory can lie.
type site struct {
	name   string
	engine *godnn.Engine
	kind   godnn.MemoryKind
}

// forEachRoute tests every pair of the host, the engine's buffers and USM, and an engine in another context.
func forEachRoute(t *testing.T, test func(t *testing.T, engine *godnn.Engine, stream *godnn.Stream, from, to site)) {
	engine, stream := open(t)
	abroad, _ := open(t)
	sites := []site{{"cpu", closing(t, must(godnn.Open("cpu"))), 0}, {"abroad", abroad, 0}}
	for _, kind := range engine.Device().MemoryKinds {
		sites = append(sites, site{kind.String(), engine, kind})
	}
	for _, from := range sites {
		for _, to := range sites {
			t.Run(from.name+" to "+to.name, func(t *testing.T) { test(t, engine, stream, from, to) })
		}
	}
}

// stored views the bytes of a layout as its elements in the order of memory, padding and gaps included.
func stored(desc tensor.Desc, data []byte) *tensor.Tensor {
	return must(tensor.FromBytes(desc.DType(), data, len(data)/desc.DType().Bytes(1)))
}

// smallIntegers fills a layout, but not its padding, with values that every type holds exactly.
func smallIntegers(desc tensor.Desc, seed byte) *tensor.Tensor {
	values, random := stored(desc, make([]byte, desc.Size())), cltest.Random(seed, desc.Size())
	forEachIndex(desc.Dims(), func(index []int) { values.Set(desc.Offset(index...), float64(random[desc.Offset(index...)]/2)) })
	return values
}

func forEachIndex(dims []int, visit func([]int)) {
	for index := make([]int, len(dims)); index[0] < dims[0]; {
		visit(index)
		axis := len(dims) - 1
		for index[axis]++; axis > 0 && index[axis] == dims[axis]; index[axis]++ {
			index[axis] = 0
			axis--
		}
	}
}

func TestAnUnchangedLayoutIsAPlainCopy(t *testing.T) {
	desc := tensor.Tagged(tensor.F16, "nChw8c", 2, 5, 3, 3)
	forEachRoute(t, func(t *testing.T, engine *godnn.Engine, stream *godnn.Stream, from, to site) {
		if from.engine != engine && to.engine != engine {
			return
		}
		data := smallIntegers(desc, 1).Bytes()
		dst, layer := put(t, to.engine, to.kind, desc, bytes.Repeat([]byte{0xFF}, desc.Size())), cltest.Watch(t)
		check(t, stream.Reorder(dst, put(t, from.engine, from.kind, desc, data)), stream.Wait(t.Context()))
		mixed := from.engine == to.engine && (from.kind == godnn.BufferMemory) != (to.kind == godnn.BufferMemory)
		if !bytes.Equal(get(t, dst), data) || !mixed && layer.Count("clEnqueueNDRangeKernel") > 0 {
			t.Errorf("the copy is wrong, or took %d launches", layer.Count("clEnqueueNDRangeKernel"))
		}
	})
}

func TestScalesZeroPointsAndSumCrossEngines(t *testing.T) {
	dims := []int{2, 16, 3, 4}
	r := op.Reorder{
		Src: tensor.Dense(tensor.U8, dims...), Dst: tensor.Tagged(tensor.F32, "nhwc", dims...), Post: op.Post{op.Accumulate(0.5)},
		Quant: op.Quant{op.Src.Scales(): tensor.Dense(tensor.F32, 1, 16, 1, 1), op.Src.ZeroPoints(): tensor.Dense(tensor.S32)},
	}
	back := op.Reorder{
		Src: r.Dst, Dst: tensor.Tagged(tensor.S8, "nChw8c", dims...),
		Quant: op.Quant{op.Dst.Scales(): tensor.Dense(tensor.F32), op.Dst.ZeroPoints(): tensor.Dense(tensor.S32)},
	}
	src, old, scales := smallIntegers(r.Src, 1), smallIntegers(r.Dst, 2), smallIntegers(r.Quant[op.Src.Scales()], 3)
	want, wantBack := old.Clone(), stored(back.Dst, make([]byte, back.Dst.Size()))
	forEachIndex(dims, func(i []int) {
		x := scales.At(i[1])*(src.At(r.Src.Offset(i...))-60) + 0.5*old.At(r.Dst.Offset(i...))
		want.Set(r.Dst.Offset(i...), x)
		wantBack.Set(back.Dst.Offset(i...), math.RoundToEven(x/16)-3)
	})
	integer := func(n int32) *godnn.Memory { return godnn.Wrap(must(tensor.FromSlice([]int32{n}))) }
	forEachRoute(t, func(t *testing.T, engine *godnn.Engine, stream *godnn.Stream, from, to site) {
		dst, returned := put(t, to.engine, to.kind, r.Dst, old.Bytes()), put(t, from.engine, from.kind, back.Dst, src.Bytes())
		check(t, stream.Run(must(engine.Compile(r)), godnn.Args{
			op.Src: put(t, from.engine, from.kind, r.Src, src.Bytes()), op.Dst: dst, op.Src.ZeroPoints(): integer(60),
			op.Src.Scales(): put(t, to.engine, to.kind, r.Quant[op.Src.Scales()], scales.Bytes()),
		}), stream.Run(must(engine.Compile(back)), godnn.Args{
			op.Src: dst, op.Dst: returned,
			op.Dst.Scales(): godnn.Wrap(must(tensor.FromSlice([]float32{16}))), op.Dst.ZeroPoints(): integer(-3),
		}), stream.Wait(t.Context()))
		if !bytes.Equal(get(t, dst), want.Bytes()) || !bytes.Equal(get(t, returned), wantBack.Bytes()) {
			t.Error("the values are wrong")
		}
	})
}

func TestWeightsGetTheirSumsOnEveryRoute(t *testing.T) {
	plain := tensor.Dense(tensor.S8, 3, 5, 2, 2)
	packed := tensor.Tagged(tensor.S8, "acdb", plain.Dims()...).WithSums(1)
	weights, want := smallIntegers(plain, 1), map[int]float64{}
	forEachIndex(plain.Dims(), func(i []int) { want[packed.Sums().Offset(i[0], 0, i[2], i[3])] += weights.At(plain.Offset(i...)) })
	forEachRoute(t, func(t *testing.T, _ *godnn.Engine, stream *godnn.Stream, from, to site) {
		dst := put(t, to.engine, to.kind, packed, bytes.Repeat([]byte{0xFF}, packed.Size()))
		check(t, stream.Reorder(dst, put(t, from.engine, from.kind, plain, weights.Bytes())), stream.Wait(t.Context()))
		got := stored(packed.Sums(), get(t, dst))
		for at, sum := range want {
			if got.At(at) != sum {
				t.Fatalf("the sum at %d is %v, not %v", at, got.At(at), sum)
			}
		}
	})
}

func TestReorderLeavesTheGapsOfAViewAlone(t *testing.T) {
	whole := tensor.Dense(tensor.S32, 4, 5)
	part := whole.Sub([]int{1, 2}, []int{2, 2})
	src, want := smallIntegers(whole, 1), smallIntegers(whole, 2)
	old := want.Clone()
	forEachIndex(part.Dims(), func(i []int) { want.Set(part.Offset(i...), src.At(part.Offset(i...))) })
	forEachRoute(t, func(t *testing.T, _ *godnn.Engine, stream *godnn.Stream, from, to site) {
		dst := put(t, to.engine, to.kind, whole, old.Bytes())
		view := must(put(t, from.engine, from.kind, whole, src.Bytes()).View(part))
		check(t, stream.Reorder(must(dst.View(part)), view), stream.Wait(t.Context()))
		if !bytes.Equal(get(t, dst), want.Bytes()) {
			t.Errorf("got %v", elements[int32](t, dst))
		}
	})
}

func TestACPUStreamLetsTheDeviceReorder(t *testing.T) {
	engine, _ := open(t)
	cpu := closing(t, must(godnn.Open("cpu")))
	stream, x := closing(t, must(cpu.NewStream())), zeroInts(t, engine, godnn.BufferMemory, 2)
	floats := func(values ...float32) *godnn.Memory { return godnn.Wrap(must(tensor.FromSlice(values, 2))) }
	check(t, stream.Reorder(x, floats(1, 2)))
	wantInts(t, x, 1, 2)
	convert := must(cpu.Compile(op.Reorder{Src: floats(0, 0).Desc(), Dst: x.Desc()}))
	check(t, stream.Run(convert, godnn.Args{op.Src: floats(3, 4), op.Dst: x}))
	wantInts(t, x, 3, 4)
	wantError(t, stream.Reorder(x, onHost(intsDesc(3), make([]byte, 12))), godnn.ErrInvalid, "reorder")
	wantError(t, stream.Fill(x, 0), godnn.ErrInvalid, "Stream.Reorder")
}

func TestBetweenContextsTheCallerDoesNotStall(t *testing.T) {
	engine, stream, context := adopt(t)
	abroad, _ := open(t)
	src, dst := zeroInts(t, engine, godnn.BufferMemory, 2), zeroInts(t, abroad, godnn.BufferMemory, 2)
	event, release := gate(t, engine, context)
	check(t, stream.After(event), stream.Fill(src, 1), stream.Reorder(dst, src), src.Close())
	wantPending(t, stream.Wait)
	release()
	check(t, closing(t, must(stream.Record())).Wait(t.Context()))
	wantInts(t, dst, 0x01010101, 0x01010101)
}

func TestALargeUploadIsConvertedInSlabs(t *testing.T) {
	testenv.Long(t)
	engine, stream := open(t)
	if cltest.Device(t).Platform.Name == "Oclgrind" {
		t.Skip("too large to simulate")
	}
	const rows, columns = 17, 1 << 20
	from, to := tensor.Dense(tensor.S32, rows, columns), tensor.Tagged(tensor.S32, "ba", rows, columns)
	data, dst := cltest.Random(1, from.Size()), closing(t, must(engine.Alloc(to)))
	layer := cltest.Watch(t)
	check(t, stream.Reorder(dst, onHost(from, data)), stream.Wait(t.Context()))
	if n := layer.Count("clEnqueueNDRangeKernel"); n != 3 {
		t.Errorf("it took %d launches", n)
	}
	got := make([]byte, len(data))
	check(t, stream.Reorder(onHost(to, got), dst), stream.Wait(t.Context()))
	for i := range rows * columns {
		if at := i%columns*rows + i/columns; !slices.Equal(got[4*at:][:4], data[4*i:][:4]) {
			t.Fatalf("element %d is wrong", i)
		}
	}
}
