package gemm

import (
	"testing"

	"github.com/godnn/godnn/internal/cpu/isas"
	"github.com/godnn/godnn/internal/cpu/sched"
	"github.com/godnn/godnn/internal/cpu/vec"
	"github.com/godnn/godnn/internal/kernel/expr"
	"github.com/godnn/godnn/internal/testing/cputest"
	"github.com/godnn/godnn/tensor"
)

// efficiency deals the tasks to threads as they fall idle, and returns the share of their time that is used.
func efficiency(t *testing.T, g grid, threads int) float64 {
	t.Helper()
	loads, total, longest := make([]int, threads), 0, 0
	for task := range g.tasks {
		idlest := 0
		for i, load := range loads {
			if load < loads[idlest] {
				idlest = i
			}
		}
		g.forEachPart(task, func(r part) {
			work := (r.endTile - r.firstTile) * (r.endPanel - r.firstPanel)
			loads[idlest], total = loads[idlest]+work, total+work
		})
		longest = max(longest, loads[idlest])
	}
	if total != g.batch*g.tiles*g.panels {
		t.Fatalf("the parts cover %d of %+v", total, g)
	}
	return float64(total) / float64(threads*longest)
}

func TestPartitionsAreBalanced(t *testing.T) {
	if !cputest.CanRun(isas.AVX2) {
		t.Skip("this host runs no generated code")
	}
	for _, threads := range []int{2, 12, 64} {
		for _, isa := range []vec.ISA{isas.AVX2, isas.AVX512} {
			const problems = 100
			mean := 0.0
			for seed := range problems {
				b, size := newBuilder(seed, isa), 7<<(seed%4)
				w := cputest.Window{Out: size + b.IntN(size), Taps: pick(b, 1, 3), Stride: 1, Dilation: 1}
				w.Pad, w.In = w.Taps/2, w.Out
				channels := func() int { return 2048 / size * (2 + b.IntN(14)) }
				c := b.Convolution([]cputest.Window{w, w}, pick(b, 1, 1, 8), 1, channels(), channels(), false)
				total := b.Fold(expr.OpAdd, b.Load(c.Source(tensor.F32, false)).Mul(b.Load(c.Weights(tensor.F32, tensor.F32))))
				b.Store(b.Dense(tensor.F32, 0, c.Result()...), total)
				m := driverOf(t, target(isa, threads), b)
				used := efficiency(t, m.grid, threads)
				if mean += used / problems; used < 0.7 {
					t.Errorf("%v: %d threads are %.2f used on %+v", isa, threads, used, m.grid)
				}
			}
			if mean < 0.9 {
				t.Errorf("%v: %d threads are %.2f used on average", isa, threads, mean)
			}
		}
	}
}

func driverOf(t *testing.T, machine sched.Target, b builder) *driver {
	t.Helper()
	c, _ := b.Simplify().Contraction()
	p, err := newProblem(machine, c)
	if err != nil {
		t.Fatal(err)
	}
	m, err := newDriver(p)
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func TestLongSumsAreSplitBetweenThreads(t *testing.T) {
	b := newBuilder(0, isas.AVX2)
	m, n, k := b.Axis(5, false), b.Axis(12, false), b.Axis(1<<16, true)
	total := b.Fold(expr.OpAdd, b.Load(b.Dense(tensor.F32, 0, m, k)).Mul(b.Load(b.Dense(tensor.F32, 0, k, n))))
	b.Store(b.Dense(tensor.F32, 0, m, n), total)
	b.Check(t, target(isas.AVX2, 64), Contraction)
	if p, err := Contraction(target(isas.AVX2, 64), b.Simplify()); err != nil || p.Phases[0].Tasks < 32 {
		t.Errorf("got %+v, %v", p, err)
	}
}
