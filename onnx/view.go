package onnx

import (
	"cmp"
	"slices"

	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/onnx/translate"
)

// Select returns a view of the model that has only the named outputs, and does not compute what only the others need.
// A [State] of the view still carries all that the model's does.
//
// A view shares the model's weights, needs no closing, and is closed with the model.
func (m *Model) Select(outputs ...string) (*Model, error) {
	view, err := m.view(outputs)
	if err != nil {
		return nil, err
	}
	for i, port := range m.program.Outputs {
		if !slices.Contains(outputs, port.Name) {
			view.extents[i] = translate.Skipped
		}
	}
	return view, nil
}

// LastPosition returns a view of the model, as [Model.Select] does, in which the named outputs have only the last
// position along axis 1. A decoder's logits are then batch × 1 × vocabulary, and the others are not computed.
func (m *Model) LastPosition(outputs ...string) (*Model, error) {
	view, err := m.view(outputs)
	if err != nil {
		return nil, err
	}
	for i, port := range m.program.Outputs {
		if !slices.Contains(outputs, port.Name) {
			continue
		}
		if port.Dims != nil && len(port.Dims) <= translate.PositionAxis {
			return nil, errs.Invalid("output %q has the dims %v, and so no positions along axis 1", port.Name, port.Dims)
		}
		view.extents[i] = translate.LastPosition
	}
	return view, nil
}

// view checks some names of outputs, and returns a view that is like m.
func (m *Model) view(outputs []string) (*Model, error) {
	if err := m.usable(); err != nil {
		return nil, err
	}
	if len(outputs) == 0 {
		return nil, errs.Invalid("no output was named")
	}
	for _, name := range outputs {
		if err := m.checkOutput(name); err != nil {
			return nil, err
		}
	}
	view := &Model{program: m.program, engine: m.engine, metadata: m.metadata, fpmath: m.fpmath, owner: cmp.Or(m.owner, m)}
	view.extents = make([]translate.Extent, len(m.program.Outputs))
	copy(view.extents, m.extents)
	return view, nil
}

func (m *Model) extent(output int) translate.Extent {
	if m.extents == nil {
		return translate.Whole
	}
	return m.extents[output]
}

func (m *Model) checkOutput(name string) error {
	switch i := indexOf(m.program.Outputs, name); {
	case i < 0:
		return errs.Invalid("the model has no output %q", name)
	case m.extent(i) == translate.Skipped:
		return errs.Invalid("the output %q was not selected", name)
	}
	return nil
}

func indexOf(ports []translate.Port, name string) int {
	return slices.IndexFunc(ports, func(port translate.Port) bool { return port.Name == name })
}
