package translate

import (
	"github.com/godnn/godnn/graph"
	"github.com/godnn/godnn/graph/dim"
	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

var reduceRules = map[string]rule{
	"ReduceSum":       reduction{algorithm: op.ReduceSum, symbolic: "add"}.rule,
	"ReduceProd":      reduction{algorithm: op.ReduceProduct, symbolic: "mul"}.rule,
	"ReduceMax":       reduction{algorithm: op.ReduceMax, symbolic: "max"}.rule,
	"ReduceMin":       reduction{algorithm: op.ReduceMin, symbolic: "min"}.rule,
	"ReduceL1":        reduction{before: "abs"}.rule,
	"ReduceSumSquare": reduction{before: "square"}.rule,
	"ReduceMean":      reduction{algorithm: op.ReduceMean, inexact: true}.rule,
	"ReduceL2":        reduction{before: "square", after: "sqrt", inexact: true}.rule,
	"ReduceLogSum":    reduction{after: "log", inexact: true}.rule,
	"ReduceLogSumExp": reduction{algorithm: op.ReduceLogSumExp, inexact: true}.rule,

	"ArgMax": argReduction(op.ReduceArgMax, op.ReduceArgMaxLast),
	"ArgMin": argReduction(op.ReduceArgMin, op.ReduceArgMinLast),

	"Softmax": alongAxis(softmax), "LogSoftmax": alongAxis(logSoftmax), "Hardmax": alongAxis(hardmax),

	"NegativeLogLikelihoodLoss": func(n *node) value { return n.likelihoodLoss(n.atLeast(0, 2)) },
	"SoftmaxCrossEntropyLoss":   crossEntropyLoss,
}

type reduction struct {
	algorithm     op.ReduceAlgorithm
	before, after string // elementwise functions
	symbolic      string // the function that it folds with, if it is useful on shapes
	inexact       bool   // integers are reduced as floats, and then truncated
}

func (r reduction) rule(n *node) value {
	x, opset := n.input(0), 18
	if n.Op == "ReduceSum" {
		opset = 13
	}
	axes := n.axesList(1, opset, x.Rank())
	if len(axes) == 0 && !n.flag("noop_with_empty_axes") {
		axes = ints.Range(0, x.Rank())
	}
	return n.keepDims(r.apply(n.translator, x, axes), axes...)
}

// keepDims drops the axes that were reduced, unless the node keeps them.
func (n *node) keepDims(result value, axes ...int) value {
	if n.intAttr("keepdims", 1) == 0 {
		return n.squeeze(result, axes...)
	}
	return result
}

func (r reduction) apply(t *translator, x value, axes []int) value {
	dtype := x.DType()
	if elements := t.elements[x]; r.symbolic != "" && elements != nil && x.Rank() == 1 && len(axes) == 1 {
		result := elements[0]
		for _, e := range elements[1:] {
			result = symbolicFuncs[r.symbolic](t, result, e, zero)
		}
		if !isLong(result) {
			return t.symbolic(dtype, []dim.Dim{result}, one)
		}
		r.symbolic = ""
		return t.withElements(r.apply(t, x, axes), []dim.Dim{result})
	}
	switch {
	case dtype == tensor.Bool:
		x = t.cast(x, tensor.U8)
	case r.inexact && dtype.IsInt():
		x = t.widen(x)
	case r.after != "" && dtype.Bits() < 32:
		x = t.cast(x, tensor.F32)
	}
	if r.before != "" {
		x = t.apply(r.before, x)
	}
	if x = t.reduce(r.algorithm, x, axes...); r.after != "" {
		x = t.apply(r.after, x)
	}
	return t.cast(x, dtype)
}

func argReduction(first, last op.ReduceAlgorithm) rule {
	return func(n *node) value {
		x, algorithm := n.input(0), first
		if n.flag("select_last_index") {
			algorithm = last
		}
		axis := n.axis(0, x.Rank())
		return n.keepDims(n.argReduce(algorithm, x, axis), axis)
	}
}

func (t *translator) argReduce(algorithm op.ReduceAlgorithm, v value, axis int) value {
	reduction := op.Reduction{Algorithm: algorithm, Axes: []int{axis}}
	return t.op(reduction, graph.Args{op.Src: v}, graph.WithResult(op.Dst, tensor.S64))
}

// alongAxis is a function of each line along an axis. Before opset 13, a line took in all the later axes too.
func alongAxis(f func(t *translator, v value, axis int) value) rule {
	return func(n *node) value {
		x := n.input(0)
		if n.Opset >= 13 {
			return f(n.translator, x, n.axis(-1, x.Rank()))
		}
		axis := n.axis(1, x.Rank())
		if dim.Product(x.Dims()[axis+1:]...) == one {
			return f(n.translator, x, axis)
		}
		return n.reshape(f(n.translator, n.matrix(x, axis), 1), x.Dims()...)
	}
}

func softmax(t *translator, v value, axis int) value {
	return t.op(op.Softmax{Axis: axis}, graph.Args{op.Src: v})
}

func logSoftmax(t *translator, v value, axis int) value {
	return t.op(op.Softmax{Axis: axis, Log: true}, graph.Args{op.Src: v})
}

func hardmax(t *translator, v value, axis int) value {
	return t.cast(t.apply("eq", t.argReduce(op.ReduceArgMax, v, axis), t.iota(size(v, axis), axis, v.Rank())), v.DType())
}

func crossEntropyLoss(n *node) value {
	logs := logSoftmax(n.translator, n.atLeast(0, 2), 1)
	return n.setOutputs(n.likelihoodLoss(logs), logs)
}

func (n *node) likelihoodLoss(logs value) value {
	target := n.cast(n.ranked(1, logs.Rank()-1), tensor.S64)
	counted := n.expand(n.valid(n.graph.Scalar(tensor.Bool, 1)), target.Dims()...)
	if n.Attr("ignore_index") != nil {
		counted = n.apply("ne", target, n.size(dim.Of(n.intAttr("ignore_index", 0))))
		target = n.where(counted, target, n.size(zero))
	}
	weight := n.cast(counted, logs.DType())
	if n.has(2) {
		weight = n.apply("mul", weight, n.gather(n.ranked(2, 1), target, 0))
	}
	picked := n.squeeze(n.gatherElements(logs, n.unsqueeze(target, 1), 1), 1)
	loss := n.where(counted, n.apply("neg", n.apply("mul", picked, weight)), n.like(logs, 0))
	switch n.stringAttr("reduction", "mean") {
	case "mean":
		return n.apply("div", n.reduceAll(op.ReduceSum, loss), n.reduceAll(op.ReduceSum, weight))
	case "sum":
		return n.reduceAll(op.ReduceSum, loss)
	default:
		return loss
	}
}
