package onnx_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/godnn/godnn/internal/testing/onnxtest"
	"github.com/godnn/godnn/tensor"
)

// oneNode returns a model of one node. Its inputs are x, which is 1x2x4x4, and the constants a, b and c.
func oneNode(operator, inputs string, attributes attrs, constants ...*tensor.Tensor) []byte {
	g := withImage()
	for i, constant := range constants {
		g.Const(string(rune('a'+i)), constant)
	}
	return g.Node("y", operator, inputs, attributes).Output("y").Model(23)
}

func withImage() *builder { return new(builder).Input("x", tensor.F32, 1, 2, 4, 4) }

// chain returns a model in which link adds the nodes from one value to the next, again and again.
func chain(g *builder, first string, length int, link func(g *builder, from, to string)) *builder {
	for i := range length {
		to := fmt.Sprint("v", i)
		link(g, first, to)
		first = to
	}
	return g.Node("y", "Identity", first).Output("y")
}

// calls returns a model of functions that each call the next twice. The last has the given body, from a to b.
func calls(depth int, last *builder) []byte {
	functions := []onnxtest.Message{last.Function("b", fmt.Sprint("local.F", depth), "a")}
	for i := range depth {
		next := fmt.Sprint("local.F", i+1)
		body := new(builder).Node("t", next, "a").Node("b", next, "t")
		functions = append(functions, body.Function("b", fmt.Sprint("local.F", i), "a"))
	}
	return withImage().Node("y", "local.F0", "x").Output("y").Model(23, functions...)
}

// graphsByReference returns a model of functions that each hand the next a graph that holds theirs four times.
func graphsByReference(depth int) []byte {
	both := attrs{"then_branch": onnxtest.Ref("g"), "else_branch": onnxtest.Ref("g")}
	functions := []onnxtest.Message{new(builder).Node("b", "If", "a", both).Function("b", fmt.Sprint("local.F", depth), "a")}
	for i := range depth {
		twice := new(builder).Node("p", "If", "a", both).Node("q", "If", "p", both).Output("q")
		body := new(builder).Node("b", fmt.Sprint("local.F", i+1), "a", attrs{"g": twice})
		functions = append(functions, body.Function("b", fmt.Sprint("local.F", i), "a"))
	}
	leaf := new(builder).Node("r", "Not", "x").Output("r")
	return new(builder).Input("x", tensor.Bool).Node("y", "local.F0", "x", attrs{"g": leaf}).Output("y").Model(23, functions...)
}

func refused(t *testing.T, want string, model []byte) {
	t.Helper()
	if err := openAndRun(t.Context(), model); err == nil || !isDeliberate(err) || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want an error with %q", err, want)
	}
}

const huge, most = 1 << 39, 1 << 30

func TestHugeResultsAreRefused(t *testing.T) {
	ints, scalar, filter := onnxtest.Ints, onnxtest.Scalar[int64], onnxtest.Random(1, 1, 2, 2, 3, 3)
	for _, model := range [][]byte{
		oneNode("ConstantOfShape", "a", nil, ints(huge)),
		oneNode("Expand", "x a", nil, ints(1<<27, 2, 4, 4)),
		oneNode("Range", "a b c", nil, scalar(0), scalar(huge), scalar(1)),
		oneNode("Tile", "a b", nil, floats(1, 2), ints(huge)),
		oneNode("Pad", "a b", nil, floats(1, 2), ints(0, huge)),
		oneNode("Pad", "a b", attrs{"mode": "wrap"}, floats(1, 2), ints(0, most)),
		oneNode("Resize", "a - b", nil, filter, floats(1, 1, 1e4, 1e4)),
		oneNode("Resize", "a - b", attrs{"mode": "cubic"}, filter, floats(1, 1, 1e8, 1)),
		oneNode("OneHot", "a b c", nil, ints(1), ints(huge), floats(0, 1)),
		oneNode("RandomNormal", "", attrs{"shape": []int{huge}}),
		oneNode("DFT", "a b", nil, onnxtest.Random(1, 1, 1, 4, 1), scalar(most)),
		oneNode("ConvTranspose", "x a", attrs{"strides": []int{1 << 16, 1 << 16}}, filter),
		withImage().Const("n", ints(1<<32, 2, 4, 4)).Node("z", "Expand", "x n").Node("y", "ReduceSum", "z").Output("y").Model(23),
	} {
		refused(t, "limit", model)
	}
}

