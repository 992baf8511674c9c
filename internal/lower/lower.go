package lower

import (
	"fmt"

	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/internal/kernel/expr"
	"github.com/godnn/godnn/internal/kernel/funcs"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

// Target is what lowering asks of an engine.
type Target interface {
	Packing(w kernel.Weights) kernel.Packing
}

// Budget is a [Target] that limits the memory of kernels. It is asked where their number grows with a dim.
type Budget interface {
	Reserve(bytes int) error
}

// Epilogue is any elementwise program, run on an operation's result as it is stored. Input 0 is the result, after
// the operation's own Post, and input i+1 is Operands[i], which broadcasts to it. The zero Epilogue does nothing.
type Epilogue struct {
	Program  expr.Value
	Operands []tensor.Desc
}

// Lowered is the kernels, in order, that carry out an operation.
//
// Their buffers are numbered: first Operands, then the operands of the epilogue, then Temps.
type Lowered struct {
	// Op is the resolved operation, with every layout chosen.
	Op op.Op
	// Operands is op.Operands(Op).
	Operands []op.Operand
	// Temps has the size in bytes of each buffer that only the kernels use.
	Temps []int
	// Kernels are simplified.
	Kernels []kernel.Kernel
}

// Lower resolves an operation without dynamic dims, and plans it.
func Lower(target Target, o op.Op, epilogue Epilogue) (Lowered, error) {
	o, err := op.Resolve(o)
	if err != nil {
		return Lowered{}, err
	}
	b := newBuilder(target, op.Operands(o), epilogue)
	forward := o
	if backward, ok := o.(op.Backward); ok {
		forward = backward.Forward
		operands := op.Operands(forward)
		b.describe(operands)
		b.owners = make(map[op.Arg]op.Arg, len(operands))
		for _, operand := range operands {
			b.owners[operand.Arg.Grad()] = operand.Arg
		}
	}
	if b.err == nil {
		b.chooseLayouts(forward)
	}
	if b.err == nil {
		b.operation(o)
	}
	plan, err := b.plan()
	if err != nil {
		return Lowered{}, fmt.Errorf("%s: %w", o.Kind(), err)
	}
	plan.Op = op.Rebind(o, func(operand op.Operand) tensor.Desc { return b.descs[operand.Arg] })
	return plan, nil
}

func (b *builder) operation(o op.Op) {
	switch o := o.(type) {
	case op.Conv:
		b.conv(o)
	case op.Deconv:
		b.deconv(o)
	case op.MatMul:
		b.matMul(o)
	case op.InnerProduct:
		b.innerProduct(o)
	case op.Pool:
		b.pool(o)
	case op.Resampling:
		b.resampling(o)
	case op.LRN:
		b.lrn(o)
	case op.Softmax:
		b.softmax(o)
	case op.Reduction:
		b.reduction(o)
	case op.BatchNorm, op.LayerNorm, op.GroupNorm:
		b.normalize(normOf(o))
	case op.Concat:
		b.concat(o)
	case op.Shuffle:
		b.shuffle(o)
	case op.Gather:
		b.gather(o)
	case op.Attention:
		b.attention(o)
	case op.Eltwise, op.Binary, op.PReLU, op.Sum, op.Reorder:
		b.elementwise(formulaOf(o))
	case op.RNN:
		b.rnn(o)
	case op.Backward:
		b.backward(o)
	default:
		b.fail(errs.Unsupported("%T cannot be lowered", o))
	}
}

// Program is a bare elementwise program over inputs that broadcast to Dst, in any layouts.
type Program struct {
	// In Value, input i is the element of Inputs[i], and input len(Inputs)+axis is the Int coordinate along an axis.
	Value  expr.Value
	Inputs []tensor.Desc
	// Dst has its type and dims. If it is an Any, it follows the first input that has its dims.
	Dst tensor.Desc
}

// Map plans a bare program. The plan has no Op, and its Operands are the inputs and then Dst.
func Map(p Program) (Lowered, error) {
	var operands []op.Operand
	var sources []op.Arg
	for i, d := range p.Inputs {
		operands, sources = append(operands, op.Operand{Arg: op.Src.At(i), Desc: d}), append(sources, op.Src.At(i))
	}
	b := newBuilder(nil, append(operands, op.Operand{Arg: op.Dst, Desc: p.Dst, Output: true}), Epilogue{})
	if b.err != nil {
		return Lowered{}, b.err
	}
	b.followSources(sources...)
	n := b.nest()
	at := n.over(p.Dst.Dims())
	n.store(b.blockedOutput(op.Dst), bind(p.Value, func(i int) expr.Value {
		if i >= len(sources) {
			return n.counter(at[i-len(sources)])
		}
		return n.load(b.input(sources[i]), at...)
	}), at...)
	n.emit()
	return b.plan()
}

// Call returns the entry of the function table that f names.
func Call(f op.Func) funcs.Call {
	return funcs.Call{Name: f.Name, Alpha: f.Alpha, Beta: f.Beta, Type: f.Type}
}
