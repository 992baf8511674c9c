package kernel_test

import (
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/internal/kernel/expr"
	"github.com/godnn/godnn/internal/testing/testenv"
	"github.com/godnn/godnn/tensor"
)

// terms lists, for each stored position, the positions that its fold loads through the first view.
func terms(l *kernel.Loop) map[int][]int {
	all := map[int][]int{}
	point := make([]int, len(l.Axes))
	for n := range l.Volume(l.Kept()) * l.Volume(l.Folded()) {
		for axis, a := range l.Axes {
			point[axis], n = n%a.Size, n/a.Size
		}
		if !slices.ContainsFunc(l.Bounds, func(b kernel.Bound) bool {
			at := b.Offset + b.KeptStep*point[b.Kept] + b.FoldedStep*point[b.Folded]
			return at < 0 || at >= b.Size
		}) {
			out := l.Views[l.Stores[0].View].Position(point)
			all[out] = append(all[out], l.Views[0].Position(point))
			slices.Sort(all[out])
		}
	}
	return all
}

func TestSimplifyVisitsTheSameElements(t *testing.T) {
	testenv.Property(t, func(t *rapid.T) {
		l := &kernel.Loop{}
		for axis := range 5 {
			l.Axes = append(l.Axes, kernel.Axis{Size: rapid.IntRange(1, 3).Draw(t, "size"), Folded: axis >= 3})
		}
		view := func(axes []int) kernel.View {
			v, stride := kernel.View{Type: tensor.F32, Strides: make([]int, 5)}, 1
			for _, axis := range rapid.Permutation(axes).Draw(t, "order") {
				v.Strides[axis], stride = stride, stride*l.Axes[axis].Size
			}
			return v
		}
		sum := l.Fold(expr.OpAdd, l.Load(view([]int{0, 1, 2, 3, 4})))
		l.Load(view(nil))
		l.Store(view(l.Kept()), sum)
		step := rapid.SampledFrom([]int{-2, -1, 1, 2})
		l.Bounds = []kernel.Bound{{
			Kept: 1, KeptStep: step.Draw(t, "stride"), Folded: 3, FoldedStep: step.Draw(t, "dilation"),
			Offset: rapid.IntRange(-2, 6).Draw(t, "offset"), Size: rapid.IntRange(1, 12).Draw(t, "limit"),
		}}
		simple := l.Simplify()
		if got, want := terms(simple), terms(l); !maps.EqualFunc(got, want, slices.Equal) || len(simple.Views) != 2 {
			t.Fatalf("%+v visits %v, want %v", simple, got, want)
		}
	})
}

func matmul(m, k, n int) *kernel.Loop {
	l := &kernel.Loop{Axes: []kernel.Axis{{Size: 2}, {Size: m}, {Size: n}, {Size: k, Folded: true}}}
	a := l.Load(kernel.View{Buffer: 0, Type: tensor.F32, Strides: []int{m * k, k, 0, 1}})
	b := l.Load(kernel.View{Buffer: 1, Type: tensor.F32, Strides: []int{0, 0, 1, n}})
	l.Store(kernel.View{Buffer: 2, Type: tensor.F32, Strides: []int{m * n, n, 1, 0}}, l.Fold(expr.OpAdd, a.Mul(b)))
	return l.Simplify()
}

func TestSharedWeightsMergeTheBatchIntoM(t *testing.T) {
	c, ok := matmul(3, 4, 5).Contraction()
	if !ok || len(c.Batch) != 0 || len(c.M) != 1 || c.Volume(c.M) != 6 || c.Volume(c.N) != 5 || c.Volume(c.K) != 4 {
		t.Errorf("got %+v of %+v", c, c.Loop)
	}
}

func TestEmptyAxes(t *testing.T) {
	if l := matmul(3, 0, 5); len(l.Folds) != 0 || len(l.Views) != 1 || !l.Stores[0].Value.Is(0) {
		t.Errorf("an empty sum gave %+v", l)
	}
	if l := matmul(0, 4, 5); l != nil {
		t.Errorf("an empty result gave %+v", l)
	}
}
