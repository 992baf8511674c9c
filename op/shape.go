package op

import (
	"slices"

	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/tensor"
)

// A negative dim is dynamic. It agrees with any other, and is checked when it is known.

func agree(a, b int) bool { return a == b || a < 0 || b < 0 }

// divides reports whether n splits into count equal groups.
func divides(count, n int) bool { return agree(count, n) || count > 0 && n%count == 0 }

// known returns the better known of two dims that agree.
func known(a, b int) int {
	if a == tensor.Dynamic || a < 0 && b >= 0 {
		return b
	}
	return a
}

// times multiplies dims.
func times(a, b int) int {
	if a < 0 || b < 0 {
		return tensor.Dynamic
	}
	return a * b
}

func isIndex(t tensor.DType) bool { return t == tensor.S32 || t == tensor.S64 }

func required(arg Arg, d tensor.Desc) error {
	if d.IsZero() {
		return errs.Invalid("%v is missing", arg)
	}
	return nil
}

// ranked checks that an operand is present, with a rank in [least, most].
func ranked(arg Arg, d tensor.Desc, least, most int) error {
	switch {
	case d.IsZero() || d.Rank() >= least && d.Rank() <= most:
		return required(arg, d)
	case least == most:
		return errs.Invalid("%v is %v, but needs %d dimensions", arg, d, least)
	}
	return errs.Invalid("%v is %v, but needs %d to %d dimensions", arg, d, least, most)
}

// shaped checks the dims of an operand, unless it is absent.
func shaped(arg Arg, d tensor.Desc, dims ...int) error {
	if d.IsZero() || slices.EqualFunc(d.Dims(), dims, agree) {
		return nil
	}
	return errs.Invalid("%v is %v, but needs the dims %v", arg, d, dims)
}

// hasDims reports whether an output's dims were given.
func hasDims(d tensor.Desc) bool { return !d.IsZero() && (!d.IsAny() || d.Rank() > 0) }

// infer completes an output, or checks it if it is complete.
func infer(arg Arg, d *tensor.Desc, t tensor.DType, dims []int) error {
	if hasDims(*d) {
		return shaped(arg, *d, dims...)
	}
	if !d.IsZero() {
		t = d.DType()
	}
	*d = tensor.Any(t, dims...)
	return Operand{Arg: arg, Desc: *d}.check()
}

// inferOptional is infer for an output that is computed only if it is present.
func inferOptional(arg Arg, d *tensor.Desc, dims ...int) error {
	if d.IsZero() {
		return nil
	}
	return infer(arg, d, 0, dims)
}

// broadcast returns the dims that two lists meet in when their ends are aligned and their ones are stretched.
func broadcast(a, b []int) ([]int, bool) {
	if len(a) < len(b) {
		a, b = b, a
	}
	dims := slices.Clone(a)
	for i, n := range b {
		switch m := &dims[len(a)-len(b)+i]; {
		case n == 1 || n == *m:
		case *m == 1 || *m < 0 && n >= 0:
			*m = n
		case !agree(*m, n):
			return nil, false
		case *m < 0:
			*m = tensor.Dynamic
		}
	}
	return dims, true
}

// broadcastsTo checks that an operand stretches to some dims, unless it is absent.
func broadcastsTo(arg Arg, d tensor.Desc, dims []int) error {
	fits := func(n, to int) bool { return n == 1 || agree(n, to) }
	if d.Rank() <= len(dims) && slices.EqualFunc(d.Dims(), dims[len(dims)-d.Rank():], fits) {
		return nil
	}
	return errs.Invalid("%v is %v, which does not broadcast to the dims %v", arg, d, dims)
}

// resolveAxis counts a negative axis from the end of src.
func resolveAxis(axis *int, src tensor.Desc) error {
	if *axis < -src.Rank() || *axis >= src.Rank() {
		return errs.Invalid("src is %v, which has no axis %d", src, *axis)
	}
	*axis = (*axis + src.Rank()) % src.Rank()
	return nil
}

// oneOf checks that an enumerated field holds one of its constants.
func oneOf[T ~uint8](field string, value, last T) error {
	if value > last {
		return errs.Invalid("%s has the unknown value %d", field, uint8(value))
	}
	return nil
}
