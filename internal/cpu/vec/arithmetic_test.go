package vec

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/godnn/godnn/tensor"
)

// laneCase is an operation on lanes x, y and z with its definition.
type laneCase struct {
	name   string
	floats bool // the result may be any NaN, or either zero
	emit   func(b Builder, dst, x V, y, z Source)
	want   func(x, y, z uint32) uint32
}

func floatCase(op Op, want func(x, y float32) float32) laneCase {
	c := intCase(op, func(x, y int32) int32 { return int32(bits(want(float(uint32(x)), float(uint32(y))))) })
	c.floats = true
	return c
}

func intCase(op Op, want func(x, y int32) int32) laneCase {
	return laneCase{
		fmt.Sprint("binary ", op), false,
		func(b Builder, dst, x V, y, _ Source) { b.Binary(op, dst, x, y) },
		func(x, y, _ uint32) uint32 { return uint32(want(int32(x), int32(y))) },
	}
}

func unaryCase(op UnaryOp, want func(x float64) uint32) laneCase {
	return laneCase{
		fmt.Sprint("unary ", op), op != ToInt,
		func(b Builder, dst, x V, _, _ Source) { b.Unary(op, dst, x) },
		func(x, _, _ uint32) uint32 { return want(float64(float(x))) },
	}
}

func roundingCase(op UnaryOp, want func(float64) float64) laneCase {
	return unaryCase(op, func(x float64) uint32 { return bits(float32(want(x))) })
}

func mulAdd(x, y, z uint32) uint32 {
	return bits(float32(math.FMA(float64(float(x)), float64(float(y)), float64(float(z)))))
}

func comparisonCases(cond Cond, holds func(x, y float32) bool) []laneCase {
	choose := func(x, y, yes, no uint32) uint32 {
		if holds(float(x), float(y)) {
			return yes
		}
		return no
	}
	pick := func(x, y, z uint32) uint32 { return choose(x, y, z, x) }
	return []laneCase{
		{fmt.Sprint("select ", cond), false, func(b Builder, dst, x V, y, z Source) { b.Select(cond, dst, x, y, z, x) }, pick},
		{fmt.Sprint("blend ", cond), false, func(b Builder, dst, x V, y, z Source) {
			b.Compare(cond, 9, x, y)
			b.Blend(dst, 9, z, x)
		}, pick},
	}
}

// dotCase adds to z the products of the parts of x and y, each that many bits wide.
func dotCase(width int, first func(uint32) int32, emit func(b Builder, acc, x V, y Source)) laneCase {
	return laneCase{fmt.Sprint("dot ", width), false, func(b Builder, dst, x V, y, z Source) {
		b.Move(9, z)
		emit(b, 9, x, y)
		b.Move(dst, V(9))
	}, func(x, y, z uint32) uint32 {
		for shift := 0; shift < 32; shift += width {
			z += uint32(first(x>>shift) * (int32(y>>shift) << (32 - width) >> (32 - width)))
		}
		return z
	}}
}

func laneCases(isa ISA) []laneCase {
	cases := []laneCase{
		floatCase(Add, func(x, y float32) float32 { return x + y }),
		floatCase(Sub, func(x, y float32) float32 { return x - y }),
		floatCase(Mul, func(x, y float32) float32 { return x * y }),
		floatCase(Div, func(x, y float32) float32 { return x / y }),
		floatCase(Min, func(x, y float32) float32 { return min(x, y) }),
		floatCase(Max, func(x, y float32) float32 { return max(x, y) }),
		intCase(AddInt, func(x, y int32) int32 { return x + y }),
		intCase(SubInt, func(x, y int32) int32 { return x - y }),
		intCase(MulInt, func(x, y int32) int32 { return x * y }),
		intCase(MinInt, func(x, y int32) int32 { return min(x, y) }),
		intCase(MaxInt, func(x, y int32) int32 { return max(x, y) }),
		intCase(NotAnd, func(x, y int32) int32 { return ^x & y }),
		intCase(ShiftLeft, func(x, y int32) int32 { return x << uint32(y) }),
		intCase(ShiftRightSigned, func(x, y int32) int32 { return x >> uint32(y) }),
		intCase(SubPairs, func(x, y int32) int32 { return (x-y)&0xffff | (x>>16-y>>16)<<16 }),
		roundingCase(Sqrt, math.Sqrt), roundingCase(RoundEven, math.RoundToEven),
		roundingCase(Floor, math.Floor), roundingCase(Ceil, math.Ceil), roundingCase(Trunc, math.Trunc),
		unaryCase(ToInt, func(x float64) uint32 {
			if math.IsNaN(x) {
				return 0
			}
			return uint32(int32(min(max(math.RoundToEven(x), math.MinInt32), math.MaxInt32)))
		}),
		{"multiply and add", true, Builder.MulAdd, mulAdd},
		dotCase(16, func(x uint32) int32 { return int32(int16(x)) }, Builder.Dot2),
	}
	if isa.HasDot4() {
		cases = append(cases, dotCase(8, func(x uint32) int32 { return int32(uint8(x)) }, Builder.Dot4))
	}
	for cond, holds := range map[Cond]func(x, y float32) bool{
		Equal:        func(x, y float32) bool { return x == y },
		NotEqual:     func(x, y float32) bool { return x != y },
		Less:         func(x, y float32) bool { return x < y },
		LessEqual:    func(x, y float32) bool { return x <= y },
		Greater:      func(x, y float32) bool { return x > y },
		GreaterEqual: func(x, y float32) bool { return x >= y },
		EqualInt:     func(x, y float32) bool { return bits(x) == bits(y) },
		GreaterInt:   func(x, y float32) bool { return int32(bits(x)) > int32(bits(y)) },
	} {
		cases = append(cases, comparisonCases(cond, holds)...)
	}
	return cases
}

