package nest

import (
	"cmp"
	"math"
	"slices"

	"github.com/godnn/godnn/internal/cpu/emit"
	"github.com/godnn/godnn/internal/cpu/plan"
	"github.com/godnn/godnn/internal/cpu/vec"
	"github.com/godnn/godnn/internal/errs"
	"github.com/godnn/godnn/internal/expr"
	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/tensor"
)

const none = -1

// Tuning.
const (
	lineElements    = 16     // 32-bit elements in a cache line
	mapVectors      = 4      // in the tile of a map
	rowVectors      = 4      // of one row in the tile of a fold along the lanes
	mostTotals      = 16     // registers that accumulate
	mostTaps        = 16     // along a folded axis that is unrolled
	mostUpdates     = 128    // of accumulators in one unrolled block
	mostBorderTiles = 6      // along one axis
	mostVariants    = 24     // copies of the tile's code
	stepNanos       = 0.3    // for one vector instruction, memory included
	leastCallNanos  = 1000   // dwarfs the cost of a call
	mostCallNanos   = 50_000 // keeps the collector from waiting
)

// level is a loop over one axis in steps of a tile. The tiles from first to end are whole and clear of any border,
// and share their code. Each of the others, the head and the tail, has its own.
type level struct{ axis, size, tile, first, end int }

func (v level) tiles() int { return plan.Ceil(v.size, v.tile) }

func (v level) variants() int { return v.tiles() - max(v.end-v.first-1, 0) }

// schedule is the order and shape in which a loop runs.
type schedule struct {
	*kernel.Loop
	plan.Target
	lanes            int
	steps, lastSteps int  // instructions at each point, and once after the folds
	gathers          bool // whether there are any

	vector, vectors int // the axis along the lanes, and how many vectors of it a tile has
	across, rows    int // the tile's other axis or none, and how many points of it a tile has
	transposed      int // a view that is loaded along across and then turned, or none
	pointNanos      float64

	outer    []int   // kept axes that are walked in Go
	kept     []level // loops in the code, outermost first
	driven   int     // how many of those have their range in the arguments; all but the last run one tile a call
	folded   []int   // loops in the code, outermost first
	unrolled []int   // folded axes, innermost first

	ahead lookahead

	pointers []pointer
	places   []place // by view
}

func newSchedule(t plan.Target, l *kernel.Loop) (*schedule, error) {
	programs := l.Programs()
	s := &schedule{Loop: withSpareAxis(l), Target: t, lanes: t.ISA.Lanes(), across: none, transposed: none}
	s.gathers = slices.ContainsFunc(expr.Schedule(programs...), isGather)
	if err := s.countSteps(programs); err != nil {
		return nil, err
	}
	if err := s.chooseVector(); err != nil {
		return nil, err
	}
	if err := s.chooseTile(); err != nil {
		return nil, err
	}
	s.chooseLevels()
	s.chooseUnrolling()
	if err := s.groupViews(); err != nil {
		return nil, err
	}
	s.chooseLookahead()
	return s, nil
}

func (s *schedule) countSteps(programs []expr.Value) error {
	var atEachPoint, once []expr.Value
	for i, program := range programs {
		if store := i - len(s.Folds); store < 0 || len(s.Folds) == 0 || s.Sweeps(s.Stores[store].View) {
			atEachPoint = append(atEachPoint, program)
		} else {
			once = append(once, program)
		}
	}
	inner, innerErr := emit.Compile(nil, atEachPoint...)
	last, lastErr := emit.Compile(nil, once...)
	s.steps, s.lastSteps = inner.Steps(), last.Steps()
	return cmp.Or(innerErr, lastErr)
}

// withSpareAxis appends a kept axis of size 1, to stand in where no other will do.
func withSpareAxis(l *kernel.Loop) *kernel.Loop {
	l = l.Clone()
	l.Axes = append(l.Axes, kernel.Axis{Size: 1})
	for i := range l.Views {
		l.Views[i].Strides = append(l.Views[i].Strides, 0)
	}
	return l
}

func (s *schedule) spare() int { return len(s.Axes) - 1 }

func (s *schedule) size(axis int) int { return s.Axes[axis].Size }

// bound returns the number of the bound that an axis is in, or none.
func (s *schedule) bound(axis int) int {
	return slices.IndexFunc(s.Bounds, func(b kernel.Bound) bool { return b.Kept == axis || b.Folded == axis })
}

func (s *schedule) isStored(view int) bool {
	return slices.ContainsFunc(s.Stores, func(store kernel.Store) bool { return store.View == view })
}

// level cuts an axis into tiles. It gives up on a wide border, leaving every tile with code of its own.
func (s *schedule) level(axis, tile int) level {
	v := level{axis: axis, size: s.size(axis), tile: tile, end: s.size(axis) / tile}
	if !s.IsBounded(axis) {
		return v
	}
	b := s.Bounds[s.bound(axis)]
	first, end := 0, v.size
	for _, tap := range []int{0, s.size(b.Folded) - 1} {
		from, to := b.Swapped().Range(tap, v.size)
		first, end = max(first, from), min(end, to)
	}
	if v.first, v.end = plan.Ceil(first, tile), end/tile; v.first >= v.end {
		v.first, v.end = 0, 0
	}
	return v
}

