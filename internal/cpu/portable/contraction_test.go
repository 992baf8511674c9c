package portable_test

import (
	"fmt"
	"testing"

	"github.com/godnn/godnn/internal/cpu/gemm"
	"github.com/godnn/godnn/internal/cpu/isas"
	"github.com/godnn/godnn/internal/cpu/portable"
	"github.com/godnn/godnn/internal/cpu/vec"
	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/internal/testing/cputest"
)

func TestContractions(t *testing.T) {
	for name, build := range cputest.Contractions {
		for seed := range 50 {
			t.Run(fmt.Sprint(name, "/", seed), func(t *testing.T) {
				p := cputest.New(seed)
				isa := cputest.Pick(p, vec.Portable, isas.AVX2) // what a generator declines comes with its packing
				build(cputest.Contractor{Problem: p, Packing: func(w kernel.Weights) kernel.Packing { return gemm.Packing(isa, w) }})
				target := cputest.Target(vec.Portable, cputest.Pick(p, 1, 5))
				if _, err := portable.Contraction(target, p.Simplify()); err != nil {
					t.Skip(err)
				}
				p.Check(t, target, portable.Contraction)
			})
		}
	}
}
