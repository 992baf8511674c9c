package ocl

import (
	"slices"

	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/gpu/clgen"
	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/internal/kernel/expr"
)

// reductionLayout is how a reduction's points go to work-items.
//
// A chunk is the lanes of one vector load. A row is the folded points of one kept point, or with Columns of one chunk
// of them. A subgroup is the work-items that share a row, and then combine their results by shuffles or through local
// memory. It may be any power of two up to the whole work-group, and has nothing to do with OpenCL's sub-group extension.
//
// Neighbouring work-items take neighbouring chunks, so that their loads coalesce. This shows which work-item loads each
// chunk, in a work-group of 8 with subgroups of 4:
//
//	memory runs along the folded points       memory runs along the kept points (Columns)
//
//	         folded ─▶                                 row 0  row 1
//	row 0    0 1 2 3 0 1 2 3 ...              folded     0      1
//	row 1    4 5 6 7 4 5 6 7 ...                │        2      3
//	         └step─┘                            ▼        4      5
//	                                                     6      7
//	                                                     0      1
//
// Softmax and the normalizations pass over a row several times. They load it once if it fits in registers, or else in
// local memory.
type reductionLayout struct {
	Columns         bool
	Kept, Folded    []int // the lanes run along the last folded axis, or with Columns along the last kept one
	lanes           clgen.Lanes
	Group, Subgroup int        // work-items
	Steps           int        // chunks that a work-item loads at once
	inRegisters     bool       // those are all its chunks, so later passes need not load them again
	LocalChunks     int        // or else how many it has in local memory, if all fit there
	Parts           int        // if not zero, the work-groups that share a row: see sharedRows
	Lag             int        // if not zero, the parts that are summed before the first is swept
	staged          expr.Value // if set, the input that is a stagedView, as the sweeping store then is
}

// KeptLanes returns the number of results that a work-item has of each fold.
func (s reductionLayout) KeptLanes() int {
	if s.Columns {
		return s.lanes.Width
	}
	return 1
}

// FoldedLanes returns the number of folded points in a chunk.
func (s reductionLayout) FoldedLanes() int { return s.lanes.Width / s.KeptLanes() }

func (s reductionLayout) rows(l *kernel.Loop) int { return l.Volume(s.Kept) / s.KeptLanes() }

// length returns the number of chunks in a row.
func (s reductionLayout) length(l *kernel.Loop) int { return l.FoldedPoints() / s.FoldedLanes() }

func (s reductionLayout) groups(l *kernel.Loop) int {
	return ints.CeilDiv(s.rows(l), s.Group/s.Subgroup) * max(s.Parts, 1)
}

// layOut puts the lanes along the axis on which the largest view is contiguous, and then sizes the subgroups.
func (p *planner) layOut(l *kernel.Loop) reductionLayout {
	b := p.builder(l)
	s := reductionLayout{Kept: l.Kept(), Folded: l.Folded(), Group: p.groupSize(p.group), Steps: p.steps}
	sweeping, _ := l.StoresBySweep()
	views := slices.DeleteFunc(append(inMemory(b, l.Programs()...), touched(b, sweeping)...),
		func(view int) bool { return !l.Sweeps(view) })
	axis := densest(b, heaviest(b, views), slices.Concat(s.Kept, s.Folded))
	if isWindow(l) && !slices.Contains(s.Kept, axis) {
		axis = last(s.Kept)
	}
	if l.FoldsRuns() && len(s.Kept) > 1 { // a run starts anywhere, and so cannot have lanes
		axis = last(ints.Without(s.Kept, l.Ragged.Group))
	}
	s.Columns = slices.Contains(s.Kept, axis)
	s.Kept, s.Folded = ints.EndingWith(s.Kept, axis), ints.EndingWith(s.Folded, axis)

	resultBytes := 0
	for _, f := range l.Folds {
		resultBytes += f.Value.Type().DType().Bytes(1)
	}
	room := floorPower(max(p.Device.LocalBytes/resultBytes, 1)) // results that a group can exchange
	s.Group = min(s.Group, room)
	if s.Columns {
		s.lanes = lanesFor(b, axis, min(mostLanes/2, room/s.Group), views)
	} else {
		s.lanes = lanesFor(b, axis, mostLanes, views)
		if len(s.Folded) == 1 && len(l.Bounds) == 0 && l.Ragged == nil {
			s.lanes = shifted(b, s.lanes, s.Folded[0], views)
		}
	}
	if p.stageRows(b, l, &s) {
		return s
	}
	again := revisited(l)
	s.Subgroup = p.subgroupSize(s, l, len(again) > 0)
	if len(again) == 0 || expr.Contains(expr.OpGather, l.Programs()...) {
		s.Steps = min(s.Steps, max(p.cachedPoints*4/len(l.Folds)/s.lanes.Width, 1)) // each fold takes registers
	} else {
		p.cacheRows(&s, l, room, b.Body(s.lanes, nil, again...).Words)
	}
	return s
}

