package dim

import (
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"slices"
	"strings"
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
		Of(3).Broadcast(Named("a").Div(Of(0)))} {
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

// sample is a Dim, and its values at some points by plain arithmetic.
type sample struct {
	Dim
	values [points]int
}

const points = 4

// operations give their results exactly, or nil where there is none.
var operations = []struct {
	symbolic func(d, e Dim) Dim
	plain    func(z, x, y *big.Int) *big.Int
}{
	{Dim.Add, (*big.Int).Add},
	{Dim.Sub, (*big.Int).Sub},
	{Dim.Mul, (*big.Int).Mul},
	{func(d, _ Dim) Dim { return d.Mul(d) }, func(z, x, _ *big.Int) *big.Int { return z.Mul(x, x) }},
	{Dim.Div, floorDiv},
	{Dim.Mod, func(z, x, y *big.Int) *big.Int {
		if floorDiv(z, x, y) == nil {
			return nil
		}
		return z.Sub(x, z.Mul(z, y))
	}},
	{Dim.Min, func(z, x, y *big.Int) *big.Int { return z.SetInt64(min(x.Int64(), y.Int64())) }},
	{Dim.Max, func(z, x, y *big.Int) *big.Int { return z.SetInt64(max(x.Int64(), y.Int64())) }},
	{Dim.Broadcast, func(z, x, y *big.Int) *big.Int {
		switch m, n := x.Int64(), y.Int64(); {
		case m >= 0 && (m == n || n == 1):
			return z.Set(x)
		case n >= 0 && m == 1:
			return z.Set(y)
		}
		return nil
	}},
}

func floorDiv(z, x, y *big.Int) *big.Int {
	if y.Sign() == 0 {
		return nil
	}
	ratio := new(big.Rat).SetFrac(x, y)
	return z.Div(ratio.Num(), ratio.Denom())
}

// TestChainsAgreeWithIntegers draws long chains, each step of which uses recent ones, as the layers of a model do.
func TestChainsAgreeWithIntegers(t *testing.T) {
	long, overflows := 0, 0
	for seed := range uint64(30) {
		random := rand.New(rand.NewPCG(seed, 7))
		chain := []sample{{Dim: Named("a")}, {Dim: Named("b")}}
		var symbols [points]map[string]int
		for p, limit := range [points]int{3, 10, 1000, 1 << 20} {
			a, b := random.IntN(limit), random.IntN(limit)
			symbols[p], chain[0].values[p], chain[1].values[p] = map[string]int{"a": a, "b": b}, a, b
		}
		usable := random.Perm(len(operations))[:3+random.IntN(len(operations)-2)]
		for range 250 {
			x, y := chain[len(chain)-1-random.IntN(2)], chain[random.IntN(len(chain))]
			if n := random.IntN(16) - 4; random.IntN(2) == 0 {
				y = sample{Of(n), [points]int{n, n, n, n}}
			}
			o := operations[usable[random.IntN(len(usable))]]
			z, defined := sample{Dim: o.symbolic(x.Dim, y.Dim)}, true
			for p := range points {
				want := o.plain(new(big.Int), big.NewInt(int64(x.values[p])), big.NewInt(int64(y.values[p])))
				if want == nil {
					defined = false
					continue
				}
				got, err := z.Eval(symbols[p])
				if want.IsInt64() != (err == nil) || err == nil && int64(got) != want.Int64() {
					t.Fatalf("seed %d: %v at %v is %d (%v), want %d", seed, z.Dim, symbols[p], got, err, want)
				}
				if x.AtMost(y.Dim) && x.values[p] > y.values[p] {
					t.Fatalf("seed %d: %v is not at most %v at %v", seed, x.Dim, y.Dim, symbols[p])
				}
				if z.values[p] = got; err != nil {
					defined, overflows = false, overflows+1
				}
			}
			if _, known := z.Const(); defined && !known {
				chain = append(chain, z)
			}
		}
		last := chain[len(chain)-1]
		renamed := last.Substitute(map[string]Dim{"a": Named("c").Add(Named("b")).Sub(Of(5))})
		at := map[string]int{"b": symbols[1]["b"], "c": symbols[1]["a"] + 5 - symbols[1]["b"]}
		if got, err := renamed.Eval(at); at["c"] >= 0 && (err != nil || got != last.values[1]) {
			t.Fatalf("seed %d: after a substitution, %v is %d (%v), want %d", seed, last.Dim, got, err, last.values[1])
		}
		if strings.HasPrefix(last.String(), "size#") {
			long++
		}
	}
	if long < 10 || overflows < 10 {
		t.Errorf("the chains are too tame: %d are long, and %d steps overflow", long, overflows)
	}
}

// steps work on a Dim and on a number alike. None lets the number grow without bound.
var steps = map[string]func(x Dim, i int) Dim{
	"crop":         func(x Dim, _ int) Dim { return x.Sub(Of(1)).Max(Of(0)).Min(x).Sub(x.Min(Of(1))).Max(Of(0)) },
	"halve":        func(x Dim, _ int) Dim { return x.Add(Of(1)).Div(Of(2)) },
	"square":       func(x Dim, _ int) Dim { return x.Mul(x).Mod(Of(1009)) },
	"product":      func(x Dim, i int) Dim { return x.Add(Of(i)).Mul(x.Add(Of(2))).Mod(Of(101)) },
	"fixed point":  func(x Dim, _ int) Dim { return x.Sub(Of(5000)).Mul(x.Sub(Of(4999))).Add(Of(5000)) },
	"coefficients": func(x Dim, _ int) Dim { return x.Mul(Of(3)).Sub(Of(10000)) },
	"sum":          func(x Dim, i int) Dim { return x.Add(x.Div(Of(i + 1000))) },
	"broadcast":    func(x Dim, _ int) Dim { return x.Broadcast(x.Min(Of(1))).Broadcast(x.Max(Of(1))) },
}

func TestCostIsLinear(t *testing.T) {
	for name, step := range steps {
		t.Run(name, func(t *testing.T) {
			cost := func(count int) float64 {
				n := fmt.Sprint(name, count)
				return testing.AllocsPerRun(1, func() {
					n += "'" // so that no formula is left from the run before
					d, want := Named(n), Of(5000)
					for i := range count {
						d, want = step(d, i), step(want, i)
					}
					got, err := d.Eval(map[string]int{n: 5000})
					if err != nil || Of(got) != want || d.Substitute(map[string]Dim{n: Of(5000)}) != want {
						t.Errorf("%d steps give %d (%v), want %v", count, got, err, want)
					}
					if !slices.Equal(d.Symbols(), []string{n}) || len(d.String()) > 256 {
						t.Errorf("%v has the symbols %q", d, d.Symbols())
					}
				})
			}
			if few, many := cost(100), cost(1000); many > 20*few {
				t.Errorf("100 steps allocate %g times, and 1,000 steps %g times", few, many)
			}
		})
	}
}

func TestString(t *testing.T) {
	b, s := Named("batch"), Named("seq")
	long := s
	for range 100 {
		long = long.Sub(Of(2)).Max(Of(0))
	}
	for want, d := range map[string]Dim{
		"0": {}, "2*batch+1": b.Add(b).Add(Of(1)), "batch*seq-seq-3": s.Mul(b.Sub(Of(1))).Sub(Of(3)),
		"div(seq+1,2)": s.Add(Of(1)).Div(Of(2)), "max(seq-2,0)": Of(0).Max(s.Sub(Of(2))), "broadcast(seq,batch)": b.Broadcast(s),
	} {
		if d.String() != want {
			t.Errorf("got %v, want %s", d, want)
		}
	}
	if name := long.String(); len(name) != len("size#5d0c81f3") || name == long.Add(Of(1)).String() {
		t.Errorf("a long size is called %s, and the next one %v", name, long.Add(Of(1)))
	}
}
