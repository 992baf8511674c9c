package gemm

import (
	"errors"
	"flag"
	"fmt"
	"strings"
	"testing"

	"github.com/godnn/godnn/internal/cpu/nest"
	"github.com/godnn/godnn/internal/cpu/plan"
	"github.com/godnn/godnn/internal/cpu/plantest"
	"github.com/godnn/godnn/internal/cpu/vec"
	"github.com/godnn/godnn/internal/kernel"
)

var effort = flag.Int("effort", 1, "multiplies the number of random problems")

type builder = plantest.Contractor

func newBuilder(seed int, isa vec.ISA) builder {
	return builder{Problem: plantest.New(seed), Packing: func(w kernel.Weights) kernel.Packing { return Packing(isa, w) }}
}

func pick[T any](b builder, choices ...T) T { return plantest.Pick(b.Problem, choices...) }

func target(isa vec.ISA, threads int) plan.Target {
	return plantest.Target(isa, threads, Contraction, nest.Compile)
}

// forEachProblem runs a check on seeded problems, for random machines with every instruction set. Those that this
// host lacks are only assembled, and so get few.
func forEachProblem(t *testing.T, count int, check func(*testing.T, builder, plan.Target)) {
	t.Helper()
	count *= *effort
	for _, isa := range vec.All()[1:] {
		for seed := range count / (1 + 9*bit(!plantest.CanRun(isa))) {
			t.Run(fmt.Sprint(isa, "/", seed), func(t *testing.T) {
				b := newBuilder(seed, isa)
				machine := target(isa, pick(b, 1, 2, 7, 64))
				if b.IntN(2) == 0 { // small problems meet every level of blocking
					machine.L1, machine.L2 = 2<<10, 16<<10
				}
				check(t, b, machine)
			})
		}
	}
}

func TestContractions(t *testing.T) {
	for name, build := range plantest.Contractions {
		t.Run(name, func(t *testing.T) {
			forEachProblem(t, 100, func(t *testing.T, b builder, machine plan.Target) {
				build(b)
				if c, _ := b.Simplify().Contraction(); declinesToReduce(machine, c) {
					t.Skip("a reduction runs it")
				}
				if name := b.Check(t, machine, Contraction); !strings.HasPrefix(name, "contraction:") {
					t.Errorf("%s ran", name)
				}
			})
		})
	}
}

func declinesToReduce(machine plan.Target, c kernel.Contraction) bool {
	_, err := newProblem(machine, c)
	return errors.Is(err, errBetterReduced)
}
