package ints

import (
	"math"
	"math/big"
	"testing"
)

func TestFractionFindsWhatWasWritten(t *testing.T) {
	for den := int64(1); den <= 100; den++ {
		for num := int64(-3); num <= 400; num += 1 + den/20 {
			if got, want := Fraction(float32(float64(num)/float64(den))), big.NewRat(num, den); got.Cmp(want) != 0 {
				t.Fatalf("got %v, want %v", got, want)
			}
		}
	}
	for _, x := range []float32{math.Pi, math.MaxFloat32, math.SmallestNonzeroFloat32, 1 + 0x1p-23} {
		if got, _ := Fraction(x).Float32(); got != x {
			t.Errorf("the fraction of %v rounds to %v", x, got)
		}
	}
}
