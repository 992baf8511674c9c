package portable

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/godnn/godnn/internal/expr"
	"github.com/godnn/godnn/internal/gpu/clgen"
	"github.com/godnn/godnn/internal/kernel"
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
func (s spread) groups(l *kernel.Loop) int { return ceilDiv(s.rows(l), s.Group/s.Team) }

// reduction plans reductions and windows. A window is the case in which a team is one work-item.
func (p *planner) reduction(l *kernel.Loop) error {
	s := p.spread(l)
	steps := ceilDiv(s.length(l), s.Team)
	parts := min(p.Device.ComputeUnits*p.itemsPerUnit/(s.groups(l)*s.Group), steps/(2*p.steps))
	family := "reduction"
	if len(l.Bounds) > 0 {
		family = "window"
	}
	if steps < p.splitSteps || parts < 2 {
		p.name(family)
		return p.launchReduction(l, s, -1)
	}
	p.name(family + ":split")
	partial, rest := p.split(l, parts)
	s.Kept = append([]int{len(l.Axes)}, s.Kept...)
	if err := p.launchReduction(partial, s, len(l.Axes)); err != nil {
		return err
	}
	return p.loops(rest)
}

func (p *planner) spread(l *kernel.Loop) spread {
	const longestWindow = 64
	b := p.builder(l)
	s := spread{Kept: l.Kept(), Folded: l.Folded(), Group: p.groupSize(p.group), Steps: p.steps}
	sweeping, _ := splitStores(l)
	views := slices.DeleteFunc(append(inMemory(b, l.Programs()...), touched(b, sweeping)...),
		func(view int) bool { return !l.Sweeps(view) })
	axis := densest(b, heaviest(b, views), slices.Concat(s.Kept, s.Folded))
	if isWindow := len(l.Bounds) > 0 && l.Volume(s.Folded) <= longestWindow; isWindow && !slices.Contains(s.Kept, axis) {
		axis = last(s.Kept)
	}
	s.Columns = slices.Contains(s.Kept, axis)
	s.Kept, s.Folded = endingWith(s.Kept, axis), endingWith(s.Folded, axis)

	resultBytes := 0
	for _, f := range l.Folds {
		resultBytes += scratchType(f.Value.Type()).Bytes(1)
	}
	room := floorPower(max(p.Device.LocalBytes/resultBytes, 1)) // results that a group can exchange
	s.Group = min(s.Group, room)
	if s.Columns {
		s.lanes = lanesFor(b, axis, min(mostLanes/2, room/s.Group), views)
	} else {
		s.lanes = lanesFor(b, axis, mostLanes, views)
	}
	p.formTeams(&s, l, room)
	return s
}

func (p *planner) formTeams(s *spread, l *kernel.Loop, room int) {
	const line = 8 // neighbouring work-items whose chunks fill a cache line
	rows, length := s.rows(l), s.length(l)
	least, most := min(ceilPower(length), 4*line, s.Group), min(ceilPower(length), s.Group)
	switch {
	case s.Columns:
		least, most = 1, min(floorPower(max(length/p.steps, 1)), max(s.Group/min(ceilPower(rows), line), 1))
	case length < 4*line*p.steps:
		least = min(ceilPower(length), line, s.Group)
	}
	s.Team = min(max(ceilPower(ceilDiv(p.Device.ComputeUnits*p.itemsPerUnit, rows)), least), most)
	if len(revisited(l)) == 0 {
		s.Steps = min(s.Steps, max(p.heldPoints*4/len(l.Folds)/s.lanes.Width, 1))
		return
	}
	// The smallest team that can hold a row in registers, or else the largest: fewer rows then compete for the cache.
	mostSteps := min(max(p.heldPoints/s.lanes.Width, 1), 4*p.steps)
	needed := ceilPower(ceilDiv(length, mostSteps))
	if !s.Columns && needed > s.Group && p.Device.SM > 0 && rows >= p.Device.ComputeUnits {
		s.Group = min(needed, p.groupSize(p.largestGroup), room)
		most = s.Group
	}
	s.Team = max(s.Team, min(needed, most))
	if s.held = s.Team >= needed && !gathers(l.Programs()...); s.held {
		s.Steps = ceilDiv(length, s.Team)
	}
}

