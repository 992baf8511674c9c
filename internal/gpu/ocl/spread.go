package ocl

import (
	"slices"

	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/gpu/clgen"
	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/internal/kernel/expr"
)

// spread is how a reduction's points go to work-items. A team of them shares the folded points of one chunk of
// kept points. Lanes run along the last folded axis, or with Columns along the last kept one.
type spread struct {
	Columns      bool
	Kept, Folded []int
	lanes        clgen.Lanes
	Group, Team  int
	Steps        int  // chunks that a work-item loads at once
	held         bool // that is all its chunks, so later passes need not load them again
	Stashed      int  // or else the chunks that it has room for in local memory, if that is all of them
}

// KeptLanes returns the number of results that a work-item has of each fold.
func (s spread) KeptLanes() int {
	if s.Columns {
		return s.lanes.Width
	}
	return 1
}

// FoldedLanes returns the number of folded points in a chunk.
func (s spread) FoldedLanes() int { return s.lanes.Width / s.KeptLanes() }

func (s spread) rows(l *kernel.Loop) int   { return l.Volume(s.Kept) / s.KeptLanes() }
func (s spread) length(l *kernel.Loop) int { return l.Volume(s.Folded) / s.FoldedLanes() }
func (s spread) groups(l *kernel.Loop) int { return ints.CeilDiv(s.rows(l), s.Group/s.Team) }

func (p *planner) spread(l *kernel.Loop) spread {
	b := p.builder(l)
	s := spread{Kept: l.Kept(), Folded: l.Folded(), Group: p.groupSize(p.group), Steps: p.steps}
	sweeping, _ := l.StoresBySweep()
	views := slices.DeleteFunc(append(inMemory(b, l.Programs()...), touched(b, sweeping)...),
		func(view int) bool { return !l.Sweeps(view) })
	axis := densest(b, heaviest(b, views), slices.Concat(s.Kept, s.Folded))
	if isWindow(l) && !slices.Contains(s.Kept, axis) {
		axis = last(s.Kept)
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
		if len(s.Folded) == 1 && len(l.Bounds) == 0 {
			s.lanes = shifted(b, s.lanes, s.Folded[0], views)
		}
	}
	p.formTeams(&s, l, room)
	return s
}

// fixedTaps is the size of the largest window whose loops are unrolled.
const fixedTaps = 9

// isWindow reports whether the folded points are a small window, padded or not.
func isWindow(l *kernel.Loop) bool {
	const mostTaps = 64
	folded := l.Folded()
	isPatch := len(folded) > 1 && l.Axes[last(folded)].Size < line
	return l.Volume(folded) <= mostTaps && (len(l.Bounds) > 0 || isPatch)
}

// line is the number of neighbouring work-items whose chunks fill a cache line.
const line = 8

// formTeams makes teams as small as they can be while they keep the device busy, and its accesses wide.
func (p *planner) formTeams(s *spread, l *kernel.Loop, room int) {
	rows, length, again := s.rows(l), s.length(l), revisited(l)
	least, most := min(ceilPower(length), 4*line, s.Group), min(ceilPower(length), s.Group)
	switch {
	case s.Columns && isWindow(l) && length <= fixedTaps:
		least, most = 1, 1
	case s.Columns:
		least, most = 1, min(floorPower(max(length/p.steps, 1)), max(s.Group/min(ceilPower(rows), line), 1))
	case len(again) > 0 && s.lanes.Width > 1:
		least = min(least, line/2)
	case length < 4*line*p.steps || len(again) > 0 || len(l.Bounds) > 0:
		least = min(least, line)
	}
	s.Team = min(max(ceilPower(ints.CeilDiv(p.Device.ComputeUnits*p.itemsPerUnit, rows)), least), most)
	if len(again) == 0 || gathers(l.Programs()...) {
		s.Steps = min(s.Steps, max(p.heldPoints*4/len(l.Folds)/s.lanes.Width, 1))
		return
	}
	if !s.Columns && rows >= p.Device.ComputeUnits && p.Device.SM > 0 {
		most = min(p.groupSize(p.largestGroup), room)
	}
	p.hold(s, l, most, p.builder(l).Body(s.lanes, nil, again...).Words)
}

// hold grows the teams, up to a limit, so that later passes find their row in registers or else in local memory.
func (p *planner) hold(s *spread, l *kernel.Loop, largestTeam, chunkWords int) {
	length := s.length(l)
	mostSteps := min(max(p.heldPoints/s.lanes.Width, 1), 8*p.steps)
	needed := ceilPower(ints.CeilDiv(length, mostSteps))
	comfortable := min(ceilPower(ints.CeilDiv(length, min(mostSteps, max(p.steps, 4*p.steps/s.lanes.Width)))), s.Group)
	s.Team = max(s.Team, min(max(needed, comfortable), largestTeam))
	if !s.Columns {
		s.Group = max(s.Team, min(s.Group, p.rowGroup))
	}
	if s.held = s.Team >= needed; s.held {
		s.Steps = ints.CeilDiv(length, s.Team)
		return
	}
	s.Steps = max(p.steps, mostSteps/2)
	chunks := ints.CeilDiv(length, s.Team*p.steps) * p.steps
	if 4*s.Group*(chunks*chunkWords+2*len(l.Folds)*s.KeptLanes()) <= p.Device.LocalBytes {
		s.Stashed = chunks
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
			if count[v]++; count[v] == 2 && v.Op() == expr.OpInput && l.Sweeps(v.Index()) {
				inputs = append(inputs, v)
			}
		}
	}
	return inputs
}
