package conformance

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/godnn/godnn/internal/kernel/expr"
	"github.com/godnn/godnn/internal/kernel/funcs"
	"github.com/godnn/godnn/internal/reference/compare"
	"github.com/godnn/godnn/internal/testing/testenv"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

var integerTypes = []tensor.DType{tensor.S32, tensor.U64, tensor.S64, tensor.U32, tensor.S16, tensor.U16, tensor.S8, tensor.U8}

func twoTo(n int) *big.Int { return new(big.Int).Lsh(big.NewInt(1), uint(n)) }

// wrapping returns a tensor of the low bits of some numbers.
func wrapping(t tensor.DType, values []*big.Int) *tensor.Tensor {
	var data []byte
	modulus := twoTo(64)
	for _, n := range values {
		data = append(data, binary.LittleEndian.AppendUint64(nil, new(big.Int).Mod(n, modulus).Uint64())[:t.Bytes(1)]...)
	}
	return testenv.Must(tensor.FromBytes(t, data, len(values)))
}

func integerAt(t *tensor.Tensor, i int) *big.Int {
	switch t.DType() {
	case tensor.U64:
		return new(big.Int).SetUint64(binary.LittleEndian.Uint64(t.Bytes()[8*i:]))
	case tensor.S64:
		return big.NewInt(int64(binary.LittleEndian.Uint64(t.Bytes()[8*i:])))
	}
	return big.NewInt(int64(t.At(i)))
}

// integerEdges returns the ends of every type, the counts around each width, and numbers that a second rounding spoils.
func integerEdges() []*big.Int {
	var values []*big.Int
	for _, n := range []int64{2, -2, -3, 7, 10, 39, 1<<60 + 1<<36 + 1, math.MinInt64 + 1<<39 + 1} {
		values = append(values, big.NewInt(n))
	}
	for _, bits := range []int{3, 4, 5, 6, 7, 8, 15, 16, 24, 31, 32, 53, 63, 64} {
		for step := range int64(3) {
			values = append(values, new(big.Int).Add(twoTo(bits), big.NewInt(step-1)))
		}
	}
	return values
}

func anyInteger(random *rand.Rand) *big.Int {
	return big.NewInt(int64(random.Uint64()) >> random.IntN(64))
}

func (s *sweeper) integers(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	var columns [3][]*big.Int
	add := func(x, y *big.Int) {
		for i, n := range []*big.Int{x, y, big.NewInt(random.Int64N(2))} {
			columns[i] = append(columns[i], n)
		}
	}
	for _, x := range integerEdges() {
		for _, y := range integerEdges() {
			add(x, y)
		}
	}
	for range s.samples {
		add(anyInteger(random), anyInteger(random))
	}
	pairs := [][2]tensor.DType{{tensor.U64, tensor.S32}, {tensor.S64, tensor.U64}}
	for _, dtype := range integerTypes {
		pairs = append(pairs, [2]tensor.DType{dtype, dtype})
	}
	for _, pair := range pairs {
		args := []*tensor.Tensor{wrapping(pair[0], columns[0]), wrapping(pair[1], columns[1]), wrapping(tensor.Bool, columns[2])}
		var probes []probe
		for name, function := range integerFunctions(max(pair[0].Bits(), 32)) {
			if pair[0] != pair[1] && !slices.Contains([]string{"lt", "le", "gt", "ge", "eq", "ne", "min", "max", "power"}, name) {
				continue
			}
			f := op.Func{Name: name}
			if name == "clip" || name == "clip_v2" {
				f.Alpha, f.Beta = -5, 1<<62
			}
			p := applied(f, args)
			p.judge = equalTo(args, func() *tensor.Tensor {
				want := make([]*big.Int, args[0].Len())
				for i := range want {
					want[i] = function(integerAt(args[0], i), integerAt(args[1], i), args[2].At(i) != 0)
				}
				return wrapping(p.result, want)
			})
			probes = append(probes, p)
		}
		slices.SortFunc(probes, func(a, b probe) int { return slices.Compare([]byte(a.name), []byte(b.name)) })
		s.run(t, fmt.Sprint(pair[0], "/", pair[1]), pair[0] == pair[1] && slices.Contains(integerTypes[:2], pair[0]), args, probes)
	}
}

