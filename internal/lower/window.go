package lower

import (
	"iter"
	"slices"

	"github.com/godnn/godnn/internal/base/ints"
)

// window is one spatial dimension of a convolution or a pooling: position y of the narrow side meets position
// y*stride + k*dilation - pad of the wide side, for each tap k. The wide side is a convolution's Src, and a
// deconvolution's Dst. With 3 taps, a stride of 2 and a pad of 1:
//
//	wide    pad  0   1   2   3   4  pad
//	          \  |  / \  |  / \  |  /
//	narrow       0       1       2
type window struct{ wide, narrow, taps, stride, dilation, pad int }

func windows(wide, narrow, taps, stride, dilation, pad []int) []window {
	all := make([]window, len(taps))
	for i := range all {
		all[i] = window{wide[2+i], narrow[2+i], taps[i], stride[i], dilation[i], pad[i]}
	}
	return all
}

// windowPoint has, for each spatial dimension, the indices of two positions that meet and of the tap that joins them.
type windowPoint struct{ wide, narrow, tap []index }

// slide adds axes for the narrow side and for the taps, one or the other of which is folded.
func (n *nest) slide(windows []window, foldTaps bool) windowPoint {
	var c windowPoint
	for _, w := range windows {
		y, k := n.newAxis(w.narrow, !foldTaps), n.newAxis(w.taps, foldTaps)
		c.wide = append(c.wide, n.bounded(y.times(w.stride).plus(k.times(w.dilation)).shift(-w.pad), w.wide))
		c.narrow, c.tap = append(c.narrow, y), append(c.tap, k)
	}
	return c
}

// phase is the positions of the wide side that have one remainder by the stride. The same taps reach them all, so
// going from the narrow side to them is a window of stride 1. Neighbouring remainders that differ only by the next
// tap may share a phase.
type phase struct {
	remainder, remainders int
	count                 int // of positions
	firstTap, taps        int
	origin                int // the narrow position that the first tap joins to the first position
}

// tapStep returns the distance between the taps of a phase.
func (w window) tapStep() int { return w.stride / ints.GCD(w.stride, w.dilation) }

func (w window) phases(share bool) []phase {
	firstTaps := map[int]int{}
	for k := range min(w.tapStep(), w.taps) {
		firstTaps[((k*w.dilation-w.pad)%w.stride+w.stride)%w.stride] = k
	}
	var all []phase
	for r := range min(w.stride, w.wide) {
		p := phase{remainder: r, remainders: 1, count: ints.CeilDiv(w.wide-r, w.stride)}
		if k, ok := firstTaps[r]; ok {
			p.firstTap, p.taps, p.origin = k, ints.CeilDiv(w.taps-k, w.tapStep()), (r+w.pad-k*w.dilation)/w.stride
		}
		if len(all) > 0 {
			last := &all[len(all)-1]
			if last.count == p.count && last.taps == p.taps && last.origin == p.origin &&
				(p.taps == 0 || share && p.firstTap == last.firstTap+last.remainders) {
				last.remainders++
				continue
			}
		}
		all = append(all, p)
	}
	return all
}

// commuted returns the same window with the roles of the narrow side and the taps exchanged. Its phases go by the dilation.
func (w window) commuted() window {
	return window{w.wide, w.taps, w.narrow, w.dilation, w.stride, w.pad}
}

// phasesOf returns the phases of each window and the number of their combinations, or only a number above maxParts.
func phasesOf(windows []window, share bool) (phases [][]phase, combinations int) {
	phases, combinations = make([][]phase, len(windows)), 1
	for i, w := range windows {
		if count := min(w.stride, max(w.wide, w.taps)); count > maxParts {
			return nil, count
		}
		phases[i] = w.phases(share)
		combinations *= len(phases[i])
	}
	return phases, combinations
}

// polyphase yields nests that together keep each position of the wide side once, and fold the taps that reach it.
// This is the polyphase (sub-pixel) form of a transposed convolution, which multiplies no inserted zeros.
func (b *builder) polyphase(given []window, share bool) iter.Seq2[*nest, windowPoint] {
	return func(yield func(*nest, windowPoint) bool) {
		windows := given
		phases, combinations := phasesOf(windows, share)
		if combinations > maxParts {
			windows = slices.Clone(given)
			for i, w := range given {
				if w.dilation < w.stride {
					windows[i] = w.commuted()
				}
			}
			phases, combinations = phasesOf(windows, share)
		}
		if !b.reserve(combinations, "phases") {
			return
		}
		for choice := range combinations {
			n, c := b.nest(), windowPoint{}
			for i, w := range windows {
				p := phases[i][choice%len(phases[i])]
				choice /= len(phases[i])
				q, r, j := n.kept(p.count), n.kept(p.remainders), n.folded(p.taps)
				back := w.tapStep() * w.dilation / w.stride
				c.wide = append(c.wide, q.times(w.stride).plus(r).shift(p.remainder))
				c.narrow = append(c.narrow, n.bounded(q.plus(j.times(-back)).shift(p.origin), w.narrow))
				c.tap = append(c.tap, j.times(w.tapStep()).plus(r).shift(p.firstTap))
				if w != given[i] {
					c.narrow[i], c.tap[i] = c.tap[i], c.narrow[i]
				}
			}
			if b.err != nil || !yield(n, c) {
				return
			}
		}
	}
}
