package ocl_test

import (
	"bytes"
	"maps"
	"math"
	"strings"
	"sync"
	"testing"

	"github.com/godnn/godnn/internal/reference/oracle"
	"github.com/godnn/godnn/internal/testing/cltest"
	"github.com/godnn/godnn/internal/testing/conformance"
	"github.com/godnn/godnn/internal/testing/testenv"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

// unevenRows gives the first rows parts whose peaks lie far apart, or are not finite.
func unevenRows(inputs map[op.Arg]oracle.Array) {
	src := inputs[op.Src]
	length := src.Dims[1]
	for row, span := range []struct {
		first, end int
		x          float64
	}{
		{0, length, math.Inf(-1)}, {0, length / 2, math.Inf(-1)}, {1, length, math.Inf(-1)}, {0, length, 0},
		{length - 1, length, math.Inf(1)}, {length / 2, length/2 + 1, math.NaN()}, {length - 9, length, 12}, {0, length / 2, -512},
	} {
		for i := span.first; i < span.end; i++ {
			src.Data[row*length+i] = span.x
		}
	}
}

func TestLongRowsOfASoftmax(t *testing.T) {
	testenv.Long(t)
	e, isShared := open(t), cltest.Device(t).ComputeCapability >= 70
	rows := func(t tensor.DType, count, length int) tensor.Desc { return tensor.Dense(t, count, length) }
	total := func(src tensor.Desc) op.Op {
		return op.Reduction{Src: src, Algorithm: op.ReduceLogSumExp, Axes: []int{1}}
	}
	for path, cases := range map[string][]conformance.Case{
		":shared": {
			{Name: "f32", Op: op.Softmax{Src: rows(f32, 9, 40000), Axis: 1}},
			{Name: "odd and in place", Op: op.Softmax{Src: rows(f16, 11, 16385), Axis: 1}, InPlace: true},
			{Name: "more groups than run at once", Op: op.Softmax{Src: rows(bf16, 400, 20002), Axis: 1}},
			{Name: "logarithms", Op: op.Softmax{Src: rows(f32, 9, 30001), Axis: 1, Log: true}},
			{Name: "empty rows", Op: op.Softmax{Src: rows(bf16, 9, 50257), Axis: 1, InfAsZero: true}},
			{Name: "only the total", Op: total(rows(f32, 9, 70000))},
		},
		":shared:lagged": {
			{Name: "taking turns in place", Op: op.Softmax{Src: rows(f32, 40, 150001), Axis: 1}, InPlace: true},
			{Name: "narrow points", Op: op.Softmax{Src: rows(bf16, 9, 900001), Axis: 1}},
			{Name: "more parts than work-items", Op: op.Softmax{Src: rows(f32, 9, 2200000), Axis: 1}},
			{Name: "lagged logarithms", Op: op.Softmax{Src: rows(f16, 9, 131073), Axis: 1, Log: true}},
			{Name: "lagged empty rows", Op: op.Softmax{Src: rows(bf16, 9, 200000), Axis: 1, InfAsZero: true}},
			{Name: "no sweep", Op: total(rows(f32, 40, 150001))},
		},
	} {
		for _, c := range cases {
			t.Run(c.Name, func(t *testing.T) {
				c.Edit = unevenRows
				if kernels, err := c.Check(t, e); err != nil || strings.HasSuffix(kernels, path) != isShared {
					t.Errorf("on %s: %v", kernels, err)
				}
			})
		}
	}
}

// Groups that wait for each other must not fill the device, whatever else runs on it.
func TestSharedRowsInManyStreams(t *testing.T) {
	if cltest.Device(t).ComputeCapability < 70 {
		t.Skip("needs an NVIDIA GPU of sm_70 or later: set GODNN_TEST_ENGINE=gpu")
	}
	const streams, launches = 16, 500
	e := open(t)
	var runs []func()
	for path, p := range map[string]*problem{
		":shared":        softmax(f32, 80, 130000, 1),
		":shared:lagged": softmax(f32, 20, 500000, 1),
	} {
		k, contents := must(e.Compile(p.kernel())), p.contents()
		if !strings.HasSuffix(k.Name(), path) {
			t.Fatalf("the kernel is %s", k.Name())
		}
		for range streams / 2 {
			s := stage(t, e, contents, 0)
			want, scratch := s.results(t, p, k), s.alloc(t, k.Scratch())
			runs = append(runs, func() {
				for range launches {
					testenv.Check(t, s.stream.Launch(k, s.regions, scratch))
				}
				if !maps.EqualFunc(s.results(t, p, k), want, bytes.Equal) {
					t.Error("the result differs from that of a stream alone")
				}
			})
		}
	}
	var all sync.WaitGroup
	for _, run := range runs {
		all.Go(run)
	}
	all.Wait()
}
