package translate

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/godnn/godnn"
	"github.com/godnn/godnn/graph"
	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/tensor"
)

// Datum is a tensor on the host, or else in an engine's memory.
type Datum struct {
	Tensor *tensor.Tensor
	Memory *godnn.Memory
}

func (d Datum) desc() tensor.Desc {
	if d.Tensor != nil {
		return d.Tensor.Desc()
	}
	return d.Memory.Desc()
}

func (d Datum) memory() *godnn.Memory {
	if d.Tensor != nil {
		return godnn.Wrap(d.Tensor)
	}
	return d.Memory
}

// Call is one run of a program.
type Call struct {
	Inputs []Datum
	// Place says where to write an output. By default that is a new host tensor.
	Place func(output int, desc tensor.Desc) (Datum, error)
	// Steps, if set, collects a profile.
	Steps *[]graph.Step
	// Admit, if set, sees each plan before it runs, and may end the call with an error.
	Admit func(*graph.Plan) error
}

// Run runs the program, and returns its outputs.
func (p *Program) Run(ctx context.Context, call Call) ([]Datum, error) {
	if len(call.Inputs) != len(p.Inputs) {
		return nil, errs.Invalid("the model takes %d inputs, not %d", len(p.Inputs), len(call.Inputs))
	}
	f := frame{program: p, slots: slices.Clip(call.Inputs), sizes: map[string]int{}, call: call}
	outputs, err := f.run(ctx, p.root.first)
	if f.conflict != "" && errors.Is(err, errs.ErrInvalid) {
		return nil, fmt.Errorf("%w (%s)", err, f.conflict)
	}
	return outputs, err
}
