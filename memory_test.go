package godnn_test

import (
	"testing"

	"github.com/godnn/godnn/tensor"
)

func TestAPartLiesWithinItsMemory(t *testing.T) {
	whole := host(make([]int64, 32), 32)
	for _, c := range []struct {
		offset int
		desc   tensor.Desc
		want   string
	}{
		{-4, f32(1), "at offset -4"},
		{4, f32(64), "needs 256 bytes"},
		{0, f32(65).Sub([]int{64}, []int{1}), "needs 260 bytes"},
		{0, tensor.Dense(tensor.S8, 2, 64).WithSums(0), "needs 384 bytes"},
		{0, tensor.Strided(tensor.S32, []int{2}, []int{1<<56 - 1}).WithSums(0), "overflow"},
		{2, f32(1), "multiple of 4"},
		{2, tensor.Dense(tensor.S8, 1).WithSums(0), "multiple of 4"},
		{4, tensor.Dense(tensor.S64, 1).WithSums(0), "multiple of 8"},
	} {
		part, err := whole.Slice(c.offset, c.desc)
		if wantInvalid(t, err, c.want); part != nil {
			t.Errorf("%v at %d came with its error", c.desc, c.offset)
		}
	}
}

func TestFillLeavesGapsAlone(t *testing.T) {
	_, stream := openCPU(t)
	whole := host(make([]int8, 128), 128)
	for _, gapped := range []tensor.Desc{
		tensor.Strided(tensor.S8, []int{2}, []int{2}),
		tensor.Strided(tensor.S8, []int{2}, []int{2}).WithSums(0),
	} {
		wantInvalid(t, stream.Fill(must(whole.View(gapped)), 1), "has gaps")
	}
}
