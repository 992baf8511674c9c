package ocl

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/base/lists"
	"github.com/godnn/godnn/internal/gpu/clgen"
	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/internal/kernel/expr"
)

// reduction plans reductions and windows. A window is the case in which a subgroup is one work-item.
func (p *planner) reduction(l *kernel.Loop) error {
	s := p.layOut(l)
	steps := ints.CeilDiv(s.length(l), s.Subgroup)
	parts := min(p.Device.ComputeUnits*p.itemsPerUnit/(s.groups(l)*s.Group), steps/(2*p.steps))
	family := "reduction"
	if len(l.Bounds) > 0 || isWindow(l) {
		family = "window"
	}
	if s.lanes.Shifted {
		family += ":shifted"
	}
	if !s.staged.IsZero() {
		family, parts = family+":staged", 1 // a group moves whole rows
	}
	if s.Parts > 0 {
		family, parts = family+":shared", 1
	}
	if s.Lag > 0 {
		family += ":lagged"
	}
	if steps < p.splitSteps || parts < 2 {
		p.name(family)
		return p.launchReduction(l, s, -1)
	}
	p.name(family + ":split")
	partial, rest := p.split(l, parts)
	s.inRegisters, s.LocalChunks = false, 0
	s.Kept = append([]int{len(l.Axes)}, s.Kept...)
	if err := p.launchReduction(partial, s, len(l.Axes)); err != nil {
		return err
	}
	return p.loops(rest)
}

func foldValues(l *kernel.Loop, folds []int) []expr.Value {
	return lists.Map(folds, func(f int) expr.Value { return l.Folds[f].Value })
}

// longRows plans rows that fit in more local memory than the driver admits to. If they fail to build, the next
// generator reads them again for each pass.
func (p *planner) longRows(l *kernel.Loop) error {
	if len(l.Folds) > 0 && p.layOut(l).LocalChunks == 0 {
		p.Device.LocalBytes = p.Device.StaticLocalBytes()
		if p.layOut(l).LocalChunks > 0 {
			return p.reduction(l)
		}
	}
	return errors.New("no rows that need all local memory")
}

type reductionKernel struct {
	*clgen.Builder
	reductionLayout
	Bounds         []kernel.Bound
	Rows           int
	First, End     string      // the subgroup's chunks
	OneRound       bool        // a work-item loads all of its own at once
	Cache          *clgen.Body // loads what later passes use again
	PeeledCache    *clgen.Body // does so at the ends of a shifted row
	Shared         *sharedRows
	PrefetchRows   int // if not zero, the distance to the row that a group brings into the cache
	Passes         []pass
	Sweep, Once    *clgen.Body
	SweepHitsCache bool        // all rows share what Sweep loads
	Peeled         *clgen.Body // is to the ends of a shifted row what Sweep is to its chunks
	Source, Result *stagedView // if the rows are staged. Sweep then only computes
	Encoded        string      // and this is the bits of what it gives
}

type pass struct {
	Body   *clgen.Body // gives the new result of each fold
	Peeled *clgen.Body // does so at a single point of a shifted row
	Folds  []fold
}

// fold is a private array of results, one for each of some lanes, that a subgroup combines.
type fold struct {
	b    *clgen.Builder
	Name string
	kernel.Fold
}

// declareFolds adds one lane of some folds to what is given, and returns the programs that update them.
func declareFolds(b *clgen.Builder, l *kernel.Loop, numbers []int, given clgen.Given, lane string) ([]fold, []expr.Value) {
	var folds []fold
	var updates []expr.Value
	for _, i := range numbers {
		f, result := fold{b, fmt.Sprint("fold", i), l.Folds[i]}, expr.Fold(i, l.Folds[i].Value.Type())
		given[result] = f.Name + "[" + lane + "]"
		folds, updates = append(folds, f), append(updates, f.update(result))
	}
	return folds, updates
}

// Type returns the C type of the results.
func (f fold) Type() string { return clgen.CType(f.Value.Type()) }

// Start returns the result over no points.
func (f fold) Start() string { return f.b.Constant(f.Identity()) }

// Add returns a statement that takes a named value into a lane.
func (f fold) Add(lane, value string) string {
	result := f.Name + "[" + lane + "]"
	return result + " = " + f.b.Apply(f.Op, f.Value.Type(), result, value) + ";"
}

// update returns the program that takes one more point into the result so far.
func (f fold) update(result expr.Value) expr.Value {
	if f.Op == expr.OpAdd && f.Value.Op() == expr.OpMul {
		return f.Value.Args()[0].FMA(f.Value.Args()[1], result)
	}
	return expr.Arithmetic[f.Op](result, f.Value)
}

// SubgroupShift returns the logarithm of the subgroup's size.
func (k reductionKernel) SubgroupShift() int { return log2(k.Subgroup) }

// AcrossWarps reports whether a subgroup is several of NVIDIA's warps.
func (k reductionKernel) AcrossWarps() bool {
	return k.Device.SM >= 30 && !k.Columns && k.Subgroup > warp
}

