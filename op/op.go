// Package op is the vocabulary of godnn: one plain struct per operation, shared by primitives and graphs.
//
// A zero field means the usual default. Dims are in logical order whatever the layout: batch, channels, and then
// space. An output may be left zero to be inferred, and any operand may be a [tensor.Any] to let the primitive
// choose its layout.
package op

import (
	"fmt"

	"github.com/godnn/godnn/internal/errs"
	"github.com/godnn/godnn/tensor"
)

// Op is an operation. Only the structs of this package implement it.
type Op interface {
	// Kind names the operation, such as "convolution".
	Kind() string
	// visit calls v on each operand of a copy of the operation, and returns that copy.
	visit(v visitor) Op
	// resolve checks a copy of the operation, fills in its defaults and infers its outputs.
	resolve() (Op, error)
}

// Operand is a tensor that an operation reads or writes.
type Operand struct {
	Arg    Arg
	Desc   tensor.Desc
	Output bool
}

// visitor may replace the descriptor of each operand, absent ones included.
type visitor func(Operand) tensor.Desc

func (v visitor) in(arg Arg, d *tensor.Desc)  { *d = v(Operand{arg, *d, false}) }
func (v visitor) out(arg Arg, d *tensor.Desc) { *d = v(Operand{arg, *d, true}) }

// Operands lists the operands that o has.
func Operands(o Op) []Operand {
	var operands []Operand
	o.visit(func(operand Operand) tensor.Desc {
		if !operand.Desc.IsZero() {
			operands = append(operands, operand)
		}
		return operand.Desc
	})
	return operands
}

// Rebind returns a copy of o in which each operand, even an absent one, has the descriptor that desc returns.
func Rebind(o Op, desc func(Operand) tensor.Desc) Op { return o.visit(desc) }

// Resolve checks o, and returns it with its defaults filled in and its outputs inferred. Where an input has dynamic
// dims, an output dim that is a copy of one keeps its value, and one computed from it is [tensor.Dynamic].
func Resolve(o Op) (Op, error) {
	if o == nil {
		return nil, errs.Invalid("no operation was given")
	}
	for _, operand := range Operands(o) {
		if err := operand.Desc.Err(); err != nil {
			return nil, fmt.Errorf("%s: %v: %w", o.Kind(), operand.Arg, err)
		}
	}
	resolved, err := o.resolve()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", o.Kind(), err)
	}
	return resolved, nil
}