// anySource returns one of the ways to name values, which are at r and in the register of the same number.
// It makes the values alike where that way demands it.
func anySource(random *rand.Rand, r R, values []uint32) Source {
	sources := []Source{Splat(At(r, 0)), Const(values[0]), V(r), V(r), At(r, 0), Table(values)}
	choice := random.IntN(len(sources))
	for i := 0; choice < 2 && i < len(values); i++ {
		values[i] = values[0]
	}
	return sources[choice]
}

func TestArithmetic(t *testing.T) {
	onEveryISA(t, func(m machine) {
		random := rand.New(rand.NewPCG(1, 2))
		for _, c := range laneCases(m.isa) {
			for range 100 {
				x, y, z, got := floats(random, m.lanes), floats(random, m.lanes), floats(random, m.lanes), make([]uint32, m.lanes)
				dst, second, third := V(1+random.IntN(4)), anySource(random, 2, y), anySource(random, 3, z)
				ran := m.run(func(b Builder) {
					for r := range R(3) {
						b.Move(V(r+1), At(r+1, 0))
					}
					c.emit(b, dst, 1, second, third)
					b.Store(At(4, 0), tensor.F32, dst, m.lanes)
				}, bytesOf(x), bytesOf(y), bytesOf(z), bytesOf(got))
				for i := 0; ran && i < m.lanes; i++ {
					want := c.want(x[i], y[i], z[i])
					if got[i] != want && (!c.floats || !same(float64(float(got[i])), float64(float(want)))) {
						m.Fatalf("%s into V%d of %x, %T %x, %T %x: got %x, want %x",
							c.name, dst, x[i], second, y[i], third, z[i], got[i], want)
					}
				}
			}
		}
	})
}

// shuffled loads a square matrix that counts from 0 into the first registers, and returns them after emit.
func (m machine) shuffled(emit func(b Builder, rows []V)) (matrix []int32, ran bool) {
	matrix, rows := make([]int32, m.lanes*m.lanes), make([]V, m.lanes)
	for i := range matrix {
		matrix[i], rows[i/m.lanes] = int32(i), V(i/m.lanes)
	}
	return matrix, m.run(func(b Builder) {
		for i, row := range rows {
			b.Move(row, At(1, 4*m.lanes*i))
		}
		emit(b, rows)
		for i, row := range rows {
			b.Store(At(1, 4*m.lanes*i), tensor.S32, row, m.lanes)
		}
	}, bytesOf(matrix))
}

func TestShuffles(t *testing.T) {
	onEveryISA(t, func(m machine) {
		n := m.lanes
		check := func(name string, count int, emit func(b Builder, rows []V), want func(i int) int) {
			got, ran := m.shuffled(emit)
			for i := 0; ran && i < count; i++ {
				if int(got[i]) != want(i) {
					m.Fatalf("%s: element %d is %d, want %d", name, i, got[i], want(i))
				}
			}
		}
		rowSum := func(row int) int { return row*n*n + n*(n-1)/2 }
		check("transpose", n*n, Builder.Transpose, func(i int) int { return i%n*n + i/n })
		check("fold", n, func(b Builder, _ []V) { b.Fold(AddInt, 0, 2) }, func(int) int { return rowSum(2) })
		for name, pick := range map[string]func(int) int{
			"permute":          func(i int) int { return i * 3 % n },
			"permute in quads": func(i int) int { return i/4*4 + [...]int{2, 0, 3, 3}[i%4] },
		} {
			check(name, n, func(b Builder, _ []V) { b.Permute(0, Tabulate(n, pick), 1) }, func(i int) int { return n + pick(i) })
		}
		for count := 1; count <= n; count++ {
			check("fold rows", count, func(b Builder, rows []V) { b.FoldRows(AddInt, rows[:count]) }, rowSum)
		}
	})
}
