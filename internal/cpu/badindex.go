package cpu

import (
	"encoding/binary"
	"slices"

	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/engine/backend"
	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/internal/kernel/expr"
	"github.com/godnn/godnn/tensor"
)

// badIndexError looks for the index that failed a launch, so that kernels need keep no more than a flag.
func badIndexError(l *kernel.Loop, buffers []backend.Region) error {
	inputs, isBad, point := expr.Inputs(l.BadIndex), expr.NewInterpreter(l.BadIndex), make([]int, len(l.Axes))
	axes := slices.DeleteFunc(l.Kept(), func(axis int) bool {
		return !slices.ContainsFunc(inputs, func(view int) bool { return l.Views[view].Moves(axis) })
	})
	load := func(view kernel.View) int64 {
		element := bytesOf(buffers[view.Buffer])[view.Type.Bytes(view.Position(point)):]
		if view.Type == tensor.S64 {
			return int64(binary.LittleEndian.Uint64(element))
		}
		return int64(int32(binary.LittleEndian.Uint32(element)))
	}
	for i := range l.Volume(axes) {
		l.Locate(point, axes, i)
		for _, view := range inputs {
			n := load(l.Views[view])
			isBad.Set(view, float64(n), n)
		}
		if _, bad := isBad.Run(); bad != 0 {
			return l.IndexError(load(l.Views[inputs[0]]))
		}
	}
	return errs.Invalid("an index was out of range, and has changed during the run")
}
