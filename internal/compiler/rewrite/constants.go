package rewrite

import (
	"context"
	"math"
	"slices"

	"github.com/godnn/godnn/graph/dim"
	"github.com/godnn/godnn/internal/compiler/exec"
	"github.com/godnn/godnn/internal/compiler/ir"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

// mostChannels bounds the vectors that are computed so that a rule can look at them.
const mostChannels = 1 << 18

// evaluate returns the elements of a constant, or nil unless a few nodes of at most some elements each give it.
func evaluate(v *ir.Value, mostElements int) *tensor.Tensor {
	if c, ok := v.Node.Op.(ir.Constant); ok {
		return c.Tensor
	}
	nodes := 32
	var isCostly func(v *ir.Value) bool
	isCostly = func(v *ir.Value) bool {
		elements, _ := dim.Product(v.Dims...).Const()
		_, isHost := v.Node.Op.(ir.Host)
		nodes--
		return nodes < 0 || isHost || elements > mostElements || slices.ContainsFunc(v.Node.In, isCostly)
	}
	if !v.IsConstant() || isCostly(v) {
		return nil
	}
	t, _ := Evaluate(context.Background(), v) // the compiled graph reports the error, if it needs the value
	return t
}

// Evaluate computes a constant now, for a rule or a builder that has to see its elements.
func Evaluate(ctx context.Context, v *ir.Value) (*tensor.Tensor, error) {
	g := &ir.Graph{Outputs: []ir.Port{{Value: v}}}
	r := new(rewriter)
	g = g.Transform(g.Nodes(), func(_, n *ir.Node) []*ir.Value {
		r.name = n.Name
		if padded := padByConcat(r, n); padded != nil {
			return []*ir.Value{padded}
		}
		return widenSource(r, n)
	})
	return exec.Evaluate(ctx, g.Outputs[0].Value)
}

// widenSource makes a primitive on floats compute in f64, and round once. Its result may become a size, which the
// rounding of each term of a sum could move to another integer.
func widenSource(r *rewriter, n *ir.Node) []*ir.Value {
	p, _ := n.Op.(ir.Primitive)
	_, isRecurrent := p.Op.(op.RNN)
	_, isBackward := p.Op.(op.Backward)
	i := slices.Index(p.Args, op.Src)
	if i < 0 || isRecurrent || isBackward || !n.In[i].DType.IsFloat() {
		return nil
	}
	in := slices.Clone(n.In)
	in[i] = r.convert(in[i], tensor.F64)
	return n.With(p, in...).Out
}

// foldSmallConstant computes a tiny constant now, so that other rules can see its value. Those of any size are
// computed by kernels, after all rewrites.
func foldSmallConstant(r *rewriter, n *ir.Node) *ir.Value {
	const mostElements = 8
	isComputed := func(v *ir.Value) bool { _, given := v.Node.Op.(ir.Constant); return !given }
	if !isComputed(n.Out[0]) || slices.ContainsFunc(n.In, isComputed) {
		return nil
	}
	if t := evaluate(n.Out[0], mostElements); t != nil {
		return r.named(ir.NewConstant(t))
	}
	return nil
}

// every reports whether all elements of a tensor pass a test.
func every(t *tensor.Tensor, test func(float64) bool) bool {
	for i := range t.Len() {
		if !test(t.At(i)) {
			return false
		}
	}
	return true
}

// exceeds reports whether any element of a tensor is NaN, or has a magnitude above a limit.
func exceeds(t *tensor.Tensor, limit float64) bool {
	if floats, err := tensor.Slice[float32](t); err == nil { // an embedding table is too long for At
		return slices.ContainsFunc(floats, func(x float32) bool { return !(math.Abs(float64(x)) <= limit) })
	}
	return !every(t, func(x float64) bool { return math.Abs(x) <= limit })
}

// isFinite reports whether a value is known to hold no NaN or infinity: it is given so, or is cast or dequantized from such.
func isFinite(v *ir.Value) bool {
	isGivenFinite := func(v *ir.Value) bool {
		c, ok := v.Viewed().Node.Op.(ir.Constant)
		return !v.DType.IsFloat() || ok && !exceeds(c.Tensor, math.MaxFloat32)
	}
	v = v.Viewed()
	if kind := v.Node.Op.Kind(); v.DType == tensor.F32 && (kind == "cast" || kind == "reorder") {
		return !slices.ContainsFunc(v.Node.In, func(v *ir.Value) bool { return !isGivenFinite(v) })
	}
	return isGivenFinite(v)
}
