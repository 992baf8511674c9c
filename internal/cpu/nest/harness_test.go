package nest

import (
	"bytes"
	"math"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"unsafe"

	"github.com/godnn/godnn/internal/cpu/jit"
	"github.com/godnn/godnn/internal/cpu/plan"
	"github.com/godnn/godnn/internal/cpu/portable"
	"github.com/godnn/godnn/internal/cpu/vec"
	"github.com/godnn/godnn/internal/expr"
	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/internal/testenv"
	"github.com/godnn/godnn/tensor"
)

func target(isa vec.ISA, threads int) plan.Target {
	return plan.Target{ISA: isa, Threads: threads, L1: 32 << 10, L2: 512 << 10}
}

type buffer struct {
	dtype    tensor.DType
	elements int
}

// problem is a loop under construction, with the buffers that it needs.
type problem struct {
	kernel.Loop
	*rand.Rand
	buffers []buffer
	nans    bool // whether floating-point data has some
}

func (p *problem) axis(size int, folded bool) int {
	p.Axes = append(p.Axes, kernel.Axis{Size: size, Folded: folded})
	return len(p.Axes) - 1
}

// dense returns a view of a new buffer that has some axes, outermost first, with some elements between its rows.
func (p *problem) dense(t tensor.DType, gap int, axes ...int) kernel.View {
	v, stride, elements := kernel.View{Buffer: len(p.buffers), Type: t, Strides: make([]int, len(p.Axes))}, 1, 1
	for _, axis := range slices.Backward(axes) {
		v.Strides[axis] = stride
		elements += (p.Axes[axis].Size - 1) * stride
		stride = stride*p.Axes[axis].Size + gap
	}
	p.buffers = append(p.buffers, buffer{t, elements})
	return v
}

func (p *problem) float(v kernel.View) expr.Value { return p.Load(v).Convert(expr.Float) }

func wrap(tb testing.TB, b buffer, data []byte) *tensor.Tensor {
	tb.Helper()
	t, err := tensor.FromBytes(b.dtype, data, b.elements)
	if err != nil {
		tb.Fatal(err)
	}
	return t
}

// fill returns fenced buffers of small whole numbers, whose sums do not depend on their order.
func (p *problem) fill(tb testing.TB) (data [][]byte) {
	tb.Helper()
	for _, b := range p.buffers {
		fence := testenv.Fenced
		if p.IntN(4) == 0 {
			fence = testenv.FencedStart
		}
		data = append(data, fence(tb, b.dtype.Bytes(b.elements)))
		t := wrap(tb, b, data[len(data)-1])
		for i := range b.elements {
			if t.Set(i, float64(p.IntN(9)-3)); p.nans && b.dtype.IsFloat() && p.IntN(200) == 0 {
				t.Set(i, math.NaN())
			}
		}
	}
	return data
}

func aligned(size int) unsafe.Pointer {
	memory := unsafe.Pointer(&bytes.Repeat([]byte{testenv.Poison}, size+64)[0])
	return unsafe.Add(memory, -uintptr(memory)&63)
}

func newWorker(p *plan.Plan, data [][]byte) *plan.Worker {
	w := &plan.Worker{Shared: aligned(p.Shared), Private: aligned(p.Private), BadIndex: new(atomic.Bool)}
	for _, d := range data {
		w.Buffers = append(w.Buffers, unsafe.Pointer(&d[0]))
	}
	return w
}

// run does the tasks backwards, since no result may depend on their order.
func run(p *plan.Plan, w *plan.Worker) (badIndex bool) {
	for _, phase := range p.Phases {
		for task := phase.Tasks - 1; task >= 0; task-- {
			phase.Run(w, task)
		}
	}
	return w.BadIndex.Load()
}

// check compares generated code with the portable interpreter, and returns the name of what ran.
// It assembles the loop for every instruction set, and runs it on those that this host has.
func (p *problem) check(t *testing.T, threads int) (name string) {
	t.Helper()
	if err := jit.Probe(); err != nil {
		t.Skip(err)
	}
	l := p.Simplify()
	reference, err := portable.Loop(target(vec.Portable, 1), l)
	if err != nil {
		t.Fatal(err)
	}
	data := p.fill(t)
	var initial, want [][]byte
	for _, d := range data {
		initial, want = append(initial, bytes.Clone(d)), append(want, bytes.Clone(d))
	}
	wantBad := run(reference, newWorker(reference, want))
	for _, isa := range []vec.ISA{vec.AVX2, vec.AVX512} {
		compiled, err := Compile(target(isa, threads), l)
		if err != nil {
			t.Fatalf("%v: %v\n%+v", isa, err, l)
		}
		if name = compiled.Name; vec.Best(isa) != isa {
			continue
		}
		for i := range data {
			copy(data[i], initial[i])
		}
		if bad := run(compiled, newWorker(compiled, data)); bad != wantBad {
			t.Fatalf("%v:%s: bad index is %v\n%+v", isa, name, bad, l)
		}
		for i, b := range p.buffers {
			if at := firstDifference(wrap(t, b, data[i]), wrap(t, b, want[i])); at >= 0 {
				t.Fatalf("%v:%s: element %d of buffer %d is %v, want %v\n%+v",
					isa, name, at, i, wrap(t, b, data[i]).At(at), wrap(t, b, want[i]).At(at), l)
			}
		}
	}
	return name
}

func firstDifference(got, want *tensor.Tensor) int {
	if bytes.Equal(got.Bytes(), want.Bytes()) {
		return -1
	}
	tolerance := map[tensor.DType]float64{tensor.F32: 1e-5, tensor.F16: 2e-3, tensor.BF16: 1e-2}[got.DType()]
	for i := range got.Len() {
		x, y := got.At(i), want.At(i)
		if math.IsNaN(x) != math.IsNaN(y) || x != y && (math.IsInf(y, 0) || math.Abs(x-y) > tolerance*(math.Abs(y)+0.1)) {
			return i
		}
	}
	return -1
}
