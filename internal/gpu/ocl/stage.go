package ocl

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/gpu/clgen"
	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/internal/kernel/expr"
)

// MayJoin reports whether a loop can share a launch with any others.
func MayJoin(device clgen.Device, l *kernel.Loop) bool {
	p := newPlanner(clgen.Request{Device: device, Kernel: l, Aligned: true})
	if c, ok := l.Contraction(); ok {
		return p.isMatVec(c)
	}
	return isRegular(l) && l.Volume(l.Kept())*l.Volume(l.Folded()) <= p.groupSize(p.stageGroup)*stageSteps*stageLanes
}

// isRegular reports whether every point of a loop takes part, in any order.
func isRegular(l *kernel.Loop) bool { return len(l.Bounds) == 0 && !l.Ordered && l.Ragged == nil }

// Joins reports whether a bundle takes one launch.
func Joins(device clgen.Device, s *kernel.Bundle) bool {
	p := newPlanner(clgen.Request{Device: device, Kernel: s, Aligned: true})
	if _, err := p.layOutMatVec(s); err == nil {
		return true
	}
	_, err := p.layOutStages(s)
	return err == nil
}

// The most that a work-item of a stage holds in its registers.
const stageSteps, stageLanes, stageWords = 4, 8, 48

// stage is a loop so small that one work-group runs all of it, and loads all of its inputs at once. A subgroup takes
// each row, as in a reduction. A map is one row.
type stage struct {
	*clgen.Builder
	Kept, Swept        []int
	Subgroup, Steps    int
	Rows, Chunks       int
	Loads, Sweep, Once *clgen.Body
	Passes             []pass
	// Meanwhile, if set, is a product that begins with this stage. The stage waits for the kernel before on its behalf.
	Meanwhile *matVecKernel
}

var errNotSmall = errors.New("a loop is too large for one work-group")

// newStage lays out the loop of a builder.
func newStage(b *clgen.Builder, group int) (*stage, error) {
	l := b.Kernel.(*kernel.Loop)
	s := &stage{Builder: b, Kept: l.Kept(), Swept: l.Folded(), Subgroup: group}
	sweeping, once := l.StoresBySweep()
	swept := append(foldValues(l, ints.Range(0, len(l.Folds))), clgen.Values(sweeping)...)
	if len(l.Folds) == 0 {
		s.Kept, s.Swept, sweeping, once, swept = nil, s.Kept, l.Stores, nil, l.Programs()
	}
	lanes := lanesFor(b, last(s.Swept), stageLanes, append(inMemory(b, swept...), touched(b, sweeping)...))
	s.Rows, s.Chunks = l.Volume(s.Kept), l.Volume(s.Swept)/lanes.Width
	if _, isProduct := l.Contraction(); isProduct || !isRegular(l) || s.Rows > group {
		return nil, errNotSmall
	}
	if len(l.Folds) > 0 {
		s.Subgroup = min(ceilPower(s.Chunks), floorPower(group/s.Rows))
	}
	s.Steps, s.Loads = ints.CeilDiv(s.Chunks, s.Subgroup), b.Body(lanes, nil, swept...)
	if s.Steps > stageSteps || s.Steps*s.Loads.Words > stageWords {
		return nil, errNotSmall
	}
	given, results := s.Loads.Fetched("loaded[s]"), clgen.Given{}
	for _, numbers := range l.Passes() {
		folds, updates := declareFolds(b, l, numbers, results, "0")
		maps.Copy(given, results)
		s.Passes = append(s.Passes, pass{Body: b.Body(lanes, given, updates...), Folds: folds})
		if slices.ContainsFunc(folds, func(f fold) bool { return f.bytes() != folds[0].bytes() }) {
			return nil, errors.New("the folds of a pass differ in width")
		}
	}
	if len(sweeping) > 0 {
		s.Sweep = b.Storing(lanes, given, sweeping)
	}
	if len(once) > 0 {
		s.Once = b.Storing(clgen.Scalar, results, once)
	}
	return s, nil
}

