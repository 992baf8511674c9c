package cpu

import (
	"bytes"
	"errors"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"unsafe"

	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/cpu/isas"
	"github.com/godnn/godnn/internal/cpu/vec"
	"github.com/godnn/godnn/internal/engine/backend"
	"github.com/godnn/godnn/internal/kernel/expr"
	"github.com/godnn/godnn/internal/testing/conformance"
	"github.com/godnn/godnn/internal/testing/cputest"
	"github.com/godnn/godnn/internal/testing/testenv"
	"github.com/godnn/godnn/tensor"
)

func must[T any](value T, err error) T { return testenv.Must(value, err) }

func TestConformance(t *testing.T) {
	for _, isa := range append(cputest.Available(), vec.Portable) {
		t.Run(isa.String(), func(t *testing.T) {
			conformance.Run(t, must(New(Options{MaxISA: isa.String()})), conformance.Cases())
		})
	}
}

func TestAttentionOfValuesThatAreNotFinite(t *testing.T) {
	// The keys take one block, or several.
	cases := slices.Concat(conformance.NonFiniteAttentions(tensor.F32, 20, 23, 70),
		conformance.NonFiniteAttentions(tensor.F16, 7, 530, 5))
	for _, isa := range append(cputest.Available(), vec.Portable) {
		t.Run(isa.String(), func(t *testing.T) {
			engine := must(New(Options{MaxISA: isa.String()}))
			for _, c := range cases {
				kernels, err := c.Check(t, engine)
				if err != nil || !strings.Contains(kernels, isa.String()+":attention") {
					t.Errorf("%s on %s: %v", c.Name, kernels, err)
				}
			}
		})
	}
}

func TestOptions(t *testing.T) {
	for _, o := range []Options{{Threads: -1}, {MaxISA: "sse"}} {
		if _, err := New(o); !errors.Is(err, errs.ErrInvalid) {
			t.Errorf("%+v: got %v", o, err)
		}
	}
	t.Setenv("GODNN_MAX_CPU_ISA", "portable")
	if name := must(New(Options{})).Info().Name; !strings.HasSuffix(name, "(portable)") {
		t.Errorf("the engine is %q", name)
	}
	if _, err := must(New(Options{})).Alloc(1 << 55); !errors.Is(err, errs.ErrOutOfMemory) {
		t.Errorf("got %v", err)
	}
}

// convolution returns a kernel that needs scratch memory and several phases, on data that rounds.
func convolution(t *testing.T, e backend.Engine) (backend.Kernel, [][]byte) {
	t.Helper()
	b := cputest.Contractor{Problem: cputest.New(1), Packing: e.Packing}
	w := cputest.Window{Out: 30, Taps: 3, Stride: 1, Dilation: 1, Pad: 1, In: 30}
	c := b.Convolution([]cputest.Window{w, w}, 1, 1, 5, 40, false)
	sum := b.Fold(expr.OpAdd, b.Load(c.Source(tensor.F32, true)).Mul(b.Load(c.Weights(tensor.F32, tensor.F32))))
	b.Buffers[0].Value = func(int) float64 { return b.NormFloat64() }
	b.Store(b.Dense(tensor.F32, 0, c.Result()...), sum)
	return must(e.Compile(b.Simplify())), b.Fill(t)
}

// launcher returns a function that runs a kernel on its own copy of the data, and returns the last buffer.
func launcher(t *testing.T, e backend.Engine, k backend.Kernel, data [][]byte) func() []byte {
	t.Helper()
	var regions []backend.Region
	for _, d := range data {
		regions = append(regions, backend.Region{Buffer: backend.HostBuffer(bytes.Clone(d))})
	}
	s, scratch := must(e.NewStream()), backend.Region{Buffer: must(e.Alloc(k.Scratch() + 4)), Offset: 4}
	t.Cleanup(func() { s.Close() })
	return func() []byte {
		if err := s.Launch(k, regions, scratch); err != nil {
			t.Error(err)
		}
		return bytesOf(regions[len(regions)-1])
	}
}

func TestResultsDoNotDependOnLoad(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(6))
	e := must(New(Options{}))
	k, data := convolution(t, e)
	want := launcher(t, e, k, data)()
	var group sync.WaitGroup
	for range 3 {
		launch := launcher(t, e, k, data)
		group.Go(func() {
			for range 20 {
				if !bytes.Equal(launch(), want) {
					t.Error("a result has other bits")
				}
			}
		})
	}
	group.Wait()
}

func TestLaunchDoesNotAllocate(t *testing.T) {
	for _, isa := range []string{"", "portable"} {
		e := must(New(Options{MaxISA: isa}))
		k, data := convolution(t, e)
		launch := launcher(t, e, k, data)
		if n := testing.AllocsPerRun(5, func() { launch() }); n != 0 {
			t.Errorf("%s allocates %v times", k.Name(), n)
		}
	}
}

// An operation may have as many kernels as buffers, so a launch that looked at each would make it quadratic.
func TestLaunchLooksOnlyAtItsOwnBuffers(t *testing.T) {
	e := must(New(Options{}))
	k, data := convolution(t, e)
	regions := slices.Repeat([]backend.Region{{Buffer: backend.HostBuffer{0}, Offset: -1}}, 1000) // these have no address
	for i, d := range data {
		regions[i] = backend.Region{Buffer: backend.HostBuffer(bytes.Clone(d))}
	}
	s := &stream{launch: new(launch)}
	testenv.Check(t, s.Launch(k, regions, backend.Region{Buffer: must(e.Alloc(k.Scratch()))}))
	if !bytes.Equal(bytesOf(regions[len(data)-1]), launcher(t, e, k, data)()) {
		t.Error("the other buffers changed the result")
	}
	if kept := s.launch.buffers; len(kept) == len(regions) || !slices.Equal(kept, make([]unsafe.Pointer, len(kept))) {
		t.Errorf("the launch keeps the addresses %v", kept)
	}
}

func TestForbiddenCodeIsReported(t *testing.T) {
	e := newEngine(0, isas.AVX2, errors.New("permission denied"))
	k, _ := convolution(t, e)
	if k.Name() != "portable:contraction" || !strings.Contains(strings.Join(k.Declined(), ""), "permission denied") ||
		!strings.Contains(e.Info().Name, "forbids") {
		t.Errorf("%s runs %s, after %q", e.Info().Name, k.Name(), k.Declined())
	}
}
