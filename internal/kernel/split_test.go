package kernel_test

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/internal/kernel/expr"
	"github.com/godnn/godnn/internal/testing/testenv"
	"github.com/godnn/godnn/tensor"
)

// memory holds buffers of integers, whose folds give the same in any order.
type memory [][]int32

const poison = -77777

// array adds a poisoned buffer. It is a [kernel.Split.Scratch].
func (m *memory) array(l *kernel.Loop, axes []int, t tensor.DType) kernel.View {
	v := l.Dense(t, axes)
	v.Buffer = len(*m)
	*m = append(*m, slices.Repeat([]int32{poison}, l.Volume(axes)))
	return v
}

func combined(op expr.Op, a, b int32) int32 {
	return map[expr.Op]int32{
		expr.OpAdd: a + b, expr.OpSub: a - b, expr.OpMul: a * b, expr.OpMin: min(a, b), expr.OpMax: max(a, b),
	}[op]
}

// run carries out a loop without bounds, as the comment of [kernel.Loop] defines it.
func (m memory) run(l *kernel.Loop) {
	point, results := make([]int, len(l.Axes)), make([]int32, len(l.Folds))
	var value func(v expr.Value) int32
	value = func(v expr.Value) int32 {
		switch v.Op() {
		case expr.OpInput:
			return m[l.Views[v.Index()].Buffer][l.Views[v.Index()].Position(point)]
		case expr.OpFold:
			return results[v.Index()]
		default:
			return combined(v.Op(), value(v.Args()[0]), value(v.Args()[1]))
		}
	}
	for kept := range l.Volume(l.Kept()) {
		l.Locate(point, l.Kept(), kept)
		for i, f := range l.Folds {
			l.Locate(point, l.Folded(), 0)
			results[i] = value(f.Value)
			for n := 1; n < l.Volume(l.Folded()); n++ {
				l.Locate(point, l.Folded(), n)
				results[i] = combined(f.Op, results[i], value(f.Value))
			}
		}
		for _, s := range l.Stores {
			for n := range l.Volume(l.Folded()) {
				if n > 0 && !l.Sweeps(s.View) {
					break
				}
				l.Locate(point, l.Folded(), n)
				// Adding shows an element that is stored twice.
				m[l.Views[s.View].Buffer][l.Views[s.View].Position(point)] += value(s.Value) - poison
			}
		}
	}
}

// drawReduction returns a loop of two kept and three folded axes, with up to three passes and stores of both kinds.
func drawReduction(t *rapid.T, m *memory) *kernel.Loop {
	l := &kernel.Loop{}
	for axis := range 5 {
		l.Axes = append(l.Axes, kernel.Axis{Size: rapid.IntRange(1, max(axis+1, 2)).Draw(t, "size"), Folded: axis >= 2})
	}
	array := func(axes []int) kernel.View { return m.array(l, rapid.Permutation(axes).Draw(t, "order"), tensor.S32) }
	all := ints.Range(0, 5)
	x := l.Load(array(all))
	for i := range (*m)[0] {
		(*m)[0][i] = int32(rapid.IntRange(-99, 99).Draw(t, "element"))
	}
	terms := []expr.Value{x}
	for range rapid.IntRange(1, 3).Draw(t, "folds") {
		op := rapid.SampledFrom([]expr.Op{expr.OpAdd, expr.OpMul, expr.OpMin, expr.OpMax}).Draw(t, "op")
		result := l.Fold(op, rapid.SampledFrom(terms).Draw(t, "term"))
		terms = append(terms, x.Sub(result))
		if rapid.Bool().Draw(t, "once") {
			l.Store(array(l.Kept()), result)
		}
	}
	if len(l.Stores) == 0 || rapid.Bool().Draw(t, "sweep") {
		l.Store(array(all), terms[len(terms)-1].Mul(terms[1]))
	}
	return l
}

func TestSplitStoresWhatTheWholeLoopDoes(t *testing.T) {
	testenv.Property(t, func(t *rapid.T) {
		var got, want memory
		l := drawReduction(t, &got)
		for _, buffer := range got {
			want = append(want, slices.Clone(buffer))
		}
		cut := rapid.IntRange(2, 4).Draw(t, "axis")
		length := rapid.IntRange(1, l.Axes[cut].Size).Draw(t, "length")
		split := kernel.Split{
			Parts: ints.CeilDiv(l.Axes[cut].Size, length), Outer: ints.Range(2, rapid.IntRange(2, cut).Draw(t, "outer")),
			Fuse: rapid.Bool().Draw(t, "fuse"), Scratch: got.array,
		}
		partial, rest := split.Apply(l)
		whole, tail := partial.Cut(cut, length)
		for _, step := range append([]*kernel.Loop{whole, tail}, rest...) {
			if step != nil && step.Simplify() != nil {
				got.run(step.Simplify())
			}
		}
		want.run(l) // last, to show that l has not changed
		if !slices.EqualFunc(got[:len(want)], want, slices.Equal) {
			t.Fatalf("got %v, want %v", got[:len(want)], want)
		}
	})
}