// PeeledSteps returns the most peeled points that a work-item has.
func (k reductionKernel) PeeledSteps() int { return ints.CeilDiv(2*(k.lanes.Width-1), k.Subgroup) }

// Lane returns the index of lane e's result.
func (k reductionKernel) Lane() string {
	if k.Columns {
		return "e"
	}
	return "0"
}

// RowStart returns the position that shifted lanes are aligned by, or else nothing.
func (k reductionKernel) RowStart() string {
	if !k.lanes.Shifted {
		return ""
	}
	return k.Offset(k.lanes.Leader) + " + " + k.Along(k.lanes.Leader, k.Kept)
}

// launchReduction adds the launch. If part is an axis, its coordinate picks an equal share of the folded points.
func (p *planner) launchReduction(l *kernel.Loop, s reductionLayout, part int) (err error) {
	var rescale expr.Value
	if s.Parts > 0 {
		l, rescale = withPartialTotals(l)
	}
	b := p.builder(l)
	k := reductionKernel{Builder: b, reductionLayout: s, Bounds: l.Bounds, Rows: s.rows(l), OneRound: s.inRegisters}
	k.setRange(l, part)
	if s.Parts > 0 {
		if k.Shared, err = p.clearPosts(b, k.Rows, s.Parts, rescale); err != nil {
			return err
		}
	}
	given, peeled, results := clgen.Given{}, clgen.Given{}, clgen.Given{}
	if s.inRegisters || s.LocalChunks > 0 {
		if !s.staged.IsZero() {
			k.Source = &stagedView{b, "staged_source", s.staged.Index()}
			given[s.staged] = clgen.Decode(l.Views[s.staged.Index()].Type, k.Source.Element())
		}
		k.Cache = b.Body(s.lanes, given, revisited(l)...)
		given = k.Cache.Fetched("cached[s]")
		if s.lanes.Shifted {
			k.PeeledCache = b.Body(clgen.Scalar, nil, revisited(l)...)
			peeled = k.PeeledCache.Fetched("ends[s]")
		}
		switch {
		case s.Lag > 0: // few of its groups wait
		case s.Parts > 0:
			k.PrefetchRows = ints.CeilDiv(p.Device.ComputeUnits*p.largestGroup/s.Group/4, s.Parts)
		case s.Subgroup == p.largestGroup:
			k.PrefetchRows = p.Device.ComputeUnits / 2 // a whole wave ahead was slower
		}
	}
	for _, folds := range l.Passes() {
		var pass pass
		var updates []expr.Value
		pass.Folds, updates = declareFolds(b, l, folds, results, k.Lane())
		maps.Copy(given, results)
		maps.Copy(peeled, results)
		pass.Body, pass.Peeled = b.Body(s.lanes, given, updates...), b.Body(clgen.Scalar, peeled, updates...)
		k.Passes = append(k.Passes, pass)
	}
	sweeping, once := l.StoresBySweep()
	if len(sweeping) > 0 {
		k.Sweep, k.Peeled = b.Storing(s.lanes, given, sweeping), b.Storing(clgen.Scalar, peeled, sweeping)
		k.SweepHitsCache = !slices.ContainsFunc(inMemory(b, clgen.Values(sweeping)...), func(view int) bool {
			input := expr.Input(view, expr.TypeOf(l.Views[view].Type))
			return given[input] == "" && slices.ContainsFunc(s.Kept, l.Views[view].Moves)
		})
	}
	if k.Source != nil {
		store := sweeping[0]
		k.Result, k.Sweep = &stagedView{b, "staged_result", store.View}, b.Body(s.lanes, given, store.Value)
		k.Encoded = clgen.Encode(l.Views[store.View].Type, "y0", store.Value.Type())
	}
	if len(once) > 0 {
		k.Once = b.Storing(clgen.Lanes{Axis: s.lanes.Axis, Width: s.KeptLanes()}, given, once)
	}
	if s.Lag > 0 {
		return p.launchLagged(k, s.groups(l))
	}
	return p.launch(b, "reduce", k, s.groups(l), s.Group)
}

func (k *reductionKernel) setRange(l *kernel.Loop, part int) {
	length := k.length(l)
	k.First = "0"
	chunks := func() string {
		if k.lanes.Shifted {
			return "chunks"
		}
		return k.Int("length", length)
	}
	switch {
	case l.FoldsRuns():
		k.First, k.End = k.RunRange(part)
	case !k.staged.IsZero():
		k.End = "STEPS"
	case k.Parts > 0:
		k.First, k.End = "part * GROUP * STEPS", chunks()
	case part >= 0:
		share := k.Int("share", ints.CeilDiv(length, k.Sizes[part]))
		k.First = fmt.Sprintf("i%d * %s", part, share)
		k.End = fmt.Sprintf("min(first + %s, %s)", share, chunks())
	case k.Subgroup == 1 && k.Columns && len(k.Folded) > 1 && length <= fixedTaps && !k.inRegisters:
		for _, axis := range k.Folded {
			k.Fix(axis)
		}
		k.End, k.Steps, k.OneRound = strconv.Itoa(length), length, true
	default:
		k.End = chunks()
	}
}
