package ints

import (
	"slices"
	"testing"
)

func TestArithmetic(t *testing.T) {
	for name, c := range map[string]struct{ got, want []int }{
		"CeilDiv": {[]int{CeilDiv(0, 4), CeilDiv(8, 4), CeilDiv(9, 4)}, []int{0, 2, 3}},
		"RoundUp": {[]int{RoundUp(0, 4), RoundUp(8, 4), RoundUp(9, 4)}, []int{0, 8, 12}},
		"Abs":     {[]int{Abs(-3), Abs(3)}, []int{3, 3}},
		"GCD":     {[]int{GCD(12, 18), GCD(12, -18), GCD(-5, 0)}, []int{6, 6, 5}},
		"Bit":     {[]int{Bit(false), Bit(true)}, []int{0, 1}},
		"Product": {[]int{Product(nil), Product([]int{2, 0}), Product([]int{2, 3, 4})}, []int{1, 0, 24}},
	} {
		if !slices.Equal(c.got, c.want) {
			t.Errorf("%s gives %v, want %v", name, c.got, c.want)
		}
	}
}

func TestLists(t *testing.T) {
	axes := []int{3, 1, 2}
	for name, c := range map[string]struct{ got, want []int }{
		"Range":              {Range(2, 5), []int{2, 3, 4}},
		"a backward Range":   {Range(5, 2), nil},
		"Without":            {Without(axes, 3, 7), []int{1, 2}},
		"EndingWith":         {EndingWith(axes, 3), []int{1, 2, 3}},
		"EndingWith another": {EndingWith(axes, 7), []int{3, 1, 2}},
		"Pick":               {Pick(axes, []int{2, 0}), []int{2, 3}},
		"their argument":     {axes, []int{3, 1, 2}},
	} {
		if !slices.Equal(c.got, c.want) {
			t.Errorf("%s: got %v, want %v", name, c.got, c.want)
		}
	}
}
