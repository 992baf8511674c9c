package graph_test

import (
	"context"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/godnn/godnn"
	"github.com/godnn/godnn/graph"
	"github.com/godnn/godnn/internal/reference/compare"
	"github.com/godnn/godnn/internal/testing/testenv"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

var (
	graphs    = flag.Int("graphs", 0, "the number of random graphs, if not the usual one")
	firstSeed = flag.Int("first-graph", 0, "the seed of the first random graph")
)

func TestRandomGraphsAgreeWithTheReference(t *testing.T) {
	onEngines(t, func(t *testing.T, engine *godnn.Engine) {
		count := *graphs
		if count == 0 && engine != cpu {
			testenv.Long(t) // each graph builds a dozen kernels
			count = 20
		} else if count == 0 {
			count = 600
		}
		var total census
		for seed := *firstSeed; seed < *firstSeed+count; seed++ {
			t.Run(fmt.Sprint(seed), func(t *testing.T) { checkRandomGraph(t, engine, uint64(seed), &total) })
		}
		t.Logf("%+v", total)
		if count >= 500 && (total.excused > total.elements/50 || total.finite < total.elements/2) {
			t.Errorf("too few elements are really checked: %+v", total)
		}
	})
}

// census counts the elements of all outputs, those that are finite, and those that only noise explains.
type census struct{ elements, finite, excused int }

func checkRandomGraph(t *testing.T, engine *godnn.Engine, seed uint64, total *census) {
	g := newRandomGraph(seed, nil)
	precision, options := g.float, []graph.Option(nil)
	switch {
	case seed%8 == 6:
		options = append(options, graph.WithoutFusion())
	case seed%8 == 7 && g.float == tensor.F32:
		mode := pick(g, op.F16, op.BF16)
		precision, options = must(tensor.ParseDType(mode.String())), append(options, graph.WithFPMath(mode))
	}
	c := compile(t, &g.Graph, engine, options...)
	for _, sizes := range g.runs {
		var inputs []*tensor.Tensor
		for _, port := range g.Inputs() {
			var dims []int
			for _, d := range port.Value.Dims() {
				dims = append(dims, must(d.Eval(sizes)))
			}
			inputs = append(inputs, data(g.Rand, g.float, g.specials, dims...))
		}
		want, err := g.Reference(t.Context(), inputs, sizes)
		if err != nil {
			t.Fatal(err)
		}
		in, descs := wrap(inputs...)
		p, err := c.Plan(descs, sizes)
		if err != nil {
			t.Fatal(err)
		}
		var first []*tensor.Tensor
		for range 3 { // the first, the one that binds its kernels, and one after
			got := poisoned(t, p)
			out, _ := wrap(got...)
			if err := p.Run(t.Context(), in, out); err != nil {
				t.Fatal(err)
			}
			if first == nil {
				first = got
			}
			requireClose(t, got, first, 0)
		}
		j := judge{seed: seed, precision: precision, inputs: inputs, sizes: sizes, total: total}
		for i := range want {
			if err := j.check(t.Context(), i, first[i], want[i]); err != nil {
				t.Fatalf("output %d with %v in %v: %v\nsteps: %s\nnodes: %q", i, sizes, precision, err, operations(p), g.story)
			}
		}
	}
}

// noise stands for rounding. It moves each finite value a little, or more where it is small among its neighbours.
type noise struct {
	*rand.Rand
	precision tensor.DType
	stored    float64 // the share of nodes whose results are stored in that type, as those that fuse are not
}

// roundoff is about the relative error of one node.
var roundoff = map[tensor.DType]float64{tensor.F64: 2e-7, tensor.F32: 2e-6, tensor.F16: 1e-3, tensor.BF16: 8e-3}

// add also draws the signs of zeros if asked, since that of a sum or an extreme depends on the order of its terms.
func (n *noise) add(in, out *tensor.Tensor, signsZeros bool) {
	lowest, highest := n.precision.Range()
	size, narrows := roundoff[n.precision], n.Float64() < n.stored
	cell := must(tensor.New(n.precision))
	for i := range in.Len() {
		x := in.At(i)
		switch neighbour := min(math.Abs(in.At(n.IntN(in.Len()))), 1); {
		case x == 0 && signsZeros:
			x = math.Copysign(0, n.NormFloat64())
		case x == 0 || x == lowest || x-x != 0:
		case x*x > max(highest, math.MaxFloat32) && narrows: // a kernel's own sums may overflow
			x *= inf
		case math.Abs(x) < max(size, 1e-4) && (narrows || n.IntN(8) == 0): // it may cancel exactly
			x = 0
		case math.IsNaN(neighbour):
			x += size * x * n.NormFloat64()
		default:
			x += size * (math.Abs(x) + neighbour) * n.NormFloat64()
		}
		if n.stored == 0 && x != 0 { // a tiny value that is never stored, such as a softmax's weight, keeps its sign
			x = math.Copysign(x, in.At(i))
		}
		if cell.Set(0, x); narrows {
			x = cell.At(0)
		}
		out.Set(i, x)
	}
}

// judge allows for rounding, which a later node can magnify at will: by a division, a comparison, or a cancellation.
// So an element that is not near the reference still passes if noise in the reference's own nodes moves it as far.
type judge struct {
	seed      uint64
	precision tensor.DType
	inputs    []*tensor.Tensor
	sizes     map[string]int
	noisy     [][]*tensor.Tensor
	total     *census
}

func (j *judge) check(ctx context.Context, output int, got, want *tensor.Tensor) error {
	near := compare.Tolerance{Abs: 4 * roundoff[j.precision], Rel: 4 * roundoff[j.precision], ULPs: 1}
	if !want.DType().IsFloat() {
		near = compare.Exact
	}
	if got.Desc() != want.Desc() {
		return compare.Tensors(got, want, near)
	}
	j.total.elements += want.Len()
	for i := range want.Len() {
		x, y := got.At(i), want.At(i)
		if y-y == 0 {
			j.total.finite++
		}
		if near.Accepts(want.DType(), x, y) {
			continue
		}
		if j.total.excused++; !j.noiseExplains(ctx, output, i, want.DType(), x, y) {
			return fmt.Errorf("element %d of %v is %v, want %v", i, want, x, y)
		}
	}
	return nil
}

func (j *judge) noiseExplains(ctx context.Context, output, i int, t tensor.DType, got, want float64) bool {
	const mostTrials, margin = 100, 3
	for trial := range mostTrials {
		if trial == len(j.noisy) {
			g := newRandomGraph(j.seed, &noise{rand.New(rand.NewPCG(j.seed, uint64(trial+1))), j.precision, float64(trial%5) / 5})
			j.noisy = append(j.noisy, must(g.Reference(ctx, j.inputs, j.sizes)))
		}
		// An element that noise takes from one of NaN, the infinities and the finite numbers to another can be anything.
		moved := j.noisy[trial][output].At(i)
		if _, highest := t.Range(); t.IsFloat() && math.Abs(moved) > highest {
			moved *= inf
		}
		if !compare.Floats(moved, want, compare.Tolerance{Abs: inf}) ||
			compare.Floats(got, want, compare.Tolerance{Abs: margin * math.Abs(moved-want)}) {
			return true
		}
	}
	return false
}
