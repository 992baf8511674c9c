package nest

import (
	"slices"

	"github.com/godnn/godnn/internal/cpu/emit"
	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/internal/kernel/expr"
	"github.com/godnn/godnn/tensor"
)

// axisSet has a bit for each axis that a value depends on, and one more if it needs the result of a fold.
type axisSet uint64

const afterFold axisSet = 1 << maxAxes

func setOf(axes ...int) (set axisSet) {
	for _, axis := range axes {
		if axis != none {
			set |= 1 << axis
		}
	}
	return set
}

// hoist is the values that are computed before a loop and kept in the spill area.
type hoist struct {
	values  []expr.Value
	program *emit.Program
}

// stage is one program of the loop. Its outputs are the values of its folds, then those of its stores.
type stage struct {
	before  hoist // what does not change along the folded axes
	program *emit.Program
	folds   []int
	stores  []kernel.Store
	views   []int // that it loads or stores
	fetches []int // the views that it prefetches
}

// stages is a loop's programs in the order in which a tile runs them.
type stages struct {
	*schedule
	dependence expr.Map[axisSet]
	saved      []expr.Value // hoisted so far
	stashed    expr.Value   // what the last pass leaves in the destination of the sweep, if anything
	err        error

	beforeTiles hoist // what does not change along the innermost kept axis
	passes      []stage
	sweep, once stage
}

func newStages(s *schedule) (*stages, error) {
	g := &stages{schedule: s}
	inner := s.kept[len(s.kept)-1]
	if !s.foldsRows && (inner.end-inner.first > 1 || len(s.kept) <= s.driven) {
		g.beforeTiles = g.hoist(s.Programs(), setOf(inner.axis)|setOf(s.Folded()...)|afterFold)
	}
	sweeps, once := s.StoresBySweep()
	passes := s.Passes()
	for i, folds := range passes {
		var stash []kernel.Store
		if i == len(passes)-1 {
			stash = g.stash(folds, sweeps)
		}
		g.passes = append(g.passes, g.stage(folds, stash, true))
		if stash != nil {
			g.stashed, g.saved = stash[0].Value, append(g.saved, stash[0].Value)
		}
	}
	g.sweep, g.once = g.stage(nil, sweeps, true), g.stage(nil, once, false)
	g.assignPrefetches()
	return g, g.err
}

// assignPrefetches gives each view to the last pass that uses it, so that waiting for memory overlaps with work.
func (g *stages) assignPrefetches() {
	all := []*stage{&g.once, &g.sweep}
	for i := range g.passes {
		all = append(all, &g.passes[i])
	}
	for view := range g.Views {
		for _, s := range slices.Backward(all) {
			if slices.Contains(s.views, view) && g.streams(view) {
				s.fetches = append(s.fetches, view)
				break
			}
		}
	}
}

func (g *stages) stage(folds []int, stores []kernel.Store, swept bool) stage {
	s := stage{folds: folds, stores: stores}
	var outputs []expr.Value
	for _, fold := range folds {
		outputs = append(outputs, g.Folds[fold].Value)
	}
	for _, store := range stores {
		outputs, s.views = append(outputs, store.Value), append(s.views, store.View)
	}
	if !swept && !g.BadIndex.IsZero() {
		outputs = append(outputs, g.BadIndex)
	}
	if len(outputs) == 0 {
		return s
	}
	if swept && len(g.folded) > 0 && !g.foldsRows {
		s.before = g.hoist(outputs, setOf(g.Folded()...))
	}
	s.program, s.views = g.compile(outputs), append(s.views, g.loads(outputs, expr.Value{})...)
	return s
}

func (g *stages) isSaved(v expr.Value) bool { return slices.Contains(g.saved, v) }

func (g *stages) compile(outputs []expr.Value) *emit.Program {
	p, err := emit.Compile(g.isSaved, outputs...)
	if err != nil {
		g.err = err
	}
	return p
}

// depends returns the axes along which a value changes.
func (g *stages) depends(v expr.Value) axisSet {
	set, ok := g.dependence.Get(v)
	if ok {
		return set
	}
	for _, arg := range v.Args() {
		set |= g.depends(arg)
	}
	if v.Op() == expr.OpInput || isGather(v) {
		for axis, stride := range g.Views[v.Index()].Strides {
			if stride != 0 {
				set |= setOf(axis)
			}
		}
		for _, b := range g.Bounds { // outside the bound the element may not exist, so its load must stay inside
			if set&setOf(b.Kept) != 0 && g.Views[v.Index()].Buffer != kernel.Counter {
				set |= setOf(b.Folded)
			}
		}
	} else if v.Op() == expr.OpFold {
		set = g.depends(g.Folds[v.Index()].Value)&^setOf(g.Folded()...) | afterFold
		for _, b := range g.Bounds {
			set |= setOf(b.Kept)
		}
	}
	g.dependence.Add(v, set)
	return set
}

// walk visits each value once from the outputs down, stopping at what is saved and where visit returns false.
func (g *stages) walk(outputs []expr.Value, visit func(expr.Value) bool) {
	var seen expr.Map[struct{}]
	for pending := append(make([]expr.Value, 0, 64), outputs...); len(pending) > 0; pending = pending[1:] {
		v := pending[0]
		if _, ok := seen.Get(v); !ok && !g.isSaved(v) {
			seen.Add(v, struct{}{})
			if visit(v) {
				pending = append(pending, v.Args()...)
			}
		}
	}
}

// loads returns the views that the outputs load, other than for the sake of one value.
func (g *stages) loads(outputs []expr.Value, except expr.Value) (views []int) {
	g.walk(outputs, func(v expr.Value) bool {
		if v != except && (v.Op() == expr.OpInput || isGather(v)) {
			views = append(views, v.Index())
		}
		return v != except
	})
	return views
}

// hoist picks the largest parts of the outputs that depend on none of some axes.
func (g *stages) hoist(outputs []expr.Value, varying axisSet) (h hoist) {
	const mostSlots = 64
	g.walk(outputs, func(v expr.Value) bool {
		if g.depends(v)&varying != 0 {
			return true
		}
		if v.Op() > expr.OpFold && (len(g.saved)+len(h.values)+1)*g.rows*g.vectors <= mostSlots {
			h.values = append(h.values, v)
		}
		return false
	})
	if len(h.values) > 0 {
		h.program = g.compile(h.values)
	}
	g.saved = append(g.saved, h.values...)
	return h
}

// stash returns a store that leaves a costly value of the last pass, such as softmax's exponentials, where the
// sweep is going to write. The destination may be a source too, so the sweep must need nothing else from memory.
func (g *stages) stash(folds []int, sweeps []kernel.Store) []kernel.Store {
	if len(sweeps) != 1 || g.Views[sweeps[0].View].Type != tensor.F32 {
		return nil
	}
	outputs := []expr.Value{sweeps[0].Value}
	for _, v := range expr.Schedule(g.Folds[folds[0]].Value) {
		if v.Op() > expr.OpBitcast && g.depends(v)&setOf(g.Folded()...) != 0 &&
			slices.Contains(expr.Schedule(outputs...), v) && !slices.ContainsFunc(g.loads(outputs, v), g.Sweeps) {
			return []kernel.Store{{View: sweeps[0].View, Value: v}}
		}
	}
	return nil
}
