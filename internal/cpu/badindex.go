package cpu

import (
	"encoding/binary"
	"slices"

	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/engine/backend"
	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/tensor"
)

// badIndexError looks for the index that failed a launch, so that kernels need keep no more than a flag.
func badIndexError(l *kernel.Loop, buffers []backend.Region) error {
	view := l.Views[l.CheckedIndex().Index()]
	memory, point := bytesOf(buffers[view.Buffer]), make([]int, len(l.Axes))
	axes := slices.DeleteFunc(l.Kept(), func(axis int) bool { return !view.Moves(axis) })
	for i := range l.Volume(axes) {
		l.Locate(point, axes, i)
		element := memory[view.Type.Bytes(view.Position(point)):]
		index := int64(int32(binary.LittleEndian.Uint32(element)))
		if view.Type == tensor.S64 {
			index = int64(binary.LittleEndian.Uint64(element))
		}
		if index < -int64(l.IndexLimit) || index >= int64(l.IndexLimit) {
			return errs.BadIndex(index, l.IndexLimit)
		}
	}
	return errs.Invalid("an index was out of range, and has changed during the run")
}
