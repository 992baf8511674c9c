package portable_test

import (
	"fmt"
	"testing"

	"github.com/godnn/godnn/internal/cpu/gemm"
	"github.com/godnn/godnn/internal/cpu/plantest"
	"github.com/godnn/godnn/internal/cpu/portable"
	"github.com/godnn/godnn/internal/cpu/vec"
	"github.com/godnn/godnn/internal/kernel"
)

func TestContractions(t *testing.T) {
	for name, build := range plantest.Contractions {
		for seed := range 50 {
			t.Run(fmt.Sprint(name, "/", seed), func(t *testing.T) {
				p := plantest.New(seed)
				isa := plantest.Pick(p, vec.Portable, vec.AVX2) // what a generator declines comes with its packing
				build(plantest.Contractor{Problem: p, Packing: func(w kernel.Weights) kernel.Packing { return gemm.Packing(isa, w) }})
				target := plantest.Target(vec.Portable, plantest.Pick(p, 1, 5))
				if _, err := portable.Contraction(target, p.Simplify()); err != nil {
					t.Skip(err)
				}
				p.Check(t, target, portable.Contraction)
			})
		}
	}
}
