package nest

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/godnn/godnn/internal/cpu/vec"
	"github.com/godnn/godnn/internal/expr"
	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/internal/testenv"
	"github.com/godnn/godnn/tensor"
)

func newProblem(seed int) *problem { return &problem{Rand: rand.New(rand.NewPCG(uint64(seed), 0))} }

func pick[T any](p *problem, choices ...T) T { return choices[p.IntN(len(choices))] }

func (p *problem) anyType() tensor.DType {
	return pick(p, tensor.F32, tensor.F32, tensor.F32, tensor.F32, tensor.F16, tensor.BF16, tensor.S32, tensor.S8, tensor.U8, tensor.Bool)
}

// someAxes adds axes of awkward sizes, with a volume of at most limit.
func (p *problem) someAxes(count, limit int, folded bool) (axes []int) {
	for range count {
		size := min(pick(p, 1+p.IntN(4), 1+p.IntN(20), 1+p.IntN(150), 8, 16, 64, 1+p.IntN(limit)), limit)
		axes, limit = append(axes, p.axis(size, folded)), limit/size
	}
	return axes
}

func (p *problem) shuffled(axes ...[]int) []int {
	all := slices.Concat(axes...)
	p.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
	return all
}

// operand returns a view that may be broadcast, transposed, padded or reversed.
func (p *problem) operand(t tensor.DType, axes []int) kernel.View {
	axes = slices.DeleteFunc(pick(p, slices.Clone(axes), p.shuffled(axes)), func(int) bool { return p.IntN(5) == 0 })
	v := p.dense(t, pick(p, 0, 0, 3), axes...)
	if len(axes) > 0 && p.IntN(8) == 0 {
		axis := pick(p, axes...)
		v.Offset, v.Strides[axis] = (p.Axes[axis].Size-1)*v.Strides[axis], -v.Strides[axis]
	}
	return v
}

func (p *problem) counter(axes []int) expr.Value {
	v := kernel.View{Buffer: kernel.Counter, Type: tensor.S32, Offset: p.IntN(5) - 2, Strides: make([]int, len(p.Axes))}
	v.Strides[pick(p, axes...)] = pick(p, 1, 1, -1)
	return p.Load(v)
}

func (p *problem) anyMap() {
	axes := p.someAxes(p.IntN(5), 30_000, false)
	x := p.float(p.operand(p.anyType(), axes))
	for range pick(p, 0, 0, 1, 2, 12) {
		y := p.float(p.operand(p.anyType(), axes))
		x = pick(p, x.Add(y), x.Max(y), x.Sub(y.Abs().Sqrt().Floor()))
	}
	if len(axes) > 0 && p.IntN(4) == 0 {
		x = x.Add(p.counter(axes).Convert(expr.Float))
	}
	dst := p.dense(p.anyType(), pick(p, 0, 0, 1), axes...)
	if p.IntN(3) == 0 { // the old contents go elsewhere
		old := p.Load(dst)
		defer p.Store(p.dense(tensor.F32, 0, p.shuffled(axes)...), old)
	}
	p.Store(dst, x)
}

func (p *problem) anyGather() {
	axes := p.someAxes(1+p.IntN(3), 3000, false)
	steps, table := p.Load(p.operand(tensor.S32, axes)), p.operand(p.anyType(), axes)
	table.Step, table.Limit = p.buffers[table.Buffer].elements, 1+p.IntN(6)
	p.buffers[table.Buffer].elements *= table.Limit
	p.Store(p.dense(tensor.F32, 0, axes...), p.Gather(table, steps))
	p.BadIndex = pick(p, expr.Value{}, steps.Equal(steps.Const(0)), steps.Less(steps.Const(-3)))
}

func (p *problem) anyReduction() {
	limit := pick(p, 50, 3000, 100_000)
	folded := p.someAxes(1+p.IntN(2), limit, true)
	kept := p.someAxes(p.IntN(3), 100_000/p.Volume(folded), false)
	all := pick(p, slices.Concat(kept, folded), p.shuffled(kept, folded))
	src := p.dense(p.anyType(), 0, all...)
	x, dst := p.float(src), pick(p, p.dense(tensor.F32, 0, all...), p.dense(tensor.BF16, 1, all...))
	if src.Type == tensor.F32 && p.IntN(2) == 0 {
		dst = src
	}
	switch p.IntN(4) {
	case 0: // softmax
		power := x.Sub(p.Fold(expr.OpMax, x)).Exp()
		p.Store(dst, power.Mul(x.Const(1).Div(p.Fold(expr.OpAdd, power))).Mul(pick(p, x.Const(100), x)))
	case 1: // like a normalization
		least := p.Fold(expr.OpMin, x)
		spread := p.Fold(expr.OpAdd, x.Sub(least).Mul(x.Sub(least)))
		p.Store(dst, x.Sub(least).Mul(spread.Sqrt()).Mul(p.float(p.operand(tensor.F32, all))))
		p.Store(p.dense(tensor.F32, 0, kept...), least)
	case 2: // like argmax
		position := x.Equal(p.Fold(expr.OpMax, x)).Select(p.counter(folded), expr.Const(expr.Int, 1e9))
		p.Store(p.dense(tensor.S32, 0, kept...), p.Fold(expr.OpMin, position))
	default:
		sum := p.Fold(expr.OpAdd, x.Mul(p.float(p.operand(p.anyType(), all))))
		p.Store(p.dense(p.anyType(), 0, p.shuffled(kept)...), sum.Add(p.Fold(expr.OpMax, p.float(p.operand(tensor.F32, all)))))
	}
}