// taps returns how many points of a folded axis are unrolled when a kept axis is part of the tile.
func (s *schedule) taps(axis int) int {
	if axis == none || !s.IsBounded(axis) {
		return 1
	}
	return s.size(s.Bounds[s.bound(axis)].Folded)
}

// canTile reports whether the borders of a kept axis are narrow enough to be built into tiles.
func (s *schedule) canTile(axis, tile int) bool {
	return s.taps(axis) <= mostTaps && s.level(axis, tile).variants() <= mostBorderTiles
}

func (s *schedule) chooseVector() error {
	least := math.Inf(1)
	for axis := range slices.Backward(s.Axes) {
		if cost := s.cost(axis); cost < least {
			s.vector, least = axis, cost
		}
	}
	if s.pointNanos = least * stepNanos; math.IsInf(least, 1) {
		return errs.Unsupported("4-bit elements are not adjacent, or do not start on a byte")
	}
	return nil
}

// cost estimates the instructions for one point if the lanes lie along an axis.
func (s *schedule) cost(axis int) float64 {
	size, folded := s.size(axis), s.Axes[axis].Folded
	if s.IsBounded(axis) && (folded || s.gathers || !s.canTile(axis, s.lanes)) {
		return math.Inf(1)
	}
	perVector, perPoint, foldVolume := float64(s.steps+len(s.Folds)), 0.0, float64(s.Volume(s.Folded()))
	perVector += float64(s.lastSteps) / foldVolume
	for view := range s.Views {
		if cost := s.accessCost(view, axis); len(s.Folds) == 0 || s.Sweeps(view) {
			perVector += cost
		} else {
			perVector += cost / foldVolume
		}
	}
	if folded {
		const acrossLanes = 10
		perPoint = acrossLanes * float64(len(s.Folds)) / foldVolume
	}
	return perPoint + perVector*float64(plan.Ceil(size, s.lanes))/float64(size)
}

func (s *schedule) accessCost(view, axis int) float64 {
	v, n := s.Views[view], min(s.size(axis), s.lanes)
	switch stride := v.Strides[axis]; {
	case v.Type.Bits() < 8 && !startsOnBytes(v, axis):
		return math.Inf(1)
	case stride == 0 || v.Buffer == kernel.Counter:
		return 1
	case stride == 1:
		return 2
	case s.isStored(view):
		return 2 * float64(n)
	case stride == 2 && v.Type.Bits() == 32 && n == s.lanes:
		return 4
	case s.turnAxis(view, axis) != none:
		return s.turnCost(axis, s.turnAxis(view, axis))
	default:
		return 1.5 * float64(n)
	}
}

// startsOnBytes reports whether every vector of a 4-bit view along an axis is a run of whole bytes.
func startsOnBytes(v kernel.View, axis int) bool {
	for other, stride := range v.Strides {
		if other != axis && stride%2 != 0 {
			return false
		}
	}
	return v.Strides[axis] == 1 && v.Offset%2 == 0
}

// turnCost is the cost of a vector that is loaded along across and transposed.
func (s *schedule) turnCost(vector, across int) float64 {
	return float64(min(s.size(vector), s.lanes)+2*s.lanes) / float64(min(s.size(across), s.lanes))
}

// turnAxis returns the axis along which a map had better load a view, to transpose it afterwards, or none.
func (s *schedule) turnAxis(view, vector int) int {
	v := s.Views[view]
	across := slices.Index(v.Strides, 1)
	if len(s.Folds) > 0 || s.gathers || !s.BadIndex.IsZero() || s.isStored(view) || v.Buffer == kernel.Counter ||
		v.Type == tensor.Bool || across == none || uint(v.Strides[vector]) <= 1 ||
		s.turnCost(vector, across) > float64(min(s.size(vector), s.lanes)) {
		return none
	}
	return across
}

// tileVectors returns how many vectors a tile may have in all.
func (s *schedule) tileVectors() int {
	if len(s.Folds) == 0 {
		return mapVectors
	}
	widest := 0
	for _, folds := range s.Passes() {
		widest = max(widest, len(folds))
	}
	free := s.ISA.Vectors() - vec.Scratch - emit.FreeRegisters
	return min(free/widest, max(min(free&^1, mostTotals)/widest, 1))
}

