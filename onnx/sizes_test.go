package onnx_test

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/godnn/godnn"
	"github.com/godnn/godnn/internal/reference/compare"
	"github.com/godnn/godnn/internal/testing/onnxtest"
	"github.com/godnn/godnn/internal/testing/testenv"
	"github.com/godnn/godnn/onnx"
	"github.com/godnn/godnn/tensor"
)

// block is some nodes from x to y, which are 1x1xN, and the same in plain Go. In its nodes, n is the length of x,
// a number is a vector of that one integer, and other names of one letter are the block's own.
type block struct {
	name  string
	nodes string
	plain func(x []float32) []float32
}

var blockAttributes = map[string]attrs{
	"Conv":    {"strides": []int{2}},
	"MaxPool": {"kernel_shape": []int{3}, "strides": []int{2}, "pads": []int{1, 1}, "ceil_mode": 1},
	"Resize":  {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"},
	"Concat":  {"axis": -1},
	"Split":   {"axis": -1, "num_outputs": 2},
}

func tabulate(n int, f func(i int) float32) []float32 {
	y := make([]float32, max(n, 0))
	for i := range y {
		y[i] = f(i)
	}
	return y
}

func orZero(x []float32, i int) float32 {
	if i < 0 || i >= len(x) {
		return 0
	}
	return x[i]
}

func twice(x []float32) []float32 { return tabulate(2*len(x), func(i int) float32 { return x[i/2] }) }

// convolved is a convolution of stride 2 with the constant "filter", after padding on the left.
func convolved(x []float32, left, length int) []float32 {
	return tabulate(length, func(i int) float32 {
		return orZero(x, 2*i-left)/4 + orZero(x, 2*i-left+1)/2 + orZero(x, 2*i-left+2)/4
	})
}

// toLength rolls x by one, and then pads or crops it to the length m, which is computed from n.
func toLength(name, nodes string, m func(n int) int) block {
	const rest = "; T=Slice x 1 end 2; H=Slice x 0 1 2; R=Concat T H; D=Sub m n; P=Concat 0 D; y=Pad R P half 2"
	return block{name, nodes + rest, func(x []float32) []float32 {
		return tabulate(m(len(x)), func(i int) float32 {
			if i < len(x) {
				return x[(i+1)%len(x)]
			}
			return 0.5
		})
	}}
}

const samePadding = "a=Add n 1; b=Div a 2; c=Sub b 1; d=Mul c 2; e=Add d 3; f=Sub e n; g=Max f 0; h=Div g 2; i=Sub g h; " +
	"p=Concat h i; q=Pad x p - 2; "

func same(x []float32) []float32 {
	out := (len(x) + 1) / 2
	return convolved(x, max(2*(out-1)+3-len(x), 0)/2, out)
}

var blocks = []block{
	{"crop", "y=Slice x 1 -1 2", func(x []float32) []float32 {
		return tabulate(len(x)-2, func(i int) float32 { return x[i+1] })
	}},
	{"pad to a window and crop", "m=Mod n 7; d=Sub 7 m; e=Mod d 7; p=Concat 0 e; q=Pad x p - 2; r=Neg q; y=Slice r 0 n 2",
		func(x []float32) []float32 { return tabulate(len(x), func(i int) float32 { return -x[i] }) }},
	{"padding by parity", "m=Mod n 2; p=Concat m 1; q=Pad x p - 2; c=Conv q filter; y=Add c half", func(x []float32) []float32 {
		y := convolved(x, len(x)%2, (len(x)+1)/2)
		return tabulate(len(y), func(i int) float32 { return y[i] + 0.5 })
	}},
	{"flip windows, with a residual", "m=Mod n 7; d=Sub 7 m; e=Mod d 7; p=Concat 0 e; q=Pad x p - 2; s=Concat 1 -1 7; " +
		"w=Reshape q s; f=Slice w -1 -8 2 -1; t=Concat 1 1 -1; r=Reshape f t; c=Slice r 0 n 2; a=Add c x; y=Mul a half",
		func(x []float32) []float32 {
			return tabulate(len(x), func(i int) float32 { return (orZero(x, i/7*7+6-i%7) + x[i]) / 2 })
		}},
	{"same padding", samePadding + "y=Conv q filter", same},
	{"same padding and upsampling", samePadding + "r=Conv q filter; y=Resize r - up",
		func(x []float32) []float32 { return twice(same(x)) }},
	{"strided slice", "s=Slice x 0 end 2 3; y=Concat s x s; y=Slice y 1 n 2", func(x []float32) []float32 {
		third := tabulate((len(x)+2)/3, func(i int) float32 { return x[3*i] })
		return slices.Concat(third, x)[min(1, len(x)):len(x)]
	}},
	{"pool with ceil_mode", "p=MaxPool x; u=Resize p - up; y=Slice u 1 end 2", func(x []float32) []float32 {
		return twice(tabulate(len(x)/2+1, func(i int) float32 { return slices.Max(x[max(2*i-1, 0):min(2*i+2, len(x))]) }))[1:]
	}},
	{"resize down and up", "c=Concat x x x; d=Resize c - down; u=Resize d - up; h=Add n 1; y=Slice u 0 h 2",
		func(x []float32) []float32 {
			y := twice(tabulate(3*len(x)/4, func(i int) float32 { return x[4*i%len(x)] }))
			return y[:min(len(y), len(x)+1)]
		}},
	{"split and concat", "a b=Split x; c=Slice a 1 end 2; y=Concat b c", func(x []float32) []float32 {
		return slices.Concat(x[(len(x)+1)/2:], x[1:(len(x)+1)/2])
	}},
	toLength("product of sums", "a=Add n 1; b=Add n 3; c=Mul a b; d=Mod c 101; m=Add d 40",
		func(n int) int { return (n+1)*(n+3)%101 + 40 }),
	toLength("squaring", "a=Mul n n; b=Mul a a; c=Mod b 101; m=Add c 40", func(n int) int { return n*n*n*n%101 + 40 }),
	toLength("min and max", "a=Mul n 3; b=Sub a 101; c=Min b 101; d=Div n 2; e=Add d 40; m=Max c e",
		func(n int) int { return max(min(3*n-101, 101), n/2+40) }),
	toLength("where", "a=Mod n 2; b=Equal a 0; c=Div n 2; d=Mul n 3; e=Add d 1; f=Where b c e; g=Mod f 101; m=Add g 40",
		func(n int) int { return []int{n / 2, 3*n + 1}[n%2]%101 + 40 }),
}

// deepModel returns a model of some blocks in a row. The length of its input has the given name.
func deepModel(length string, row []block) []byte {
	g := new(builder).Input("x", tensor.F32, 1, 1, length).Const("end", onnxtest.Ints(1<<63-1)).
		Const("half", onnxtest.Scalar[float32](0.5)).Const("filter", onnxtest.Of([]float32{0.25, 0.5, 0.25}, 1, 1, 3)).
		Const("up", floats(1, 1, 2)).Const("down", floats(1, 1, 0.25))
	for _, n := range []int64{-8, -1, 0, 1, 2, 3, 7, 40, 101} {
		g.Const(fmt.Sprint(n), onnxtest.Ints(n))
	}
	last, count := "x", 0
	for _, b := range row {
		own := map[string]string{"x": last}
		rename := func(list string, isNew bool) string {
			names := strings.Fields(list)
			for i, name := range names {
				if count++; isNew {
					own[name] = fmt.Sprint(name, "_", count)
				}
				if own[name] != "" {
					names[i] = own[name]
				}
			}
			return strings.Join(names, " ")
		}
		g.Node(rename("n", true), "Shape", last, attrs{"start": 2})
		for node := range strings.SplitSeq(b.nodes, "; ") {
			outputs, call, _ := strings.Cut(node, "=")
			operator, inputs, _ := strings.Cut(call, " ")
			inputs = rename(inputs, false)
			g.Node(rename(outputs, true), operator, inputs, blockAttributes[operator])
		}
		last = own["y"]
	}
	return g.Node("y", "Identity", last).Output("y").Model(18)
}

// deepRows returns each block some times in a row, and then a mixture of them all.
func deepRows(count int) (names []string, rows [][]block) {
	for _, b := range blocks {
		names, rows = append(names, b.name), append(rows, slices.Repeat([]block{b}, count))
	}
	random, mixture := rand.New(rand.NewPCG(1, 2)), make([]block, count)
	for i := range mixture {
		if mixture[i] = blocks[random.IntN(len(blocks))]; i%3 == 0 { // one of the last four, which restore a length
			mixture[i] = blocks[len(blocks)-1-random.IntN(4)]
		}
	}
	return append(names, "mixture"), append(rows, mixture)
}

func expectRow(t *testing.T, model *onnx.Model, row []block, length int) {
	t.Helper()
	random := rand.New(rand.NewPCG(3, uint64(length)))
	want := tabulate(length, func(int) float32 { return 1 + random.Float32() })
	outputs, err := model.Run(t.Context(), onnx.Tensors{"x": onnxtest.Of(slices.Clone(want), 1, 1, length)})
	for _, b := range row {
		want = b.plain(want)
	}
	if err == nil {
		err = compare.Tensors(outputs["y"], onnxtest.Of(want, 1, 1, len(want)), compare.Tolerance{Rel: 1e-5, Abs: 1e-30})
	}
	if err != nil {
		t.Errorf("at length %d: %v", length, err)
	}
}

func TestAHundredComputedSizesInARow(t *testing.T) {
	names, rows := deepRows(100)
	for i, row := range rows {
		t.Run(names[i]+"/cpu", func(t *testing.T) {
			model := open(t, deepModel("n", row))
			for _, length := range []int{150, 201, 256, 1001} {
				expectRow(t, model, row, length)
			}
		})
		t.Run(names[i]+"/opencl", func(t *testing.T) {
			if i >= 3 {
				testenv.Long(t)
			}
			expectRow(t, open(t, deepModel("n", row), onnx.WithEngine(openCL(t))), row, 211)
		})
	}
}

// allocated returns the bytes that f allocates.
func allocated(f func()) float64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return float64(after.TotalAlloc - before.TotalAlloc)
}

