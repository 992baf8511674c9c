package compare_test

import (
	"math"
	"slices"
	"testing"

	"github.com/godnn/godnn/internal/reference/compare"
	"github.com/godnn/godnn/internal/testing/testenv"
	"github.com/godnn/godnn/tensor"
)

var inf, nan = math.Inf(1), math.NaN()

func of[T tensor.Element](data ...T) *tensor.Tensor {
	return testenv.Must(tensor.FromSlice(data, len(data)))
}

func TestNoToleranceExcusesAWrongSpecialValue(t *testing.T) {
	specials := []float64{0, 1, math.MaxFloat64, inf, -inf, nan}
	loose := compare.Tolerance{Abs: inf, Rel: 1, ULPs: 1e9, Typical: 1, L2: inf}
	for i, got := range specials {
		for j, want := range specials {
			accepted := i == j || max(i, j) < 3
			if compare.Floats(got, want, loose) != accepted || (compare.Tensors(of(got), of(want), loose) == nil) != accepted {
				t.Errorf("%v for %v should give %v", got, want, accepted)
			}
		}
	}
}

func TestEachTermHasItsEdge(t *testing.T) {
	for name, c := range map[string]struct {
		tol                compare.Tolerance
		want, inside, past float32
	}{
		"exact":         {compare.Exact, 1, 1, 1 + 0x1p-23},
		"abs":           {compare.Tolerance{Abs: 0.5}, 100, 99.5, 99.25},
		"rel":           {compare.Tolerance{Rel: 0.25}, -8, -10, -10.5},
		"rel at zero":   {compare.Tolerance{Rel: 0.25}, 0, 0, 1e-40},
		"ulps":          {compare.Tolerance{ULPs: 2}, 1, 1 + 0x2p-23, 1 + 0x3p-23},
		"subnormal ulp": {compare.Tolerance{ULPs: 1}, 0x1p-140, 0x1p-140 + 0x1p-149, 0x1p-140 + 0x2p-149},
		"ulps at zero":  {compare.Tolerance{ULPs: 1}, 0, 0x1p-149, 0x2p-149},
		"typical":       {compare.Tolerance{Typical: 0.25}, 0, 0.5, 0.75},
		"near":          {compare.Near(0.25), 1, 1.5, 1.625},
	} {
		with := func(x float32) *tensor.Tensor { return of(2, 2, 1e9, float32(inf), float32(nan), x) }
		if err := compare.Tensors(with(c.inside), with(c.want), c.tol); err != nil {
			t.Errorf("%s: %v", name, err)
		}
		if compare.Tensors(with(c.past), with(c.want), c.tol) == nil {
			t.Errorf("%s: %v passes for %v", name, c.past, c.want)
		}
	}
}

func TestANetworkIsBoundedAsAWholeAndInEachElement(t *testing.T) {
	ones := func(x float32) []float32 { return slices.Repeat([]float32{x}, 1<<16) }
	want, tol := of(ones(1)...), compare.Network(1e-3)
	if err := compare.Tensors(of(ones(1.0005)...), want, tol); err != nil {
		t.Error(err)
	}
	outlier := ones(1)
	outlier[7] = 1.1
	if compare.Tensors(of(ones(1.002)...), want, tol) == nil || compare.Tensors(of(outlier...), want, tol) == nil {
		t.Error("a wrong tensor passes")
	}
}

func TestTensorsThatDifferOtherwise(t *testing.T) {
	for name, pair := range map[string][2]*tensor.Tensor{
		"missing":  {nil, of[float32](1)},
		"type":     {of[float64](1), of[float32](1)},
		"dims":     {testenv.Must(of[float32](1).Reshape(1, 1)), of[float32](1)},
		"integer":  {of[int32](1001), of[int32](1000)},
		"bool":     {of(true), of(false)},
		"low bits": {of[int64](1<<60 + 1), of[int64](1 << 60)},
		"top bit":  {of[uint64](1<<63 + 1), of[uint64](1 << 63)},
	} {
		if compare.Tensors(pair[0], pair[1], compare.Near(10)) == nil {
			t.Errorf("%s: %v passes for %v", name, pair[0], pair[1])
		}
	}
	one := []*tensor.Tensor{of[float32](1)}
	if compare.Lists(nil, one, compare.Exact) == nil || compare.Lists([]*tensor.Tensor{of[float32](2)}, one, compare.Exact) == nil {
		t.Error("a wrong list passes")
	}
}

func TestRelativeError(t *testing.T) {
	for _, c := range []struct {
		got, want *tensor.Tensor
		e         float64
	}{
		{of(3, 5, nan, inf), of(3, 4, nan, inf), 0.2},
		{of(0.5), of(0.0), 0.5},
		{of(3, 4.0), of(3, inf), math.MaxFloat64},
		{of(nan), of(1.0), math.MaxFloat64},
		{of(1.0), of(1.0, 1), math.MaxFloat64},
	} {
		if e := compare.RelativeError(c.got, c.want); e != c.e {
			t.Errorf("%v against %v gives %v, want %v", c.got, c.want, e, c.e)
		}
	}
}