// revisited returns the inputs that more than one sweep over the folded points loads.
func revisited(l *kernel.Loop) []expr.Value {
	sweeping, _ := splitStores(l)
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

func foldValues(l *kernel.Loop, folds []int) []expr.Value {
	values := make([]expr.Value, len(folds))
	for i, f := range folds {
		values[i] = l.Folds[f].Value
	}
	return values
}

func gathers(programs ...expr.Value) bool {
	return slices.ContainsFunc(expr.Schedule(programs...), func(v expr.Value) bool { return v.Op() == expr.OpGather })
}

type reductionKernel struct {
	*clgen.Builder
	spread
	Bounds      []kernel.Bound
	Rows        int
	First, End  string // the team's chunks
	Fixed       bool   // they are constants
	Held        *clgen.Body
	Passes      []pass
	Sweep, Once *clgen.Body
}

type pass struct {
	Body  *clgen.Body // gives the new result of each fold
	Folds []fold
}

// fold is a private array of results, one for each of some lanes, that a team combines.
type fold struct {
	b    *clgen.Builder
	Name string
	kernel.Fold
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
	switch {
	case f.Op == expr.OpMul:
		return result.Mul(f.Value)
	case f.Op == expr.OpMin:
		return result.Min(f.Value)
	case f.Op == expr.OpMax:
		return result.Max(f.Value)
	case f.Value.Op() == expr.OpMul:
		return f.Value.Args()[0].FMA(f.Value.Args()[1], result)
	}
	return result.Add(f.Value)
}

// TeamShift returns the logarithm of the team's size.
func (k reductionKernel) TeamShift() int { return log2(k.Team) }

// Lane returns the index of lane e's result.
func (k reductionKernel) Lane() string {
	if k.Columns {
		return "e"
	}
	return "0"
}

// launchReduction adds the launch. If part is an axis, its coordinate picks an equal share of the folded points.
func (p *planner) launchReduction(l *kernel.Loop, s spread, part int) error {
	b := p.builder(l)
	k := reductionKernel{Builder: b, spread: s, Bounds: l.Bounds, Rows: s.rows(l)}
	k.setRange(s.length(l), part)
	given := clgen.Given{}
	if s.held {
		k.Held = b.Body(s.lanes, nil, revisited(l)...)
		given = k.Held.Fetched("held[s]")
	}
	for _, folds := range l.Passes() {
		var pass pass
		var updates []expr.Value
		for _, i := range folds {
			f, result := fold{b, fmt.Sprint("fold", i), l.Folds[i]}, expr.Fold(i, l.Folds[i].Value.Type())
			given[result] = f.Name + "[" + k.Lane() + "]"
			pass.Folds, updates = append(pass.Folds, f), append(updates, f.update(result))
		}
		pass.Body = b.Body(s.lanes, given, updates...)
		k.Passes = append(k.Passes, pass)
	}
	sweeping, once := splitStores(l)
	if len(sweeping) > 0 {
		k.Sweep = b.Storing(s.lanes, given, sweeping)
	}
	if len(once) > 0 {
		k.Once = b.Storing(clgen.Lanes{Axis: s.lanes.Axis, Width: s.KeptLanes()}, given, once)
	}
	return p.launch(b, "reduce", k, s.groups(l), s.Group)
}

func (k *reductionKernel) setRange(length, part int) {
	const largestFixed = 9
	k.First = "0"
	switch {
	case part >= 0:
		share := k.Int("share", ceilDiv(length, k.Sizes[part]))
		k.First = fmt.Sprintf("i%d * %s", part, share)
		k.End = fmt.Sprintf("min(first + %s, %s)", share, k.Int("length", length))
	case k.Team == 1 && k.Columns && len(k.Folded) > 1 && length <= largestFixed && !k.held:
		for _, axis := range k.Folded {
			k.Fix(axis)
		}
		k.End, k.Steps, k.Fixed = strconv.Itoa(length), length, true
	default:
		k.End = k.Int("length", length)
	}
}