// equalTo returns a judge that allows no error.
func equalTo(args []*tensor.Tensor, expected func() *tensor.Tensor) func(*tensor.Tensor) error {
	expected = sync.OnceValue(expected)
	text := func(t *tensor.Tensor, i int) any {
		if t.DType().IsFloat() {
			return t.At(i)
		}
		return integerAt(t, i)
	}
	return func(got *tensor.Tensor) error {
		want, size := expected(), got.DType().Bytes(1)
		for i := range got.Len() {
			if string(got.Bytes()[i*size:][:size]) != string(want.Bytes()[i*size:][:size]) &&
				!(math.IsNaN(got.At(i)) && math.IsNaN(want.At(i))) {
				return fmt.Errorf("of %v, %v is %v, want %v", text(args[0], i), text(args[min(1, len(args)-1)], i),
					text(got, i), text(want, i))
			}
		}
		return nil
	}
}

// integerFunctions returns those that are exact on integers, which they compute on in some number of bits.
func integerFunctions(width int) map[string]func(x, y *big.Int, z bool) *big.Int {
	type n = *big.Int
	zero, one := big.NewInt(0), big.NewInt(1)
	pick := func(condition bool, yes, no n) n { return map[bool]n{true: yes, false: no}[condition] }
	unary := func(f func(result, x n) n) func(x, y n, z bool) n {
		return func(x, _ n, _ bool) n { return f(new(big.Int), x) }
	}
	binary := func(f func(result, x, y n) n) func(x, y n, z bool) n {
		return func(x, y n, _ bool) n { return f(new(big.Int), x, y) }
	}
	order := func(holds ...int) func(x, y n, z bool) n {
		return func(x, y n, _ bool) n { return pick(slices.Contains(holds, x.Cmp(y)), one, zero) }
	}
	divisor := func(y n) n { return pick(y.Sign() == 0, twoTo(70), y) }
	count := func(y n) uint { return uint(pick(y.Sign() < 0 || y.BitLen() > 6, twoTo(6), y).Uint64()) }
	same := unary((*big.Int).Set)
	clip := unary(func(_, x n) n {
		return pick(x.Cmp(big.NewInt(-5)) < 0, big.NewInt(-5), pick(x.Cmp(twoTo(62)) > 0, twoTo(62), x))
	})
	return map[string]func(x, y n, z bool) n{
		"identity": same, "round": same, "floor": same, "ceil": same, "trunc": same, "clip": clip, "clip_v2": clip,
		"abs": unary((*big.Int).Abs), "neg": unary((*big.Int).Neg), "not": unary((*big.Int).Not),
		"add": binary((*big.Int).Add), "sub": binary((*big.Int).Sub), "mul": binary((*big.Int).Mul),
		"and": binary((*big.Int).And), "or": binary((*big.Int).Or), "xor": binary((*big.Int).Xor),
		"lt": order(-1), "le": order(-1, 0), "gt": order(1), "ge": order(0, 1), "eq": order(0), "ne": order(-1, 1),
		"sign":      unary(func(r, x n) n { return r.SetInt64(int64(x.Sign())) }),
		"square":    unary(func(r, x n) n { return r.Mul(x, x) }),
		"relu":      unary(func(_, x n) n { return pick(x.Sign() > 0, x, zero) }),
		"prelu":     binary(func(r, x, y n) n { return pick(x.Sign() > 0, x, r.Mul(x, y)) }),
		"min":       binary(func(_, x, y n) n { return pick(x.Cmp(y) < 0, x, y) }),
		"max":       binary(func(_, x, y n) n { return pick(x.Cmp(y) > 0, x, y) }),
		"div_trunc": binary(func(r, x, y n) n { return r.Quo(x, divisor(y)) }),
		"fmod":      binary(func(r, x, y n) n { return r.Rem(x, divisor(y)) }),
		"shl":       binary(func(r, x, y n) n { return r.Lsh(x, count(y)) }),
		"shr":       binary(func(r, x, y n) n { return r.Rsh(r.Mod(x, twoTo(width)), count(y)) }),
		"select":    func(x, y n, z bool) n { return pick(z, x, y) },
		"mod": binary(func(r, x, y n) n {
			return pick(r.Rem(x, divisor(y)).Sign()*y.Sign() < 0, new(big.Int).Add(r, y), r)
		}),
		"power": binary(func(r, x, y n) n {
			return pick(y.Sign() < 0 && x.CmpAbs(one) != 0, zero, r.Exp(x, new(big.Int).Abs(y), twoTo(64)))
		}),
	}
}

