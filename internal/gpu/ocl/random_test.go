package ocl_test

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"testing"

	"github.com/godnn/godnn/internal/base/errs"
	interpreter "github.com/godnn/godnn/internal/cpu/portable"
	"github.com/godnn/godnn/internal/cpu/vec"
	"github.com/godnn/godnn/internal/engine/backend"
	"github.com/godnn/godnn/internal/gpu"
	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/internal/kernel/expr"
	"github.com/godnn/godnn/internal/testing/cputest"
	"github.com/godnn/godnn/internal/testing/testenv"
	"github.com/godnn/godnn/tensor"
)

// verify runs a loop in one of this package's ways, and compares all its buffers with those that plain Go leaves.
func verify(t *testing.T, e *gpu.Engine, p *cputest.Problem) {
	t.Helper()
	l := p.Simplify()
	choices := ownChoices(e, l)
	k, err := e.CompileAs(l, cputest.Pick(p, choices[0], cputest.Pick(p, choices...)))
	testenv.Check(t, err)
	var got, want [][]byte
	for _, data := range p.Fill(t) {
		guard := bytes.Repeat([]byte{testenv.Poison}, fence)
		got, want = append(got, slices.Concat(guard, data, guard)), append(want, data)
	}
	reference := must(interpreter.Loop(cputest.Target(vec.Portable, 1), l))
	badIndex := cputest.Run(reference, cputest.NewWorker(t, reference, want))

	s := stage(t, e, got, 0)
	testenv.Check(t, s.stream.Launch(k, s.regions, s.alloc(t, k.Scratch())))
	for i, data := range got {
		testenv.Check(t, s.stream.Copy(backend.Region{Buffer: backend.HostBuffer(data)}, s.regions[i].At(-fence), len(data)))
	}
	if err := s.stream.Wait(t.Context()); (err != nil) != badIndex || badIndex && !errors.Is(err, errs.ErrInvalid) {
		t.Fatalf("%s: got the error %v, and a bad index is %v", k.Name(), err, badIndex)
	}
	for i := range got {
		got[i] = unfenced(t, got[i])
	}
	p.CompareBuffers(t, k.Name(), got, want)
}

func TestRandomLoops(t *testing.T) {
	testenv.Long(t)
	e, builders := open(t), maps.Clone(cputest.Loops)
	for name, build := range cputest.Contractions {
		builders[name] = func(p *cputest.Problem) { build(cputest.Contractor{Problem: p, Packing: e.Packing}) }
	}
	for name, build := range builders {
		for seed := range 4 * *effort {
			t.Run(fmt.Sprint(name, "/", seed), func(t *testing.T) {
				p := cputest.New(seed)
				p.NaNs = seed%4 == 0
				build(p)
				verify(t, e, p)
			})
		}
	}
}

// edges are the values at which operations and conversions go wrong. A buffer holds them as nearly as its type can.
var edges = []float64{
	0, 1, -1, 3, 6, -7, 0.5, 1.5, 2.5, -2.5, 1e-6, 21, 127.5, -128.5, 255.5, 65519, 65520, 1 << 31, -1 << 31, 1 << 32,
	1 << 63, -1 << 63, 1e30, math.Inf(1), math.Inf(-1), math.NaN(),
}

// edgesAlong loads every edge, repeated up to the size of an axis.
func edgesAlong(p *cputest.Problem, t tensor.DType, axis int) expr.Value {
	v := p.Dense(t, 0, axis)
	p.Buffers[v.Buffer].Value = func(i int) float64 { return edges[i%len(edges)] }
	return p.Load(v)
}

var storedTypes = []tensor.DType{
	f32, f16, bf16, tensor.S64, tensor.U64, s32, tensor.U32, tensor.S16, tensor.U16, s8, u8, tensor.Bool,
}

func TestEveryTypeIsLoadedAndStored(t *testing.T) {
	p := cputest.New(0)
	axis := p.Axis(32, false)
	for _, dtype := range append(slices.Clone(storedTypes), tensor.S4, tensor.U4) {
		x := edgesAlong(p, dtype, axis)
		p.Store(p.Dense(f32, 0, axis), x.Convert(expr.Float))
	}
	x := edgesAlong(p, f32, axis)
	for _, dtype := range storedTypes {
		p.Store(p.Dense(dtype, 0, axis), x)
	}
	verify(t, open(t), p)
}

func TestIntegersSaturateWhenStored(t *testing.T) {
	p := cputest.New(0)
	axis := p.Axis(len(edges), false)
	for _, x := range []expr.Value{edgesAlong(p, s32, axis), edgesAlong(p, tensor.S64, axis)} {
		for _, dtype := range storedTypes {
			p.Store(p.Dense(dtype, 0, axis), x)
		}
	}
	verify(t, open(t), p)
}

