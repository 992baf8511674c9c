package ocl

import (
	"fmt"
	"math"

	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/gpu/clgen"
	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/internal/kernel/expr"
	"github.com/godnn/godnn/tensor"
)

// sharedRows lets neighbouring work-groups hold a long row of a softmax in their registers together, so that it is read once.
// Each finds the peak of its part, and its total relative to that. It posts both in one word of scratch memory, and waits
// for those of the others, as in the online softmax:
//
//	total = Σ total of a part * exp(peak of that part - peak)
//
// They can wait for each other because NVIDIA starts groups in order, and a row has fewer parts than the device has
// multiprocessors.
type sharedRows struct {
	Posts   string      // a pointer
	Rescale *clgen.Body // gives the factor of a part's total
}

// Spacing returns the words from one row's posts to the next. Rows that share a cache line were a fifth slower.
func (sharedRows) Spacing() int { return 2 * warp }

// softmaxLevel returns what a loop takes from its points before it sums their exponentials, if that follows from their
// maximum alone, and it has no other folds.
func softmaxLevel(l *kernel.Loop) (level expr.Value, ok bool) {
	if len(l.Folds) != 2 || l.Folds[0].Op != expr.OpMax || l.Folds[1].Op != expr.OpAdd {
		return level, false
	}
	x, power := l.Folds[0].Value, l.Folds[1].Value
	if x.Type() != expr.Float || power.Op() != expr.OpExp || power.Args()[0].Op() != expr.OpSub {
		return level, false
	}
	difference := power.Args()[0].Args()
	level = difference[1]
	return level, difference[0] == x && len(expr.Inputs(level)) == 0 && len(expr.Folds(level)) > 0
}

// shareRows divides the rows of a softmax among groups, if one could hold them only with few others beside it.
func (p *planner) shareRows(s *reductionLayout, l *kernel.Loop, chunkWords int) bool {
	if _, ok := softmaxLevel(l); !ok || p.Device.SM < 70 || s.Columns || !isRegular(l) || l.FoldedPoints() <= p.unsharedRow {
		return false
	}
	// More would not leave the registers for about a thousand work-items on a multiprocessor.
	const mostWords, mostPoints = 32, 56
	length, steps := s.length(l), max(min(mostWords/chunkWords, mostPoints/s.lanes.Width), 1)
	for group := p.rowGroup; group <= p.groupSize(p.largestGroup/2); group *= 2 {
		parts := ints.CeilDiv(length, group*steps)
		if parts <= min(warp, p.Device.ComputeUnits/2) {
			s.Group, s.Subgroup, s.Parts = group, group, parts
			s.inRegisters, s.Steps = true, ints.CeilDiv(length, group*parts)
			return true
		}
	}
	return false
}

// withPartialTotals returns a softmax whose total is relative to the peak of a part, and the factor that makes up for that.
// The peak that the part has posted stands in it as a third fold.
func withPartialTotals(l *kernel.Loop) (partial *kernel.Loop, rescale expr.Value) {
	level, _ := softmaxLevel(l)
	x, peak := l.Folds[0].Value, expr.Fold(0, expr.Float)
	partial = l.Clone()
	partial.Folds[1].Value = x.Sub(peak.Abs().Equal(x.Const(math.Inf(1))).Select(x.Const(0), peak)).Exp()
	return partial, expr.Fold(2, expr.Float).Sub(level).Exp()
}

// clearPosts adds the launch that marks all parts as missing.
func (p *planner) clearPosts(b *clgen.Builder, rows int, rescale expr.Value) (*sharedRows, error) {
	shared := new(sharedRows)
	clearing := &kernel.Loop{Axes: []kernel.Axis{{Size: rows * shared.Spacing()}}}
	posts := p.scratch(clearing, []int{0}, tensor.S64)
	clearing.Store(posts, expr.IntConst(expr.Long, 0))
	shared.Posts = fmt.Sprintf("(global ulong *)%s + %s", b.Buffer(clgen.Scratch), b.Int("posts", posts.Offset))
	given := clgen.Given{expr.Fold(0, expr.Float): "fold0[0]", expr.Fold(2, expr.Float): "posted.x"}
	shared.Rescale = b.Body(clgen.Scalar, given, rescale)
	return shared, p.loop(clearing.Simplify())
}
