package ir

import (
	"github.com/pbnjay/memory"

	"github.com/godnn/godnn/internal/errs"
	"github.com/godnn/godnn/tensor"
)

var hostMemory = memory.TotalMemory()

// CheckHostSize refuses a tensor so large that Go might end the process rather than allocate it.
func CheckHostSize(d tensor.Desc) error {
	if hostMemory > 0 && uint64(d.Size()) > hostMemory/2 {
		return errs.New(errs.ErrOutOfMemory, "%v needs %d bytes, and the host has %d", d, d.Size(), hostMemory)
	}
	return nil
}

// NewTensor is tensor.New for dims that come from a model.
func NewTensor(t tensor.DType, dims []int) (*tensor.Tensor, error) {
	if err := CheckHostSize(tensor.Dense(t, dims...)); err != nil {
		return nil, err
	}
	return tensor.New(t, dims...)
}