// fixedTaps is the size of the largest window whose loops are unrolled.
const fixedTaps = 9

// isWindow reports whether the folded points are a small window, padded or not.
func isWindow(l *kernel.Loop) bool {
	const mostTaps = 64
	folded := l.Folded()
	isPatch := len(folded) > 1 && l.Axes[last(folded)].Size < lineItems
	return l.Volume(folded) <= mostTaps && (len(l.Bounds) > 0 || isPatch)
}

// lineItems is the number of neighbouring work-items whose chunks fill a cache line.
const lineItems = 8

// warp is the number of work-items that NVIDIA runs in step.
const warp = 32

// subgroupSize returns the smallest subgroup that gives the device enough work-items, and keeps its loads coalesced.
func (p *planner) subgroupSize(s reductionLayout, l *kernel.Loop, isMultiPass bool) int {
	length, least := s.length(l), warp
	switch {
	case s.Columns:
		least = 1
	case isMultiPass && s.lanes.Width > 1:
		least = lineItems / 2
	case isMultiPass || length < warp*p.steps || len(l.Bounds) > 0:
		least = lineItems
	}
	fillsDevice := ceilPower(ints.CeilDiv(p.Device.ComputeUnits*p.itemsPerUnit, s.rows(l)))
	return min(max(fillsDevice, least), p.largestSubgroup(s, l))
}

// largestSubgroup returns the most work-items that can usefully share a row.
func (p *planner) largestSubgroup(s reductionLayout, l *kernel.Loop) int {
	length := s.length(l)
	switch {
	case !s.Columns:
		return min(ceilPower(length), s.Group)
	case isWindow(l) && length <= fixedTaps:
		return 1
	}
	rowsSideBySide := min(ceilPower(s.rows(l)), lineItems)
	return min(floorPower(max(length/p.steps, 1)), max(s.Group/rowsSideBySide, 1))
}

// cacheRows grows the subgroups so that later passes find their row in registers, or else in local memory. A group can
// exchange room results, and a chunk takes chunkWords words.
func (p *planner) cacheRows(s *reductionLayout, l *kernel.Loop, room, chunkWords int) {
	if p.shareRows(s, l, chunkWords) {
		return
	}
	largest := p.largestSubgroup(*s, l)
	if !s.Columns && s.rows(l) >= p.Device.ComputeUnits && p.Device.SM > 0 {
		largest = min(p.groupSize(p.largestGroup), room)
	}
	length, points := s.length(l), p.cachedPoints
	if _, ok := softmaxLevel(l); ok && p.Device.SM > 0 && !s.Columns && chunkWords < s.lanes.Width {
		points *= 2 // it needs few other registers, and large groups of such light rows leave memory idle at their barriers
	}
	mostSteps := min(max(points/s.lanes.Width, 1), 8*p.steps) // that fit in registers
	preferredSteps := min(max(p.steps, 4*p.steps/min(chunkWords, s.lanes.Width)), mostSteps)
	needed := ceilPower(ints.CeilDiv(length, mostSteps))
	preferred := min(ceilPower(ints.CeilDiv(length, preferredSteps)), s.Group)
	if few := p.steps * lineItems / 2; s.lanes.Shifted && length >= few ||
		!s.Columns && chunkWords < clgen.VectorBytes/4 && length > few {
		preferred = max(preferred, lineItems) // fewer would load too little of a cache line
	}
	s.Subgroup = max(s.Subgroup, min(max(needed, preferred), largest))
	if !s.Columns {
		group := p.rowGroup
		if length <= s.Subgroup { // or groups would end faster than the device can start them
			group *= 2
		}
		s.Group = max(s.Subgroup, min(s.Group, group))
	}
	if s.Subgroup >= needed {
		s.inRegisters, s.Steps = true, ints.CeilDiv(length, s.Subgroup)
		return
	}
	s.Steps = max(p.steps, mostSteps/2)
	chunks := ints.CeilDiv(length, s.Subgroup*p.steps) * p.steps
	resultWords := 2 * len(l.Folds) * s.KeptLanes()
	if 4*s.Group*(chunks*chunkWords+resultWords) <= p.Device.LocalBytes {
		s.LocalChunks = chunks
	}
}

// revisited returns the inputs that more than one sweep over the folded points loads.
func revisited(l *kernel.Loop) []expr.Value {
	sweeping, _ := l.StoresBySweep()
	sweeps := [][]expr.Value{clgen.Values(sweeping)}
	for _, pass := range l.Passes() {
		sweeps = append(sweeps, foldValues(l, pass))
	}
	var inputs []expr.Value
	count := map[expr.Value]int{}
	for _, programs := range sweeps {
		for _, v := range expr.Schedule(programs...) {
			count[v]++
			if count[v] == 2 && v.Op() == expr.OpInput && l.Sweeps(v.Index()) {
				inputs = append(inputs, v)
			}
		}
	}
	return inputs
}
