package onnxtest

import (
	"fmt"

	"github.com/godnn/godnn/tensor"
)

// Vocabulary is the number of tokens that [Transformer] knows.
const Vocabulary = 50

// Transformer returns a tiny encoder from the s64 "tokens" [batch, length] to "y" [batch, length, 32]. It reshapes
// by arithmetic on shapes, as exported models do.
func Transformer(layers int) []byte {
	const width, heads = 32, 2
	g := new(Graph).Input("tokens", tensor.S64, "batch", "length").
		Const("words", Random(1, 1, Vocabulary, width)).Const("places", Random(2, 1, 512, width)).
		Const("zero", Ints(0)).Const("split", Ints(heads, -1)).Const("join", Ints(-1)).Const("scale", Scalar[float32](0.25)).
		Node("shape", "Shape", "tokens").Node("length", "Shape", "tokens", Attrs{"start": 1}).
		Node("heads", "Concat", "shape split", Attrs{"axis": 0}).Node("rows", "Concat", "shape join", Attrs{"axis": 0}).
		Node("word", "Gather", "words tokens").Node("place", "Slice", "places zero length").Node("x0", "Add", "word place")
	count := uint64(2)
	node := func(operator, inputs string, attrs ...Attrs) string {
		count++
		name := fmt.Sprint("v", count)
		g.Node(name, operator, inputs, attrs...)
		return name
	}
	weight := func(dims ...int) string {
		count++
		name := fmt.Sprint("w", count)
		g.Const(name, Random(count, 0.3, dims...))
		return " " + name
	}
	dense := func(x string, in, out int) string { return node("Add", node("MatMul", x+weight(in, out))+weight(out)) }
	norm := func(x, skip string) string { return node("LayerNormalization", node("Add", x+" "+skip)+weight(width)) }
	x := "x0"
	for range layers {
		project := func(perm ...int) string {
			return node("Transpose", node("Reshape", dense(x, width, width)+" heads"), Attrs{"perm": perm})
		}
		scores := node("Mul", node("MatMul", project(0, 2, 1, 3)+" "+project(0, 2, 3, 1))+" scale")
		mixed := node("Transpose", node("MatMul", node("Softmax", scores)+" "+project(0, 2, 1, 3)), Attrs{"perm": []int{0, 2, 1, 3}})
		x = norm(dense(node("Reshape", mixed+" rows"), width, width), x)
		x = norm(dense(node("Gelu", dense(x, width, 2*width)), 2*width, width), x)
	}
	return g.Node("y", "Identity", x).Output("y").Model(20)
}

// Tokens returns an input for [Transformer].
func Tokens(batch, length int) *tensor.Tensor {
	ids := make([]int64, batch*length)
	for i := range ids {
		ids[i] = int64((7*i + length) % Vocabulary)
	}
	return Of(ids, batch, length)
}