func TestComputedSizesCostLinearly(t *testing.T) {
	names, rows := deepRows(1000)
	for i, row := range rows {
		t.Run(names[i], func(t *testing.T) {
			if i > 0 && names[i] != "mixture" {
				testenv.Long(t)
			}
			costs := func(row []block) (opening, planning float64) {
				data := deepModel(fmt.Sprint("n", i, "of", len(row)), row) // no formula is left from another model
				var model *onnx.Model
				opening = allocated(func() { model = open(t, data) })
				expectRow(t, model, row, 2100)
				return opening, allocated(func() { expectRow(t, model, row, 2203) })
			}
			opening, planning := costs(row[:100])
			deepOpening, deepPlanning := costs(row)
			if deepOpening > 15*opening || deepPlanning > 15*planning {
				t.Errorf("ten times the blocks allocate %.1f times as much to open, and %.1f times as much for a new shape",
					deepOpening/opening, deepPlanning/planning)
			}
		})
	}
}

func TestSizesThatOverflow(t *testing.T) {
	ofLength := func() *builder { return new(builder).Input("x", tensor.F32, "n").Node("n", "Shape", "x") }
	x, factor := onnx.Tensors{"x": floats(1, 2, 3)}, int64(1<<39+1)

	hash := ofLength().Const("k", onnxtest.Ints(factor)).Node("a", "Mul", "n k").Node("y", "Mul", "a k")
	expect(t, open(t, hash.Output("y").Model(18)), x, onnxtest.Ints(3*factor*factor))

	large := ofLength().Const("k", floats(1<<39)).Node("f", "Cast", "n", attrs{"to": 1}).
		Node("a", "Mul", "f k").Node("y", "Mul", "a a")
	expect(t, open(t, large.Output("y").Model(18)), x, floats(9<<78))

	// A hash whose formula is long before its value wraps around.
	pair := ofLength().Node("m", "Add", "n n").Node("s", "Concat", "n m", attrs{"axis": 0}).
		Const("second", onnxtest.Ints(1)).Const("seven", onnxtest.Ints(7))
	mixed := chain(pair, "s", 100, func(g *builder, from, to string) {
		g.Node(to+"b", "Gather", from+" second").Node(to+"q", "Div", to+"b seven").Node(to+"t", "ReduceMin", from).
			Node(to+"m", "Max", from+" "+to+"t").Node(to+"d", "Add", to+"m "+to+"m").Node(to, "Add", to+"d "+to+"q")
	})
	a, b := int64(3), int64(6)
	for range 100 {
		a, b = 2*a+b/7, 2*b+b/7
	}
	expect(t, open(t, mixed.Model(18)), x, onnxtest.Ints(a, b))

	// As a size, it is an error.
	squares := chain(ofLength(), "n", 100, func(g *builder, from, to string) { g.Node(to, "Mul", from+" "+from) })
	model := open(t, squares.Node("z", "ConstantOfShape", "y").Output("z").Model(18))
	expect(t, model, onnx.Tensors{"x": floats(5)}, onnxtest.Ints(1))
	_, err := model.Run(t.Context(), x)
	expectError(t, err, godnn.ErrInvalid, "the size size#", "overflows")
}
