package dim

import (
	"math"
	"math/rand/v2"
	"testing"
)

func TestNormalForm(t *testing.T) {
	b, s := Named("b"), Named("s")
	halve := func(d Dim) Dim { return d.Sub(Of(1)).Div(Of(2)).Add(Of(1)) }
	for _, c := range []struct{ got, want Dim }{
		{Product(b, s, Of(768)).Div(Product(s, b, Of(64))), Of(12)},
		{b.Add(s).Mul(b.Sub(s)), b.Mul(b).Sub(s.Mul(s))},
		{b.Add(s).Mul(b).Div(s.Add(b)), b},
		{halve(halve(s)), s.Add(Of(3)).Div(Of(4))},
		{s.Mul(Of(4)).Add(Of(3)).Mod(Of(2)), Of(1)},
		{s.Min(Of(512)).Max(Of(0)).Min(s), Of(512).Min(s)},
		{b.Add(s).Min(s), s},
		{s.Broadcast(s.Min(Of(512))), s},
		{s.Broadcast(b).Broadcast(s), b.Broadcast(s)},
		{Of(-7).Div(Of(2)), Of(-4)},
	} {
		if c.got != c.want {
			t.Errorf("got %v, want %v", c.got, c.want)
		}
	}
}

func TestFailures(t *testing.T) {
	huge := Named("a").Add(Named("b"))
	for range 100 {
		huge = huge.Mul(huge.Add(Named("c")))
	}
	for _, d := range []Dim{huge, Of(math.MaxInt).Add(Of(1)), Named("a").Div(Of(0)).Mul(Of(0)), Named("unknown"),
		Of(1).Div(Of(math.MinInt)), Of(math.MaxInt).Add(Of(1)).Div(Of(3)), Named("a").Mul(Of(math.MaxInt)),
		Of(3).Broadcast(huge)} {
		if n, err := d.Eval(map[string]int{"a": 2, "b": 2, "c": 2}); err == nil {
			t.Errorf("%v gave %d", d, n)
		}
	}
}

func TestSimplifyingKeepsTheValue(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	symbols := map[string]int{}
	var draw func(depth int) (Dim, int)
	draw = func(depth int) (Dim, int) {
		if depth == 0 {
			name, n := string(rune('a'+random.IntN(2))), random.IntN(12)-3
			if random.IntN(2) == 0 {
				return Named(name), symbols[name]
			}
			return Of(n), n
		}
		d, x := draw(depth - 1)
		e, y := draw(random.IntN(depth))
		switch choice := random.IntN(7); {
		case choice <= 1 && y != 0:
			return d.Div(e), int(math.Floor(float64(x) / float64(y)))
		case choice == 2:
			return d.Mul(e), x * y
		case choice == 3:
			return d.Min(e), min(x, y)
		case choice == 4:
			return d.Max(e), max(x, y)
		case choice == 5:
			return d.Sub(e), x - y
		}
		return d.Add(e), x + y
	}
	for range 3000 {
		symbols["a"], symbols["b"] = random.IntN(20), random.IntN(5)
		d, want := draw(4)
		if got, err := d.Eval(symbols); got != want || err != nil {
			t.Fatalf("%v at %v is %d (%v), want %d", d, symbols, got, err, want)
		}
	}
}
