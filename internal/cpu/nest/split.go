package nest

import (
	"slices"

	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/internal/kernel/expr"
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

// splitter runs a loop as several. For each pass, one folds pieces of the folded axes into scratch memory and the
// next combines the pieces in a fixed order. Maps then do the stores.
type splitter struct {
	planner
	loop        *kernel.Loop // with a last, kept, axis that counts the pieces of axis cut
	cut, length int
	outside     []int         // the folded axes outside the cut, which count pieces too
	totals      []kernel.View // by fold
}

func (p planner) addSplit(l *kernel.Loop, piece int) error {
	s := splitter{planner: p, loop: withSpareAxis(l), totals: make([]kernel.View, len(l.Folds))}
	s.outside, s.length = l.Folded(), piece
	for {
		last := len(s.outside) - 1
		if s.cut, s.outside = s.outside[last], s.outside[:last]; l.Axes[s.cut].Size > s.length {
			break
		}
		s.length /= l.Axes[s.cut].Size
	}
	for _, folds := range l.Passes() {
		if err := s.addPass(folds); err != nil {
			return err
		}
	}
	if err := s.addStores(true); err != nil {
		return err
	}
	return s.addStores(false)
}

func (s *splitter) addLoop(l *kernel.Loop, maySplit bool) error {
	if l = l.Simplify(); l == nil {
		return nil
	}
	return s.add(l, maySplit)
}

// blank returns the loop's axes and views, with nothing to compute.
func (s *splitter) blank() *kernel.Loop {
	l := s.loop.Clone()
	l.Folds, l.Stores = nil, nil
	return l
}

// withTotals returns a value that loads the results of folds from scratch memory.
func (s *splitter) withTotals(l *kernel.Loop, v expr.Value) expr.Value {
	return v.Rewrite(func(v expr.Value) expr.Value {
		if v.Op() == expr.OpFold {
			return l.Load(s.totals[v.Index()])
		}
		return v
	})
}

// reserve returns a dense view of fresh scratch memory over some axes.
func (s *splitter) reserve(l *kernel.Loop, fold int, axes []int) kernel.View {
	v := l.Dense(tensor.F32, axes)
	v.Buffer, v.Offset = sharedBuffer, s.Shared/4
	if s.loop.Folds[fold].Value.Type() == expr.Int {
		v.Type = tensor.S32
	}
	s.Shared += 4 * ints.RoundUp(l.Volume(axes), lineElements)
	return v
}

func (s *splitter) addPass(folds []int) error {
	counter, size := len(s.loop.Axes)-1, s.loop.Axes[s.cut].Size
	kept := slices.DeleteFunc(s.loop.Kept(), func(axis int) bool { return axis == counter })
	combine := s.blank()
	combine.Axes[counter], combine.Axes[s.cut].Size = kernel.Axis{Size: ints.CeilDiv(size, s.length), Folded: true}, 1
	for _, axis := range s.loop.Folded() {
		if !slices.Contains(s.outside, axis) {
			combine.Axes[axis].Size = 1
		}
	}
	partials := make([]kernel.View, len(folds))
	for i, fold := range folds {
		partials[i] = s.reserve(combine, fold, slices.Concat(s.outside, []int{counter}, kept))
		s.totals[fold] = s.reserve(combine, fold, kept)
		combine.Store(s.totals[fold], combine.Fold(s.loop.Folds[fold].Op, combine.Load(partials[i])))
	}
	whole := size / s.length
	if err := s.addLoop(s.pieces(folds, partials, 0, whole, s.length), false); err != nil {
		return err
	}
	if err := s.addLoop(s.pieces(folds, partials, whole, min(size%s.length, 1), size%s.length), false); err != nil {
		return err
	}
	return s.addLoop(combine, true)
}

// pieces returns the loop that folds count pieces of one length, starting with piece number first.
func (s *splitter) pieces(folds []int, partials []kernel.View, first, count, length int) *kernel.Loop {
	l, counter := s.blank(), len(s.loop.Axes)-1
	l.Axes[counter].Size, l.Axes[s.cut].Size = count, length
	for _, axis := range s.outside {
		l.Axes[axis].Folded = false
	}
	for i := range l.Views {
		l.Views[i].Strides[counter] = s.length * l.Views[i].Strides[s.cut]
	}
	for i, fold := range folds {
		f := s.loop.Folds[fold]
		l.Store(partials[i], l.Fold(f.Op, s.withTotals(l, f.Value)))
	}
	for i := range l.Views {
		l.Views[i].Offset += first * l.Views[i].Strides[counter]
	}
	return l
}

// addStores adds the map for the stores that sweep the folded axes, or for the others.
func (s *splitter) addStores(sweeping bool) error {
	l := s.blank()
	for _, axis := range l.Folded() {
		if l.Axes[axis].Folded = false; !sweeping {
			l.Axes[axis].Size = 1
		}
	}
	for _, store := range s.loop.Stores {
		if s.loop.Sweeps(store.View) == sweeping {
			l.Stores = append(l.Stores, kernel.Store{View: store.View, Value: s.withTotals(l, store.Value)})
		}
	}
	return s.addLoop(l, false)
}