// conversions sweeps casts, which truncate and wrap, and stores, which round and saturate.
func (s *sweeper) conversions(t *testing.T) {
	random, whole := rand.New(rand.NewPCG(7, 8)), integerEdges()
	for range s.samples {
		whole = append(whole, anyInteger(random))
	}
	types := slices.Concat(floatTypes, integerTypes)
	for _, from := range types {
		args := []*tensor.Tensor{wrapping(from, whole)}
		if from.IsFloat() {
			values := append(edges(from), 65519.996, 65520, 0x1p-25, 0x1.8p-24, 0x1p-134, 0x1.ffp127, 0x1.fefffep127)
			for _, n := range whole {
				x, _ := n.Float64()
				values = append(values, x, -x, x+0.5, x-compare.ULP(from, x), anyFloat(random, from))
			}
			args[0] = tensorOf(from, values)
		}
		var probes []probe
		for _, to := range types {
			x := expr.Input(0, expr.TypeOf(from))
			cast := applied(op.Func{Name: "cast", Type: to}, args)
			cast.judge = equalTo(args, func() *tensor.Tensor { return converted(args[0], to, true) })
			stored := equalTo(args, func() *tensor.Tensor { return converted(args[0], to, false) })
			probes = append(probes, cast, probe{fmt.Sprint("store as ", to), x, to, stored},
				probe{fmt.Sprint("fused store as ", to), funcs.Stored(x, to), to, stored})
		}
		s.run(t, fmt.Sprint(from, "/conversions"), from == tensor.U64, args, probes)
	}
}

func converted(from *tensor.Tensor, to tensor.DType, casts bool) *tensor.Tensor {
	floats, integers := make([]float64, from.Len()), make([]*big.Int, from.Len())
	for i := range from.Len() {
		x, limits := from.At(i), to
		narrow := float32(x)
		if from.DType().IsInt() {
			integers[i] = integerAt(from, i)
			narrow, _ = new(big.Float).SetInt(integers[i]).Float32()
		} else {
			whole := choose(math.IsNaN(x), 0, min(max(choose(casts, math.Trunc(x), math.RoundToEven(x)), -0x1p70), 0x1p70))
			integers[i], _ = big.NewFloat(whole).Int(nil)
		}
		floats[i] = choose(to == tensor.F64, x, float64(narrow))
		switch { // a float saturates in the type that is computed on, and wraps from there
		case !casts:
		case from.DType().IsInt():
			continue
		case to.Bits() < 32:
			limits = tensor.S32
		case to == tensor.U32 || x < 0 && to == tensor.U64:
			limits = tensor.S64
		}
		lowest := new(big.Int)
		if limits.IsSigned() {
			lowest.Neg(twoTo(limits.Bits() - 1))
		}
		highest := new(big.Int).Add(lowest, twoTo(limits.Bits()))
		integers[i] = slices.SortedFunc(slices.Values([]*big.Int{lowest, integers[i], highest.Sub(highest, big.NewInt(1))}),
			(*big.Int).Cmp)[1]
	}
	if to.IsFloat() {
		return tensorOf(to, floats)
	}
	return wrapping(to, integers)
}
