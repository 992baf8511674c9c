package graph

import (
	"context"
	"errors"

	"github.com/godnn/godnn/graph/dim"
	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/compiler/ir"
	"github.com/godnn/godnn/internal/compiler/rewrite"
	"github.com/godnn/godnn/internal/reference/interpret"
	"github.com/godnn/godnn/tensor"
)

// Reference computes the outputs without rewrites or kernels: a node at a time, in plain Go, with sums in float64
// and 64-bit integers exact. It is slow, and serves to check a compiled graph. The sizes are as for [Compiled.Plan].
func (g *Graph) Reference(ctx context.Context, inputs []*tensor.Tensor, sizes map[string]int) ([]*tensor.Tensor, error) {
	whole, err := g.finished()
	if err != nil {
		return nil, err
	}
	return interpret.Graph(ctx, whole, inputs, sizes)
}

// Evaluate computes a constant value on the CPU, for a builder that needs it now. It uses one thread and no generated
// code, so it refuses one that takes more than 2^24 elements to compute.
func (g *Graph) Evaluate(ctx context.Context, v Value) (*tensor.Tensor, error) {
	if !v.IsConstant() {
		return nil, errors.Join(g.Err(), errs.Invalid("%v is not a constant", v))
	}
	const limit = 1 << 24
	part, elements := &ir.Graph{Outputs: []ir.Port{{Value: v.value}}}, 0
	for _, n := range part.Nodes() {
		if _, isLeaf := n.Op.(ir.Constant); isLeaf {
			continue
		}
		count, _ := dim.Product(n.Out[0].Dims...).Const()
		elements += count
		if elements > limit {
			return nil, errs.Unsupported("%v is needed early, but takes more than %d elements to compute", v, limit)
		}
	}
	return rewrite.Evaluate(ctx, v.value)
}
