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
//
// The more parts, the longer that wait. So a longer row is read twice, the second time from the device's cache. Groups that
// sum a part take turns with groups that sweep one, which lag so far behind that they seldom wait:
//
//	sum     a2 a1 a0 b2    b1    b0             Rows a and b have three parts each, and the lag is four. The group that
//	sweep               a0    a1    a2 b0 b1 b2 sums part 0 starts last in its row, and posts the result for all.
//
// These wait only for groups that started before them. The sweep begins with the newest part, in case a row outgrows the cache.
type sharedRows struct {
	Posts   string      // a pointer
	Spacing int         // words from one row's posts to the next
	Rescale *clgen.Body // gives the factor of a part's total
}

// Line returns the words in a cache line.
func (sharedRows) Line() int { return 16 }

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
	s.Group = p.rowGroup
	lags := l.FoldedPoints() > p.heldRow || ints.CeilDiv(length, s.Group*steps) > min(warp, p.Device.ComputeUnits/2)
	if lags {
		s.Group *= 2
	}
	s.Subgroup, s.Parts = s.Group, ints.CeilDiv(length, s.Group*steps)
	s.inRegisters, s.Steps = true, ints.CeilDiv(length, s.Group*s.Parts)
	if lags {
		inFlight := p.Device.ComputeUnits * p.lagBytes / (4 * s.Group * s.Steps * chunkWords)
		s.Lag = min(s.Parts+inFlight, s.Parts*s.rows(l))
	}
	return true
}

// launchLagged adds the launch of rows that are read twice.
func (p *planner) launchLagged(k reductionKernel, groups int) error {
	if k.Sweep == nil {
		k.Lag = groups // so all of them sum
	} else {
		groups *= 2
	}
	err := p.launch(k.Builder, "reduce_lagged", k, groups, k.Group)
	p.limitRegisters(64) // a few more would cost a multiprocessor one of its four groups
	return err
}

// Streaming returns the kernel as a lagged sweep runs it, whose data must not push out what is yet to be read again.
func (k reductionKernel) Streaming() reductionKernel {
	if k.Cache = k.Cache.Streaming(); k.Sweep != nil {
		k.Sweep = k.Sweep.Streaming()
	}
	return k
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
func (p *planner) clearPosts(b *clgen.Builder, rows, parts int, rescale expr.Value) (*sharedRows, error) {
	shared := new(sharedRows)
	shared.Spacing = ints.RoundUp(shared.Line()+parts, 2*warp) // rows that share a cache line were a fifth slower
	clearing := &kernel.Loop{Axes: []kernel.Axis{{Size: rows * shared.Spacing}}}
	posts := p.scratch(clearing, []int{0}, tensor.S64)
	clearing.Store(posts, expr.IntConst(expr.Long, 0))
	shared.Posts = fmt.Sprintf("(global ulong *)%s + %s", b.Buffer(clgen.Scratch), b.Int("posts", posts.Offset))
	given := clgen.Given{expr.Fold(0, expr.Float): "fold0[0]", expr.Fold(2, expr.Float): "posted.x"}
	shared.Rescale = b.Body(clgen.Scalar, given, rescale)
	return shared, p.loop(clearing.Simplify())
}
