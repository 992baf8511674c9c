package rewrite

import (
	"github.com/godnn/godnn/internal/compiler/ir"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

// widenLogits stores a classifier's logits in f32. Rounding a logit of 10 to f16 moves its probability by up to 0.4%.
// Batched products are left alone, since they may be the largest values of a graph.
func widenLogits(r *rewriter, n *ir.Node) *ir.Value {
	p, _ := n.Op.(ir.Primitive)
	if _, isSoftmax := p.Op.(op.Softmax); !isSoftmax {
		return nil
	}
	src := n.In[0]
	logits := src
	if src.Node.Op == (ir.Reshape{}) && r.isPrivate(src) {
		logits = src.Node.In[0]
	}
	if !isFloat(logits) || logits.DType == tensor.F32 || !r.isPrivate(logits) || !takesEpilogue(logits) {
		return nil
	}
	switch logits.Node.Op.(ir.Primitive).Op.(type) {
	case op.Reduction:
	case op.MatMul, op.InnerProduct:
		if logits.Rank() > 2 {
			return nil
		}
	default:
		return nil
	}
	wide := ir.New(logits.Node.Op, logits.Node.In, ir.Type{DType: tensor.F32, Dims: logits.Dims})
	wide.Name = logits.Node.Name
	return n.With(p, append([]*ir.Value{r.reshape(wide.Out[0], src.Dims...)}, n.In[1:]...)...).Out[0]
}
