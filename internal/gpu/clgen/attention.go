package clgen

import (
	"fmt"

	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/internal/kernel/expr"
)

// Guards defines two macros for the guard of an attention. GUARDED(x) is what multiplies values or their sums in place
// of a weight x. INVERSE(total) is what a row's sums are multiplied by at the end, given the total of its weights.
func (b *Builder) Guards() string {
	return map[kernel.Guard]string{
		kernel.GuardEmpty: "#define GUARDED(x) (x)\n#define INVERSE(total) ((total) == 0 ? 0 : 1 / (total))\n",
		kernel.GuardNone:  "#define GUARDED(x) (x)\n#define INVERSE(total) ((total) == 0 ? NAN : 1 / (total))\n",
		kernel.GuardAll:   "#define GUARDED(x) fmax(x, 0.0f)\n#define INVERSE(total) ((total) > 0 ? 1 / (total) : 0)\n",
	}[b.Kernel.(*kernel.Attention).Guard]
}

// PerHead loads what an attention has one of for each head. Each may be nil.
type PerHead struct{ Length, Start, Sink *Body }

// PerHead returns the loads of the kernel, which is an attention.
func (b *Builder) PerHead() (loads PerHead) {
	a := b.Kernel.(*kernel.Attention)
	if a.Lengths != 0 {
		loads.Length = b.Body(Scalar, nil, Position(a, a.Lengths))
	}
	if a.Starts != 0 {
		loads.Start = b.Body(Scalar, nil, Position(a, a.Starts))
	}
	if a.Sinks != 0 {
		loads.Sink = b.Body(Scalar, nil, expr.Input(a.Sinks, expr.Float))
	}
	return loads
}

// Position returns the element of a view of lengths or starts, which is not yet clamped.
func Position(a *kernel.Attention, view int) expr.Value {
	return expr.Input(view, expr.TypeOf(a.Views[view].Type)).Convert(expr.Long)
}

// Evaluate returns statements that load a scalar body's inputs, and leave its result in y0.
func (b *Body) Evaluate() string {
	return fmt.Sprintf("uint raw[%d];\n%s\n%s", b.Words, b.Fetch("raw"), b.Compute("raw"))
}
