package ir

import (
	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/base/hostmem"
	"github.com/godnn/godnn/tensor"
)

// CheckWork returns an error unless plain Go can walk some tensors, with some bytes of its own for each element.
// It skips those that are nil.
func CheckWork(bytesPerElement int, tensors ...*tensor.Tensor) error {
	// An empty tensor takes no memory whatever its other dims are, but loops and tables still go by those.
	const maxEmpty = 1 << 24
	elements := 0
	for _, t := range tensors {
		if t == nil {
			continue
		}
		count := 1
		for _, n := range t.Dims() {
			count *= max(n, 1)
		}
		if t.Len() == 0 && count > maxEmpty {
			return errs.Invalid("%v is empty, but its other dims hold more than %d elements", t, maxEmpty)
		}
		elements += count
	}
	return hostmem.Check(elements * bytesPerElement)
}
