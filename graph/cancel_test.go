package graph_test

import (
	"bytes"
	"context"
	"errors"
	"testing"

	"github.com/godnn/godnn"
	"github.com/godnn/godnn/graph"
	"github.com/godnn/godnn/graph/dim"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

// endsAtTheWait is a context that ends when it is first waited on, which is after a run has queued its steps.
type endsAtTheWait struct {
	context.Context
	cancel func()
}

func (c endsAtTheWait) Done() <-chan struct{} {
	c.cancel()
	return c.Context.Done()
}

func TestACancelledRunLeavesItsWorkToTheDevice(t *testing.T) {
	onEngines(t, func(t *testing.T, engine *godnn.Engine) {
		if engine == cpu {
			t.Skip("the CPU engine queues nothing")
		}
		size := 1 << 18
		if engine.Device().Kind == "gpu" {
			size <<= 7 // so that the host gets ahead
		}
		var g graph.Graph
		x := g.Input("x", tensor.F32, dim.Of(size))
		for range 30 {
			x = g.Apply(op.Tanh(), x)
		}
		g.Output("y", x)
		input := random(1, size)
		want := must(compile(t, &g, engine, graph.WithoutFusion()).Run(t.Context(), input))[0]

		in, descs := wrap(input)
		plan := must(compile(t, &g, engine, graph.WithoutFusion()).Plan(descs, nil))
		abandoned, got := must(tensor.New(tensor.F32, size)), must(tensor.New(tensor.F32, size))
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		err := plan.Run(endsAtTheWait{ctx, cancel}, in, []*godnn.Memory{godnn.Wrap(abandoned)})
		if err == nil && ctx.Err() != nil {
			t.Skip("the device kept up with the host")
		} else if !errors.Is(err, context.Canceled) {
			t.Fatalf("got %v", err)
		}
		if err := plan.Run(t.Context(), in, []*godnn.Memory{godnn.Wrap(got)}); err != nil || !bytes.Equal(got.Bytes(), want.Bytes()) {
			t.Errorf("the next run gave other results, or %v", err)
		}
		if !bytes.Equal(abandoned.Bytes(), make([]byte, 4*size)) {
			t.Error("the cancelled run wrote to host memory")
		}
	})
}
