package api_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/godnn/godnn"
	"github.com/godnn/godnn/graph"
	"github.com/godnn/godnn/graph/dim"
	"github.com/godnn/godnn/onnx"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

func second[T any](_ T, err error) error { return err }

// These are the mistakes that would otherwise go unnoticed, or give a wrong result.
func TestMistakesAreNamed(t *testing.T) {
	ctx, engine := t.Context(), must(godnn.Open("cpu"))
	stream, values := must(engine.NewStream()), must(tensor.New(tensor.F32, 2, 2))
	x, y := godnn.Wrap(values), godnn.Wrap(values.Clone())
	product := must(engine.Compile(op.MatMul{Src: x.Desc(), Weights: x.Desc()}))
	var g graph.Graph
	g.Output("y", g.Input("x", tensor.F32, dim.List(2, 2)...))
	compiled, model := must(g.Compile(ctx, engine)), must(onnx.OpenBytes(identity))
	defer closeAll(t, []any{stream, compiled, model})

	for _, c := range []struct {
		err  error
		want string
	}{
		{stream.Run(product, godnn.Args{op.Src: x, op.Weights: x, op.Bias: x, op.Dst: y}), "bias was given"},
		{stream.Run(product, godnn.Args{op.Src: x, op.Weights: y, op.Dst: y}), "in place"},
		{stream.Run(nil, nil), "no primitive"},
		{second(engine.AllocKind(x.Desc(), 9)), "MemoryKind(9)"},
		{second(tensor.Slice[float32](nil)), "no tensor"},
		{second(g.Compile(ctx, engine, graph.WithMemoryLimit(-1))), "memory limit"},
		{second(onnx.OpenBytes(identity, onnx.WithMemoryLimit(-1))), "memory limit"},
		{second(onnx.OpenBytes(identity, onnx.WithEngine(nil))), "no engine"},
		{second(onnx.OpenBytes(identity, nil)), "option 0"},
		{model.RunInto(ctx, nil, onnx.Tensors{"z": values}), `no output "z"`},
	} {
		if !errors.Is(c.err, godnn.ErrInvalid) || !strings.Contains(c.err.Error(), c.want) {
			t.Errorf("got %v, want ErrInvalid with %q", c.err, c.want)
		}
	}
	must(0, engine.Close())
	if _, err := compiled.Run(ctx, values); !errors.Is(err, godnn.ErrClosed) {
		t.Errorf("a graph on a closed engine gave %v, want ErrClosed", err)
	}
}