func TestEveryOperationAtItsEdges(t *testing.T) {
	e := open(t)
	for _, dtype := range []tensor.DType{f32, s32, tensor.S64} {
		t.Run(dtype.String(), func(t *testing.T) {
			p := cputest.New(0)
			rows, columns := p.Axis(len(edges)+1, false), p.Axis(len(edges)+1, false)
			x, y := edgesAlong(p, dtype, rows), edgesAlong(p, dtype, columns)
			results := []expr.Value{
				x.Add(y), x.Sub(y), x.Mul(y), x.Div(y).Floor(), x.Min(y), x.Max(y), x.Neg(), x.Abs(), x.Less(y), x.LessEqual(y),
				x.Equal(y).Not().Select(x, y), x.Convert(expr.Bool), x.Convert(expr.Int), x.Convert(expr.Long),
			}
			if dtype == f32 {
				angle := x.Clamp(-1000, 1000)
				results = append(results, x.Sqrt(), x.Round(), x.Exp(), x.Log(), x.Tanh(), x.Erf(), angle.Sin(), angle.Cos(), x.Pow(y))
			} else {
				count := y.And(y.Const(31))
				results = append(results, x.And(y), x.Or(y), x.Xor(y), x.ShiftLeft(count), x.ShiftRight(count))
			}
			for _, result := range results {
				p.Store(p.Dense(dtype, 0, rows, columns), result)
			}
			verify(t, e, p)
		})
	}
}

// A scale that is one ulp off changes how a later kernel rounds.
func TestQuotientsAndRootsAreCorrectlyRounded(t *testing.T) {
	p := cputest.New(0)
	rows, columns := p.Axis(16, false), p.Axis(256, false)
	whole := func(axes ...int) expr.Value {
		v := p.Dense(f32, 0, axes...)
		p.Buffers[v.Buffer].Value = func(i int) float64 { return float64(i + 1) }
		return p.Load(v)
	}
	for _, result := range []expr.Value{whole(rows).Div(whole(columns)), whole(rows, columns).Sqrt()} {
		p.Store(p.Dense(s32, 0, rows, columns), result.Bitcast())
	}
	verify(t, open(t), p)
}

// Results of 16 bits get functions of their own. These magnify their absolute errors, and their relative ones near a root.
func TestRoughFunctions(t *testing.T) {
	for name, c := range map[string]struct {
		rough         func(expr.Value) expr.Value
		exact         func(float64) float64
		argument      func(i float64) float64
		magnification float64
		relative      bool
	}{
		"erf":         {expr.Value.Erf, math.Erf, func(i float64) float64 { return i/512 - 6 }, 4000, false},
		"erf near 0":  {expr.Value.Erf, math.Erf, func(i float64) float64 { return math.Exp2(-i / 200) }, 20, true},
		"log":         {expr.Value.Log, math.Log, func(i float64) float64 { return math.Exp2((i - 3000.5) / 24) }, 20, true},
		"log above 1": {expr.Value.Log, math.Log, func(i float64) float64 { return 1 + math.Exp2(-i/270) }, 20, true},
		"log below 1": {expr.Value.Log, math.Log, func(i float64) float64 { return 1 - math.Exp2(-1-i/270) }, 20, true},
	} {
		t.Run(name, func(t *testing.T) {
			p := cputest.New(0)
			points, rows := p.Axis(6000, false), p.Axis(len(edges)+1, false)
			along := func(f func(x float64) float64) expr.Value {
				v := p.Dense(f32, 0, points)
				p.Buffers[v.Buffer].Value = func(i int) float64 { return f(float64(float32(c.argument(float64(i))))) }
				return p.Load(v)
			}
			want := along(c.exact)
			fault := c.rough(along(func(x float64) float64 { return x })).Sub(want)
			if c.relative {
				fault = fault.Div(want)
			}
			p.Store(p.Dense(f16, 0, points, rows), fault.Times(c.magnification).Plus(1))
			p.Store(p.Dense(f16, 0, points, rows), c.rough(edgesAlong(p, f32, rows)))
			verify(t, open(t), p)
		})
	}
}

func TestRoughPowers(t *testing.T) {
	p := cputest.New(0)
	rows, columns := p.Axis(len(edges)+1, false), p.Axis(len(edges)+1, false)
	x, y := edgesAlong(p, f32, rows), edgesAlong(p, f32, columns)
	for _, base := range []expr.Value{x, x.Neg(), x.Times(1e-3).Plus(1)} {
		p.Store(p.Dense(f16, 0, rows, columns), base.Pow(y).Times(0.5)) // 65520 is the very edge of overflow
		p.Store(p.Dense(bf16, 0, rows, columns), base.Pow(y.Neg()))
	}
	verify(t, open(t), p)
}

// Counters stand in for buffers of many gigabytes: their positions come from the same arithmetic.
func TestPositionsBeyond32Bits(t *testing.T) {
	p := cputest.New(0)
	axes := []int{p.Axis(3, false), p.Axis(7, false), p.Axis(11, false), p.Axis(5, true), p.Axis(13, true)}
	far := kernel.View{Buffer: kernel.Counter, Type: tensor.S64, Strides: []int{1 << 40, -3 << 33, 1 << 31, 5 << 32, 7}}
	p.Store(p.Dense(tensor.S64, 0, axes[:3]...), p.Fold(expr.OpAdd, p.Load(far)))
	verify(t, open(t), p)
}
