package op

import (
	"cmp"
	"slices"

	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/tensor"
)

// AutoPad chooses padding from the size of the source.
type AutoPad uint8

// With SameUpper and SameLower, only the stride changes the size of the output. An odd cell of padding goes to the
// end or to the start.
const (
	ExplicitPad AutoPad = iota
	SameUpper
	SameLower
)

// maxWindowValue bounds strides, dilations and padding, so that no sum of their products overflows.
const maxWindowValue = 1 << 30

// window points at the fields that convolutions and pooling share.
type window struct {
	kernel                        []int
	stride, dilation, pad, padEnd *[]int
	auto                          AutoPad
	ceil, transposed              bool
}

// spatial checks a field that has a value per spatial dimension, or gives it its default.
func spatial(field string, values *[]int, least int, defaults []int) error {
	if len(*values) == 0 {
		*values = defaults
	}
	*values = slices.Clone(*values)
	if len(*values) != len(defaults) || slices.Min(*values) < least || slices.Max(*values) > maxWindowValue {
		return errs.Invalid("%s is %v, but needs %d values from %d to %d", field, *values, len(defaults), least,
			maxWindowValue)
	}
	return nil
}

// resolve fills in the fields, and returns the output's spatial dims.
func (w window) resolve(src []int) ([]int, error) {
	ones := slices.Repeat([]int{1}, len(src))
	if err := cmp.Or(
		oneOf("AutoPad", w.auto, SameLower),
		spatial("the kernel", &w.kernel, 1, make([]int, len(src))),
		spatial("Stride", w.stride, 1, ones),
		spatial("Dilation", w.dilation, 1, ones),
		spatial("Pad", w.pad, -maxWindowValue, make([]int, len(src))),
	); err != nil {
		return nil, err
	}
	if err := spatial("PadEnd", w.padEnd, -maxWindowValue, *w.pad); err != nil {
		return nil, err
	}
	dst := make([]int, len(src))
	for i, n := range src {
		if n < 0 {
			dst[i] = tensor.Dynamic
		} else if dst[i] = w.outputSize(i, n); dst[i] < 0 {
			return nil, errs.Invalid("a kernel of %v with dilation %v does not fit a source of %v padded by %v and %v",
				w.kernel, *w.dilation, src, *w.pad, *w.padEnd)
		}
	}
	if w.auto != ExplicitPad && max(slices.Max(*w.pad), slices.Max(*w.padEnd)) > maxWindowValue {
		return nil, errs.Invalid("AutoPad gives %v and %v, above the limit of %d", *w.pad, *w.padEnd, maxWindowValue)
	}
	return dst, nil
}

// outputSize is negative where the window does not fit.
func (w window) outputSize(i, n int) int {
	stride, extent := (*w.stride)[i], (w.kernel[i]-1)*(*w.dilation)[i]+1
	pad, padEnd := &(*w.pad)[i], &(*w.padEnd)[i]
	if w.auto != ExplicitPad {
		total := extent - stride
		if !w.transposed {
			total = max(ints.RoundUp(n, stride)-n+total, 0)
		}
		if *pad, *padEnd = total>>1, total-total>>1; w.auto == SameLower {
			*pad, *padEnd = *padEnd, *pad
		}
	}
	if w.transposed {
		if n > 1<<60/stride {
			return -1
		}
		return (n-1)*stride + extent - *pad - *padEnd
	}
	room := n + *pad + *padEnd - extent
	switch {
	case w.ceil && room > -stride && room%stride != 0 && (room+stride-1)/stride*stride < n+*pad:
		return (room+stride-1)/stride + 1
	case w.ceil && room > 0 && room/stride*stride >= n+*pad:
		return room / stride
	case room >= 0:
		return room/stride + 1
	case n == 0:
		return 0
	}
	return -1
}
