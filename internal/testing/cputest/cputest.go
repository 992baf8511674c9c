// Package cputest builds kernels on random data, and checks the jobs of an implementation against the portable
// interpreter. Every buffer, scratch memory included, is poisoned and fenced.
package cputest

import (
	"bytes"
	"math"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"unsafe"

	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/base/lists"
	"github.com/godnn/godnn/internal/cpu/isas"
	"github.com/godnn/godnn/internal/cpu/jit"
	"github.com/godnn/godnn/internal/cpu/portable"
	"github.com/godnn/godnn/internal/cpu/sched"
	"github.com/godnn/godnn/internal/cpu/vec"
	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/internal/kernel/expr"
	"github.com/godnn/godnn/internal/reference/compare"
	"github.com/godnn/godnn/internal/testing/testenv"
	"github.com/godnn/godnn/tensor"
)

// Compiler is an implementation of loops.
type Compiler func(sched.Target, *kernel.Loop) (*sched.Job, error)

// Target returns a usual machine, whose parts of jobs come from the first compiler that accepts them.
func Target(isa vec.ISA, threads int, compilers ...Compiler) sched.Target {
	t := sched.Target{ISA: isa, Threads: threads, L1: 32 << 10, L2: 512 << 10}
	t.Compile = func(l *kernel.Loop) (*sched.Job, error) {
		for _, compile := range compilers {
			if p, err := compile(t, l); p != nil && err == nil {
				return p, nil
			}
		}
		return portable.Loop(t, l)
	}
	return t
}

// Buffer describes one of a problem's buffers.
type Buffer struct {
	Type     tensor.DType
	Elements int
	// Value, if set, gives each element. Otherwise they are small whole numbers, whose sums do not depend on order.
	Value func(position int) float64
}

// Problem is a loop under construction, with the buffers that it needs.
type Problem struct {
	kernel.Loop
	*rand.Rand
	Buffers []Buffer
	NaNs    bool // whether floating-point data has some
	// Tolerance is what an f32 result may be off by, besides its own rounding.
	Tolerance float64
}

// New returns an empty problem.
func New(seed int) *Problem { return &Problem{Rand: rand.New(rand.NewPCG(uint64(seed), 1))} }

// Pick returns one of the choices at random.
func Pick[T any](p *Problem, choices ...T) T { return choices[p.IntN(len(choices))] }

// Axis adds an axis, and returns its number. All axes come before the first view.
func (p *Problem) Axis(size int, folded bool) int {
	p.Axes = append(p.Axes, kernel.Axis{Size: size, Folded: folded})
	return len(p.Axes) - 1
}

// Dense returns a view of a new buffer that has some axes, outermost first, with some elements between its rows.
func (p *Problem) Dense(t tensor.DType, gap int, axes ...int) kernel.View {
	v, stride, elements := kernel.View{Buffer: len(p.Buffers), Type: t, Strides: make([]int, len(p.Axes))}, 1, 1
	for _, axis := range slices.Backward(axes) {
		v.Strides[axis] = stride
		elements += (p.Axes[axis].Size - 1) * stride
		stride = stride*p.Axes[axis].Size + gap
	}
	p.Buffers = append(p.Buffers, Buffer{Type: t, Elements: elements})
	return v
}

// Float loads an element as a Float.
func (p *Problem) Float(v kernel.View) expr.Value { return p.Load(v).Convert(expr.Float) }

func wrap(tb testing.TB, b Buffer, data []byte) *tensor.Tensor {
	tb.Helper()
	t, err := tensor.FromBytes(b.Type, data, b.Elements)
	if err != nil {
		tb.Fatal(err)
	}
	return t
}

// Fill returns the buffers with their data.
func (p *Problem) Fill(tb testing.TB) (data [][]byte) {
	tb.Helper()
	for _, b := range p.Buffers {
		fence := Pick(p, testenv.Fenced, testenv.Fenced, testenv.Fenced, testenv.FencedStart)
		data = append(data, fence(tb, b.Type.Bytes(b.Elements)))
		t := wrap(tb, b, data[len(data)-1])
		for i := range b.Elements {
			switch {
			case b.Value != nil:
				t.Set(i, b.Value(i))
			case p.NaNs && b.Type.IsFloat() && p.IntN(200) == 0:
				t.Set(i, math.NaN())
			default:
				t.Set(i, float64(p.IntN(9)-3))
			}
		}
	}
	return data
}