func (s *schedule) chooseTile() error {
	budget, available := s.tileVectors(), plan.Ceil(s.size(s.vector), s.lanes)
	if budget == 0 {
		return errs.Unsupported("%d folds are more than the registers hold", len(s.Folds))
	}
	for view := range s.Views {
		if across := s.turnAxis(view, s.vector); across != none {
			s.transposed, s.across, s.rows = view, across, min(lineElements, s.size(across))
			s.vectors = min(lineElements/s.lanes, available)
			return nil
		}
	}
	others := slices.DeleteFunc(s.Kept(), func(axis int) bool { return axis == s.vector || axis == s.spare() })
	if len(others) > 0 {
		s.across = others[len(others)-1]
	}
	s.vectors = min(s.preferredVectors(budget), budget, available)
	s.rows = min(budget, max(mostUpdates/(s.taps(s.vector)*s.taps(s.across)), 1)) / s.vectors
	if s.across == none || min(s.rows, s.size(s.across)) <= 1 || !s.canTile(s.across, s.rows) {
		s.across, s.rows = none, 1
	} else { // as few tiles, but more alike
		s.rows = plan.Ceil(s.size(s.across), plan.Ceil(s.size(s.across), s.rows))
	}
	return nil
}

// preferredVectors leaves room in the tile for several rows where they share loads or hide latency.
func (s *schedule) preferredVectors(budget int) int {
	const bytesPerElement, rowsInL1 = 4, 8
	switch {
	case s.IsBounded(s.vector):
		return 1
	case s.across == none || len(s.Folds) == 0:
		return budget
	case s.Axes[s.vector].Folded && s.Volume(s.Folded())*bytesPerElement*rowsInL1 <= s.L1:
		return rowVectors
	case s.Axes[s.vector].Folded || !s.rowsShareLoads():
		return budget
	case s.exceedsCaches() || s.IsBounded(s.across) && abs(s.Bounds[s.bound(s.across)].KeptStep) > 1:
		return max(budget/2, 1) // longer runs of memory are worth more than the few loads that rows would share
	default:
		return 2
	}
}

func (s *schedule) rowsShareLoads() bool {
	for view, v := range s.Views {
		if s.Sweeps(view) && v.Moves(s.vector) && !v.Moves(s.across) {
			return true
		}
	}
	return s.IsBounded(s.across)
}

func (s *schedule) tileOf(axis int) int {
	switch axis {
	case s.vector:
		return s.vectors * s.lanes
	case s.across:
		return s.rows
	default:
		return 1
	}
}

// keptOrder returns the kept axes, outermost first. Of the tile's axes, one that needs no loop goes outside.
func (s *schedule) keptOrder() []int {
	tile := []int{s.across, s.vector}
	order := slices.DeleteFunc(s.Kept(), func(axis int) bool { return slices.Contains(tile, axis) || axis == s.spare() })
	if s.size(s.vector) <= s.tileOf(s.vector) {
		slices.Reverse(tile)
	}
	for _, axis := range tile {
		if axis != none && !s.Axes[axis].Folded {
			order = append(order, axis)
		}
	}
	return order
}

func (s *schedule) nanos() float64 {
	return s.pointNanos * float64(s.Volume(s.Kept())) * float64(s.Volume(s.Folded()))
}

// chooseLevels takes kept axes into the code, from the inside, until a call is long enough.
// It stops early where one step of the outermost would be too long to balance the threads.
func (s *schedule) chooseLevels() {
	const stepsPerThread = 16
	longest := min(max(s.nanos()/float64(stepsPerThread*s.Threads), leastCallNanos), mostCallNanos)
	s.outer = s.keptOrder()
	for variants := 1; len(s.outer) > 0; s.outer = s.outer[:len(s.outer)-1] {
		axis := s.outer[len(s.outer)-1]
		v, inTile := s.level(axis, s.tileOf(axis)), axis == s.vector || axis == s.across
		call := s.nanos() / float64(s.Volume(s.outer))
		variants *= v.variants()
		if !inTile && (call >= leastCallNanos && len(s.kept) > 0 || variants > mostVariants) {
			break
		}
		if inTile && len(s.kept) > 0 && s.kept[0].tiles() > 1 && call*float64(v.tile) > longest {
			s.driven++
		}
		s.kept = slices.Insert(s.kept, 0, v)
	}
	if len(s.kept) == 0 {
		s.kept = []level{s.level(s.spare(), 1)}
	}
	s.driven++
}

// isDriven reports whether the range of a bound's folded axis is an argument.
func (s *schedule) isDriven(b kernel.Bound) bool { return slices.Contains(s.outer, b.Kept) }

// chooseUnrolling unrolls the folded axes whose range differs within a tile, or else a short innermost one.
func (s *schedule) chooseUnrolling() {
	for _, axis := range slices.Backward(s.Folded()) {
		unroll := len(s.unrolled) == 0 && len(s.folded) == 0 && !s.Axes[s.vector].Folded &&
			s.size(axis) <= mostTaps && s.size(axis)*s.vectors*s.rows*(1+s.steps/8) <= mostUpdates
		if s.IsBounded(axis) {
			kept := s.Bounds[s.bound(axis)].Kept
			unroll = kept == s.vector || kept == s.across
		}
		if unroll {
			s.unrolled = append(s.unrolled, axis)
		} else if axis != s.vector {
			s.folded = slices.Insert(s.folded, 0, axis)
		}
	}
	if s.Axes[s.vector].Folded {
		s.folded = append(s.folded, s.vector)
	}
}