// windowed adds a window's axes, and returns them with the view of a source that has other axes too.
func (p *problem) windowed(t tensor.DType, outside, inside []int, bounds []kernel.Bound, sizes [][2]int) (kept, folded []int, src kernel.View) {
	for i := range bounds {
		bounds[i].Kept, bounds[i].Folded = p.axis(bounds[i].Size, false), p.axis(sizes[i][1], true)
		kept, folded = append(kept, bounds[i].Kept), append(folded, bounds[i].Folded)
	}
	src = p.dense(t, 0, slices.Concat(outside, kept, inside)...)
	for i, b := range bounds {
		stride := src.Strides[b.Kept]
		src.Offset, src.Strides[b.Kept], src.Strides[b.Folded] = src.Offset+b.Offset*stride, b.KeptStep*stride, b.FoldedStep*stride
		p.Axes[b.Kept].Size = sizes[i][0]
	}
	p.Bounds = bounds
	return slices.Concat(outside, kept, inside), folded, src
}

func (p *problem) anyWindow() {
	outside, inside := p.someAxes(p.IntN(2), 6, false), p.someAxes(p.IntN(2), 70, false)
	var bounds []kernel.Bound
	var sizes [][2]int
	for dims := 1 + p.IntN(3); len(bounds) < dims; {
		taps, size := pick(p, 1, 2, 3, 3, 3, 5, 24/dims/dims), 1+p.IntN([]int{0, 400, 40, 10}[dims])
		b := kernel.Bound{KeptStep: pick(p, 1, 1, 2, 3), FoldedStep: pick(p, 1, 1, 1, 2, -1), Offset: -pick(p, 0, 1, taps/2, taps), Size: size}
		bounds, sizes = append(bounds, b), append(sizes, [2]int{size/b.KeptStep + 1 + p.IntN(2), taps})
	}
	kept, folded, src := p.windowed(p.anyType(), outside, inside, bounds, sizes)
	x, dst := p.float(src), p.dense(pick(p, tensor.F32, tensor.F16), 0, kept...)
	switch p.IntN(4) {
	case 0:
		p.Store(dst, p.Fold(expr.OpAdd, x).Div(p.Fold(expr.OpAdd, x.Const(1))))
	case 1:
		most := p.Fold(expr.OpMax, x)
		p.Store(dst, most)
		p.Store(p.dense(tensor.U8, 0, kept...), p.Fold(expr.OpMin, x.Equal(most).Select(p.counter(folded), expr.Const(expr.Int, 99))))
	default:
		weights := p.float(p.dense(tensor.F32, 0, slices.Concat(outside, folded, inside)...))
		p.Store(dst, p.Fold(expr.OpAdd, x.Mul(weights)).Add(p.float(p.operand(tensor.F32, kept))).Clamp(0, 60))
	}
}

func TestRandomLoops(t *testing.T) { checkRandomLoops(t, 100) }

func TestManyRandomLoops(t *testing.T) {
	testenv.Long(t)
	checkRandomLoops(t, 1500)
}

func checkRandomLoops(t *testing.T, seeds int) {
	t.Helper()
	for name, build := range map[string]func(*problem){
		"map": (*problem).anyMap, "gather": (*problem).anyGather,
		"reduction": (*problem).anyReduction, "window": (*problem).anyWindow,
	} {
		for seed := range seeds {
			if !t.Run(fmt.Sprint(name, "/", seed), func(t *testing.T) {
				p := newProblem(seed)
				p.nans = seed%4 == 0
				build(p)
				p.check(t, pick(p, 1, 2, 64))
			}) {
				break
			}
		}
	}
}

func TestFourBitElements(t *testing.T) {
	for _, dtype := range []tensor.DType{tensor.S4, tensor.U4} {
		p := newProblem(0)
		rows, columns := p.axis(5, false), p.axis(70, false)
		x := p.float(p.dense(dtype, 0, rows, columns)).Mul(p.float(p.dense(tensor.F16, 0, rows)))
		p.Store(p.dense(tensor.F32, 0, rows, columns), x)
		p.check(t, 1)
	}
}

func TestLongFoldIsSplit(t *testing.T) {
	p := newProblem(0)
	long := p.axis(1_000_003, true)
	p.Store(p.dense(tensor.F32, 0), p.Fold(expr.OpAdd, p.float(p.dense(tensor.F32, 0, long)).Abs().Times(0.1)))
	if name := p.check(t, 64); !strings.HasSuffix(name, ":split") {
		t.Errorf("ran as %s", name)
	}
}

func TestCodeDoesNotDependOnOuterSizes(t *testing.T) {
	key := func(rows int) string {
		p := newProblem(0)
		p.softmax(rows, 1000, 1)
		s, err := newSchedule(target(vec.AVX2, 2), p.Simplify())
		if err != nil {
			t.Fatal(err)
		}
		return string(s.key())
	}
	if key(64) != key(4096) {
		t.Error("the code depends on the number of rows")
	}
}
