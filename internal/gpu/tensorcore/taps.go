package tensorcore

import (
	"math/bits"
	"slices"

	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/gpu/clgen"
	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/internal/kernel/expr"
	"github.com/godnn/godnn/tensor"
)

// tail says that the chunks at the end of an axis of K have only some bytes within the window. The kernel copies zeros
// for the rest, since a weight of zero would not hide a pixel that is not finite.
type tail struct{ Axis, Bytes int }

// fewestRowsToMergeTaps repay the launch that rewrites the weights.
const fewestRowsToMergeTaps = 1 << 15

// mergeTaps rewrites a convolution of few channels so that neighbouring taps share a chunk, which would otherwise be
// mostly padding. For three channels and seven taps:
//
//	| r g b 0 r g b 0 | r g b 0 r g b 0 | r g b 0 r g b 0 | r g b 0 - - - - |
//	  tap 0   tap 1     tap 2   tap 3     tap 4   tap 5     tap 6
//
// The copy of the source has a chunk for each place where one starts, and includes the padding along that axis.
func (p *problem) mergeTaps() {
	a, isPlainA := p.Plain(p.A)
	b, isPlainB := p.Plain(p.B)
	b, isStrided := clgen.Unblocked(b, p.Sizes())
	free := slices.DeleteFunc(slices.Clone(p.K), p.IsBounded)
	if !isPlainA || !isPlainB || !isStrided || len(a.Blocks) > 0 || p.Ragged != nil || len(free) != 1 || len(p.Bounds) == 0 ||
		p.Volume(p.M) < fewestRowsToMergeTaps {
		return
	}
	d := slices.MinFunc(p.Bounds, func(x, y kernel.Bound) int { return a.Strides[x.Folded] - a.Strides[y.Folded] })
	channel := free[0]
	channels, taps := p.Axes[channel].Size, p.Axes[d.Folded].Size
	shift := bits.Len(uint(channels - 1))
	together := p.chunk() >> shift
	if together < 2 || taps < 2 || min(d.KeptStep, d.FoldedStep, a.Strides[d.Kept], a.Strides[channel]) <= 0 ||
		min(b.Strides[d.Folded], b.Strides[channel]) <= 0 {
		return
	}
	p.Axes[channel].Size, p.Axes[d.Folded].Size = p.chunk(), ints.CeilDiv(taps, together)

	number := func(n int) expr.Value { return expr.IntConst(expr.Int, int64(n)) }
	lane := p.Count(tensor.S32, 0, map[int]int{channel: 1})
	tap, own := lane.ShiftRight(number(shift)), lane.And(number(1<<shift-1))
	// pick loads the lane's channel at an index along the window's axis, or gives zero.
	pick := func(v kernel.View, index expr.Value, size, stride int) expr.Value {
		inside := number(0).LessEqual(index).And(index.Less(number(size))).And(own.Less(number(channels)))
		steps := index.Mul(number(stride)).Add(own.Mul(number(v.Strides[channel])))
		v.Step, v.Limit, v.Strides = 1, (size-1)*stride+(channels-1)*v.Strides[channel]+1, slices.Clone(v.Strides)
		v.Strides[d.Kept], v.Strides[d.Folded], v.Strides[channel] = 0, 0, 0
		return p.Gather(v, inside.Select(steps, number(-1)))
	}
	weight := pick(b, p.Count(tensor.S32, 0, map[int]int{d.Folded: together}).Add(tap), taps, b.Strides[d.Folded])
	chunkStep, stride := together*d.FoldedStep, a.Strides[d.Kept]/d.KeptStep
	start := p.Count(tensor.S32, d.Offset, map[int]int{d.Kept: d.KeptStep, d.Folded: chunkStep})
	a.Offset -= d.Offset * stride
	pixel := pick(a, start.Add(tap.Mul(number(d.FoldedStep))), d.Size, stride)

	spacing := ints.GCD(d.KeptStep, chunkStep)
	starts := kernel.Bound{Kept: d.Kept, KeptStep: d.KeptStep / spacing, Folded: d.Folded, FoldedStep: chunkStep / spacing}
	starts.Size = starts.KeptStep*(p.Axes[d.Kept].Size-1) + starts.FoldedStep*(p.Axes[d.Folded].Size-1) + 1
	p.Bounds = slices.DeleteFunc(p.Bounds, func(other kernel.Bound) bool { return other == d })
	p.B = p.rewrite(weight, p.b, channel, nil)
	p.A = p.rewrite(pixel, p.a, channel, append(slices.Clip(p.Bounds), starts))
	p.tail = &tail{d.Folded, ((taps-1)%together + 1) << shift * p.ElementBytes()}
}
