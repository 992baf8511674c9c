package graph_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/godnn/godnn"
	"github.com/godnn/godnn/graph"
	"github.com/godnn/godnn/graph/dim"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

// recurrent returns some GRUs over one sequence, each of another size. Their tensors are tiny beside their kernels.
func recurrent(count int, steps graph.Dim) *graph.Graph {
	g := new(graph.Graph)
	x := g.Input("x", tensor.F32, steps, dim.Of(1), dim.Of(2))
	for hidden := 2; hidden < 2+count; hidden++ {
		g.Output(fmt.Sprint("y", hidden), g.Op(op.RNN{Algorithm: op.GRU}, graph.Args{
			op.Src:          x,
			op.Weights:      g.Constant(random(1, 1, 1, 2, 3, hidden)),
			op.StateWeights: g.Constant(random(2, 1, 1, hidden, 3, hidden)),
		}))
	}
	return g
}

func sequence(steps int) []tensor.Desc { return []tensor.Desc{tensor.Dense(tensor.F32, steps, 1, 2)} }

func TestTheMemoryLimitCoversKernelsThatGrowWithADim(t *testing.T) {
	deconv := new(graph.Graph)
	deconv.Output("y", deconv.Op(op.Deconv{Stride: []int{1024}, Dilation: []int{3}}, graph.Args{
		op.Src: deconv.Input("x", tensor.F32, batch, dim.Of(1), dim.Of(2)), op.Weights: deconv.Constant(random(1, 1, 1, 1024)),
	}))
	for name, c := range map[string]struct {
		*graph.Graph
		steps int
	}{
		"fixed steps":    {recurrent(1, dim.Of(65536)), 65536},
		"variable steps": {recurrent(1, batch), 65536},
		"many networks":  {recurrent(8, batch), 100},
		"phases":         {deconv, 1},
	} {
		_, err := compile(t, c.Graph, cpu, graph.WithMemoryLimit(4<<20)).Plan(sequence(c.steps), nil)
		if !errors.Is(err, godnn.ErrOutOfMemory) || !strings.Contains(err.Error(), "the kernels of") {
			t.Errorf("%s: got %v, want an error about the memory of kernels", name, err)
		}
	}
}

// An empty batch needs no memory, so only the limit stops it.
func TestTooManyStepsAreRefused(t *testing.T) {
	g := new(graph.Graph)
	g.Output("y", g.Op(op.RNN{}, graph.Args{
		op.Src:          g.Input("x", tensor.F32, dim.Named("steps"), batch, dim.Of(2)),
		op.Weights:      g.Constant(random(1, 1, 1, 2, 1, 4)),
		op.StateWeights: g.Constant(random(2, 1, 1, 4, 1, 4)),
	}))
	_, err := compile(t, g, cpu).Plan([]tensor.Desc{tensor.Dense(tensor.F32, 1<<22, 0, 2)}, nil)
	if !errors.Is(err, godnn.ErrUnsupported) || !strings.Contains(err.Error(), "limit of 65536") {
		t.Errorf("got %v, want an error that names the limit", err)
	}
}

func TestPlansOfLongSequencesAreDroppedByTheirSize(t *testing.T) {
	const limit = 4 << 20
	g := recurrent(1, batch)
	c := compile(t, g, cpu, graph.WithMemoryLimit(limit))
	agree(t, g, c, 1e-5, random(3, 100, 1, 2))
	before := heapInUse()
	for steps := 101; steps < 130; steps++ {
		must(c.Plan(sequence(steps), nil))
	}
	if after := heapInUse(); after > before+limit {
		t.Errorf("the heap grew from %d to %d bytes", before, after)
	}
	agree(t, g, c, 1e-5, random(3, 100, 1, 2))
}
