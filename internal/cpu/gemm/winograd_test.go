package gemm

import (
	"math"
	"strings"
	"testing"

	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/cpu/sched"
	"github.com/godnn/godnn/internal/kernel/expr"
	"github.com/godnn/godnn/internal/testing/cputest"
	"github.com/godnn/godnn/tensor"
)

func TestWinograd(t *testing.T) {
	ran, all := 0, 0
	forEachProblemOn(t, floatISAs, 30, func(t *testing.T, b builder, machine sched.Target) {
		windows := make([]cputest.Window, 2)
		padded := b.IntN(4) > 0
		for i := range windows {
			out, pad := 3+b.UpTo(14), pick(b, 0, 1, 1, 3)
			windows[i] = cputest.Window{Out: out, Taps: 3, Stride: 1, Dilation: 1, Pad: pad, In: max(out+2-pad-b.IntN(3), 1)}
			if !padded {
				windows[i].Pad, windows[i].In = 0, out+2
			} else if b.IntN(4) == 0 { // as in the gradient of the source
				windows[i].Dilation, windows[i].Pad = -1, pad-2
			}
		}
		c := b.Convolution(windows, b.UpTo(2), 1, 15+b.UpTo(pick(b, 20, 70)), 8+b.UpTo(70), false)
		b.Winograd, b.Tolerance, machine.L2 = true, 2e-3, max(machine.L2, 128<<10)
		dtype := pick(b, tensor.F32, tensor.F32, tensor.F16)
		sum := b.Fold(expr.OpAdd, b.Load(c.Source(dtype, false)).Mul(b.Load(c.Weights(dtype, dtype))))
		switch {
		case !padded: // the interpreter skips padding, so that it meets no weight
			sprinkle(b, 1)
		case b.IntN(2) == 0:
			sprinkle(b, 0)
		}
		dst := b.Dense(tensor.F32, pick(b, 0, 1), c.Result()...)
		for range pick(b, 0, 1, 12) {
			sum = sum.Add(b.Load(b.Dense(tensor.F32, 0, c.Output)))
		}
		b.Store(dst, pick(b, sum, sum.Add(b.Load(dst)).Max(expr.Const(expr.Float, 0))))
		ran, all = ran+ints.Bit(strings.HasSuffix(b.Check(t, machine, Contraction), ":winograd")), all+1
	})
	if 2*ran < all {
		t.Errorf("Winograd's algorithm ran for only %d of %d problems", ran, all)
	}
}

// sprinkle puts a few infinities and NaNs in a buffer.
func sprinkle(b builder, buffer int) {
	elements := b.Buffers[buffer].Elements
	b.Buffers[buffer].Value = func(int) float64 {
		if b.IntN(elements) < 3 {
			return pick(b, math.Inf(1), math.Inf(-1), math.NaN())
		}
		return pick(b, -2.0, -1, 1, 3)
	}
}