func TestHugeAttributesAreRefused(t *testing.T) {
	filter, empty := onnxtest.Random(1, 1, 2, 2, 3, 3), onnxtest.Random(1, 1, 1, 2, 0)
	pads := []int{most, most, most, most}
	refused(t, "2^31 cells", oneNode("MaxPool", "x", attrs{"kernel_shape": []int{most, most}, "pads": pads}))
	refused(t, "overflow", oneNode("Conv", "x a", attrs{"pads": pads}, filter))
	refused(t, "must be equal", oneNode("Conv", "x a", attrs{"group": huge}, filter))
	refused(t, "65536", oneNode("LRN", "x", attrs{"size": huge}))
	heads := attrs{"q_num_heads": huge, "kv_num_heads": huge}
	if err := openAndRun(t.Context(), oneNode("Attention", "a a a", heads, empty)); err != nil {
		t.Errorf("an empty attention takes no work, but got %v", err)
	}

	body := new(builder).Input("r", tensor.F32, 0).Node("o", "Neg", "r").Output("o")
	refused(t, "is empty", new(builder).Input("x", tensor.F32, huge, 0).
		Node("y", "Scan", "x", attrs{"body": body, "num_scan_inputs": 1}).Output("y").Model(23))
}

func TestSmallFilesThatExpandAreRefused(t *testing.T) {
	longName := strings.Repeat("n", 1<<20)
	refused(t, "once functions are inlined", calls(15, new(builder).Node("b", "Sum", strings.Repeat("a ", 50000))))
	refused(t, "once functions are inlined", calls(14, new(builder).Node(longName, "Neg", "a").Node("b", "Neg", longName)))
	refused(t, "262144 nodes", graphsByReference(14))
	refused(t, "256 attributes", onnxtest.Message{}.Bytes(7, onnxtest.Message{}.Bytes(1, slices.Repeat([]byte{5<<3 | 2, 0}, 257))))
	refused(t, "1024 graphs", chain(withImage(), "x", 1025, func(g *builder, from, to string) {
		g.Node(to, "RandomNormalLike", from)
	}).Model(23))
	refused(t, "overflow", chain(withImage(), "x", 80, func(g *builder, from, to string) {
		g.Node(to, "Concat", from+" "+from, attrs{"axis": 0})
	}).Model(23))

	zeros := func() *builder { return withImage().Const("n", onnxtest.Ints(1<<20)).Node("v", "ConstantOfShape", "n") }
	refused(t, "16384", zeros().Node("s", "SplitToSequence", "v").Node("y", "SequenceAt", "s n").Output("y").Model(23))
	refused(t, "too long a list", oneNode("Split", "x a", nil, onnxtest.Of(make([]int64, 1<<16+1))))
	sum := chain(zeros(), "v", 20, func(g *builder, from, to string) { g.Node(to, "Neg", from) }).Node("s", "ReduceSum", "y")
	refused(t, "needed early", sum.Node("i", "Cast", "s", attrs{"to": 7}).Node("z", "Reshape", "x i").Output("z").Model(23))
}

// Each of these would take far too long if it were translated or run naively.
func TestAwkwardModelsRun(t *testing.T) {
	shape := func() *builder {
		return new(builder).Input("x", tensor.F32, "a", "b").Node("s", "Shape", "x").Const("c", onnxtest.Ints(1, 0))
	}
	tall := attrs{"kernel_shape": []int{most, 1}, "auto_pad": "SAME_UPPER"}
	for name, g := range map[string]*builder{
		"diamonds":            chain(withImage(), "x", 200, func(g *builder, from, to string) { g.Node(to, "Add", from+" "+from) }),
		"a window of padding": withImage().Node("m y", "MaxPool", "x", tall).Output("y"),
		"formulas": chain(shape(), "s", 100, func(g *builder, from, to string) {
			g.Node(to+"f", "Gather", from+" c").Node(to+"m", "Mul", from+" "+to+"f").Node(to, "Add", to+"m "+from)
		}),
		"constants": chain(shape(), "c", 2000, func(g *builder, from, to string) {
			g.Node(to, "Neg", from).Node(to+"u", "Add", "s "+to)
		}),
	} {
		if err := openAndRun(t.Context(), g.Model(23)); err != nil && !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("%s: %v", name, err)
		}
	}
}