// AcrossWarps reports whether a subgroup is several of NVIDIA's warps.
func (s *stage) AcrossWarps() bool { return s.Device.SM >= 30 && s.Subgroup > warp }

// stagedGroup is what the kernels that run stages have in common.
type stagedGroup struct {
	*clgen.Builder
	Group int
	// Exchanged is the bytes for each work-item through which subgroups combine their results.
	Exchanged int

	views int
}

// add lays out one more loop, which has some place in its bundle.
func (g *stagedGroup) add(l *kernel.Loop, place int) (*stage, error) {
	const mostViews = 24 // whose arguments fit in the kilobyte that any device takes
	s, err := newStage(g.AddStage(unblocked(l), place), g.Group)
	if err != nil {
		return nil, err
	}
	for _, pass := range s.Passes {
		g.exchange(pass.Folds, s.Subgroup)
	}
	g.views += len(l.Views)
	if g.views > mostViews || !g.fits() {
		return nil, errors.New("the loops have too many operands, or too large ones")
	}
	return s, nil
}

// exchange makes room for subgroups to combine some folds, unless they can shuffle.
func (g *stagedGroup) exchange(folds []fold, subgroup int) {
	if g.Device.SM < 30 || subgroup > warp {
		g.Exchanged = max(g.Exchanged, len(folds)*folds[0].bytes())
	}
}

func (f fold) bytes() int { return f.Value.Type().DType().Bytes(1) }

func (g *stagedGroup) fits() bool {
	const ofTheDriver = 1024
	return g.LocalBytes()+g.Exchanged*g.Group+ofTheDriver <= g.Device.LocalBytes
}

// stagesKernel is small loops in one launch. Those whose order matters form a chain, which one work-group runs.
type stagesKernel struct {
	stagedGroup
	Chains [][]*stage
}

func (p *planner) stages() error {
	s, ok := p.Kernel.(*kernel.Bundle)
	if !ok {
		return errNoBundle
	}
	k, err := p.layOutStages(s)
	if err != nil {
		return err
	}
	p.name("stages")
	return p.launch(k.Builder, "stages", k, len(k.Chains), k.Group)
}

var errNoBundle = errors.New("not a bundle")

func (p *planner) layOutStages(s *kernel.Bundle) (*stagesKernel, error) {
	k := &stagesKernel{stagedGroup: stagedGroup{Builder: p.builder(s), Group: p.groupSize(p.stageGroup)}}
	for i, l := range s.Loops {
		next, err := k.add(l, i)
		if err != nil {
			return nil, err
		}
		var chain []*stage
		k.Chains = slices.DeleteFunc(k.Chains, func(other []*stage) bool {
			precedes := slices.ContainsFunc(other, func(s *stage) bool { return kernel.Conflict(s.Kernel, l) })
			if precedes {
				chain = append(chain, other...)
			}
			return precedes
		})
		k.Chains = append(k.Chains, append(chain, next))
	}
	return k, nil
}

// oneByOne plans the loops of any bundle, in launches of their own. That is left for memory that is not aligned.
func (p *planner) oneByOne() error {
	s, ok := p.Kernel.(*kernel.Bundle)
	if !ok {
		return errNoBundle
	}
	p.name("bundle")
	for i, l := range s.Loops {
		own, err := Generate(clgen.Request{Device: p.Device, Kernel: l, Aligned: p.Aligned, Stage: i})
		if err != nil {
			return fmt.Errorf("loop %d: %w", i, err)
		}
		p.dispatch.Launches, p.dispatch.Scratch = append(p.dispatch.Launches, own.Launches...), max(p.dispatch.Scratch, own.Scratch)
	}
	return nil
}

// input returns the element of a view.
func input(views []kernel.View, view int) expr.Value {
	return expr.Input(view, expr.TypeOf(views[view].Type))
}
