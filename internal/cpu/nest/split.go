package nest

import (
	"cmp"

	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/tensor"
)

// sharedBuffer is the Buffer of views into the launch's scratch memory.
const sharedBuffer = kernel.Counter - 1

// foldPiece returns how many points of the folded axes a tile should take at once, or 0 for all of them.
// Folds are cut up when a call would be too long, a sum would lose precision, or threads would be idle.
func (s *schedule) foldPiece() int {
	const mostTerms, leastTerms, tilesPerThread = 1024, 16, 4
	if len(s.Folds) == 0 || len(s.Bounds) > 0 {
		return 0
	}
	tiles, totals := 1, 1
	for _, axis := range s.Kept() {
		tiles *= ints.CeilDiv(s.size(axis), s.tileOf(axis))
	}
	if s.Axes[s.vector].Folded {
		totals = min(s.tileOf(s.vector), s.size(s.vector))
	}
	volume := s.Volume(s.Folded())
	pieces := max(ints.CeilDiv(volume, mostTerms*totals), int(s.nanos()/float64(tiles)/(2*mostCallNanos)))
	if s.Threads > 1 && tiles < tilesPerThread*s.Threads && tiles%s.Threads != 0 && s.nanos() > mostCallNanos {
		pieces = max(pieces, ints.CeilDiv(s.Tasks(volume, s.nanos()), tiles))
	}
	if piece := ints.RoundUp(max(ints.CeilDiv(volume, pieces), leastTerms), totals); piece < volume {
		return piece
	}
	return 0
}

// addSplit adds the phases of a loop whose every pass is split into parts of about piece folded points.
func (p planner) addSplit(l *kernel.Loop, piece int) error {
	// A part takes whole inner axes, and a run of some length along the next one.
	folded, length := l.Folded(), piece
	cut := len(folded) - 1
	for ; l.Axes[folded[cut]].Size <= length; cut-- {
		length /= l.Axes[folded[cut]].Size
	}
	split := kernel.Split{Parts: ints.CeilDiv(l.Axes[folded[cut]].Size, length), Outer: folded[:cut], Scratch: p.scratch}
	partial, rest := split.Apply(l)
	whole, tail := partial.Cut(folded[cut], length)
	err := cmp.Or(p.addLoop(whole, false), p.addLoop(tail, false), p.addLoop(rest[0], true))
	for _, later := range rest[1:] {
		if len(later.Folds) > 0 {
			err = cmp.Or(err, p.addSplit(later, piece))
		} else {
			err = cmp.Or(err, p.addLoop(later, false))
		}
	}
	return err
}

// addLoop is add for a loop that is not simplified, or nil.
func (p planner) addLoop(l *kernel.Loop, maySplit bool) error {
	if l != nil {
		l = l.Simplify()
	}
	if l == nil {
		return nil
	}
	return p.add(l, maySplit)
}

// scratch returns a dense view of fresh shared memory over some axes.
func (p planner) scratch(l *kernel.Loop, axes []int, t tensor.DType) kernel.View {
	v := l.Dense(t, axes)
	v.Buffer, v.Offset = sharedBuffer, p.Shared/t.Bytes(1)
	p.Shared += t.Bytes(ints.RoundUp(l.Volume(axes), lineElements))
	return v
}
