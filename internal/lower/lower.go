// Package lower turns an operation into kernels. It is the one place that knows both, and serves every engine.
package lower

import (
	"github.com/godnn/godnn/internal/errs"
	"github.com/godnn/godnn/internal/expr"
	"github.com/godnn/godnn/internal/funcs"
	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

// Target is what lowering asks of an engine.
type Target interface {
	Packing(w kernel.Weights) kernel.Packing
}

// Epilogue is any elementwise program, run on an operation's result as it is stored. Input 0 is the result, after
// the operation's own Post, and input i+1 is Operands[i], which broadcasts to it. The zero Epilogue does nothing.
type Epilogue struct {
	Program  expr.Value
	Operands []tensor.Desc
}

// Plan is the kernels, in order, that carry out an operation.
//
// Their buffers are numbered: first Operands, then the operands of the epilogue, then Temps.
type Plan struct {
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
func Lower(target Target, o op.Op, epilogue Epilogue) (Plan, error) {
	return Plan{}, errs.Unsupported("%s cannot be lowered", o.Kind())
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
func Map(p Program) (Plan, error) {
	return Plan{}, errs.Unsupported("%v cannot be lowered", p.Value)
}

// Call returns the entry of the function table that f names.
func Call(f op.Func) funcs.Call {
	return funcs.Call{Name: f.Name, Alpha: f.Alpha, Beta: f.Beta, Type: f.Type}
}