// NewWorker returns a worker for a job on some buffers.
func NewWorker(tb testing.TB, p *sched.Job, data [][]byte) *sched.Worker {
	tb.Helper()
	aligned := func(size int) unsafe.Pointer {
		return unsafe.Pointer(&testenv.Fenced(tb, ints.RoundUp(max(size, 1), 64))[0])
	}
	w := &sched.Worker{Shared: aligned(p.Shared), Private: aligned(p.Private), BadIndex: new(atomic.Bool)}
	w.Buffers = lists.Map(data, func(d []byte) unsafe.Pointer { return unsafe.Pointer(unsafe.SliceData(d)) })
	for _, t := range p.Temporaries {
		for len(w.Buffers) <= t.Buffer {
			w.Buffers = append(w.Buffers, nil)
		}
		w.Buffers[t.Buffer] = aligned(t.Bytes)
	}
	return w
}

// Run does the tasks backwards, since no result may depend on their order.
func Run(p *sched.Job, w *sched.Worker) (badIndex bool) {
	for _, phase := range p.Phases {
		if phase.When != nil && !phase.When(w.Buffers) {
			continue
		}
		w.Memo = [2]int{}
		for task := phase.Tasks - 1; task >= 0; task-- {
			phase.Run(w, task)
		}
	}
	return w.BadIndex.Load()
}

// CanRun reports whether this host runs the code of an instruction set.
func CanRun(isa vec.ISA) bool {
	return isa == vec.Portable || isas.Best(isa) == isa && jit.Probe() == nil
}

// Available returns the sets, but for Portable, that this processor has.
func Available() []vec.ISA {
	return slices.DeleteFunc(isas.All()[1:], func(isa vec.ISA) bool { return isas.Best(isa) != isa })
}

// Check compiles the loop for a target. If this host can run the job, it is compared with the interpreter.
func (p *Problem) Check(t *testing.T, target sched.Target, compile Compiler) (name string) {
	t.Helper()
	if err := jit.Probe(); err != nil && target.ISA != vec.Portable {
		t.Skip(err)
	}
	l := p.Simplify()
	compiled, err := compile(target, l)
	if err != nil || compiled == nil {
		t.Fatalf("%v declines: %v\n%+v", target.ISA, err, l)
	}
	reference, err := portable.Loop(Target(vec.Portable, 1), l)
	if err != nil {
		t.Fatal(err)
	}
	if CanRun(target.ISA) {
		p.Compare(t, compiled, reference)
	}
	return compiled.Name
}

// Compare fails the test unless two jobs leave the same values in all buffers.
func (p *Problem) Compare(t *testing.T, compiled, reference *sched.Job) {
	t.Helper()
	data := p.Fill(t)
	want := lists.Map(data, bytes.Clone)
	if wantBad := Run(reference, NewWorker(t, reference, want)); Run(compiled, NewWorker(t, compiled, data)) != wantBad {
		t.Fatalf("%s: bad index is not %v\n%+v", compiled.Name, wantBad, p.Loop)
	}
	p.CompareBuffers(t, compiled.Name, data, want)
}

// CompareBuffers fails the test unless the named implementation left the wanted values in all buffers.
func (p *Problem) CompareBuffers(t *testing.T, name string, data, want [][]byte) {
	t.Helper()
	for i, b := range p.Buffers {
		relative := map[tensor.DType]float64{tensor.F32: 1e-5, tensor.F16: 2e-3, tensor.BF16: 1e-2}[b.Type]
		tolerance := compare.Tolerance{Rel: relative, Abs: 0.1*relative + p.Tolerance}
		if err := compare.Tensors(wrap(t, b, data[i]), wrap(t, b, want[i]), tolerance); err != nil {
			t.Fatalf("%s: buffer %d: %v\n%+v", name, i, err, p.Loop)
		}
	}
}
