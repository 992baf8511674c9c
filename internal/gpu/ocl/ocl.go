// Package ocl generates kernels in plain OpenCL C 1.2, for any vendor's device.
//
// Each family has a Go file that chooses how to divide the work, and a template of the same name that holds the
// kernel. The templates get their loads, stores and programs from [clgen.Builder].
package ocl

import (
	"embed"
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"text/template"

	"github.com/godnn/godnn/internal/gpu/clgen"
	"github.com/godnn/godnn/internal/kernel"
)

//go:embed *.cl
var files embed.FS

var templates = template.Must(template.ParseFS(files, "*.cl"))

// Generators take every kernel between them. The first that accepts one is the best for it.
var Generators = []clgen.Generator{
	generator("ocl:matvec", (*planner).matVec),
	generator("ocl:narrow", onLoop((*planner).narrow)),
	generator("ocl:contraction", onLoop((*planner).contraction)),
	generator("ocl:sliding", onLoop((*planner).sliding)),
	generator("ocl:long-rows", onLoop((*planner).longRows)),
	generator("ocl:loop", onLoop((*planner).anyLoop)),
	generator("ocl:attention", (*planner).attention),
	generator("ocl:sort", (*planner).sort),
	generator("ocl:stages", (*planner).stages),
}

// The last generator calls the others, so it cannot be in their list from the start.
func init() {
	Generators = append(Generators, generator("ocl:bundle", (*planner).oneByOne))
}

// Packing returns the layout for weights: K innermost, in rows that are padded to whole vectors.
func Packing(w kernel.Weights) kernel.Packing {
	bits := max(w.Type.Bits(), 8)
	if w.Math != kernel.Strict {
		bits = min(bits, 16)
	}
	return kernel.Packing{NBlock: 1, KBlock: clgen.VectorBytes * 8 / bits}
}

// planner adds launches to a dispatch.
type planner struct {
	clgen.Request
	tuning
	dispatch clgen.Dispatch
}

// newPlanner starts a dispatch whose scratch lies beyond any that the kernel itself uses.
func newPlanner(r clgen.Request) *planner {
	p := &planner{Request: r, tuning: usual}
	b := clgen.NewBuilder(r)
	for _, v := range b.Views {
		if v.Buffer == clgen.Scratch {
			p.dispatch.Scratch = max(p.dispatch.Scratch, aligned(v.Type.Bytes(b.Reach(v)+1)))
		}
	}
	return p
}

// Generate returns the dispatch of the first generator that accepts a request.
func Generate(r clgen.Request) (dispatch clgen.Dispatch, err error) {
	var reasons []error
	for _, g := range Generators {
		if dispatch, err = g.Generate(r); err == nil {
			return dispatch, nil
		}
		reasons = append(reasons, fmt.Errorf("%s: %w", g.Name, err))
	}
	return clgen.Dispatch{}, errors.Join(reasons...)
}

func generator(name string, add func(*planner) error) clgen.Generator {
	return clgen.Generator{Name: name, Generate: func(r clgen.Request) (clgen.Dispatch, error) {
		p := newPlanner(r)
		err := add(p)
		return p.dispatch, err
	}}
}

func onLoop(add func(*planner, *kernel.Loop) error) func(*planner) error {
	return func(p *planner) error {
		l, ok := p.Kernel.(*kernel.Loop)
		if !ok {
			return errors.New("not a loop")
		}
		return add(p, unblocked(l))
	}
}

// unblocked drops the blocks that only pad, which may let more axes merge.
func unblocked(l *kernel.Loop) *kernel.Loop {
	if !slices.ContainsFunc(l.Views, func(v kernel.View) bool { return len(v.Blocks) > 0 }) {
		return l
	}
	l = l.Clone()
	l.Views = clgen.NewBuilder(clgen.Request{Kernel: l}).Views
	return l.Simplify()
}

func (p *planner) anyLoop(l *kernel.Loop) error {
	if l.Ordered {
		return p.orderedScatter(l)
	}
	if len(l.Folds) == 0 {
		p.vary(mapVariants)
	} else {
		p.vary(reductionVariants)
	}
	return p.loop(l)
}

// loop plans any simplified loop, or nothing for nil.
func (p *planner) loop(l *kernel.Loop) error {
	switch {
	case l == nil:
		return nil
	case len(l.Folds) > 0:
		return p.reduction(l)
	}
	return p.mapping(l)
}

func (p *planner) builder(k kernel.Kernel) *clgen.Builder {
	r := p.Request
	r.Kernel = k
	return clgen.NewBuilder(r)
}

// productBuilder is for the kernels of product.cl, which have no registers to spare for choosing among pointers.
func (p *planner) productBuilder(k kernel.Kernel) *clgen.Builder {
	b := p.builder(k)
	b.Device.CostlyBuffers = false
	return b
}

// name names the dispatch, unless an earlier launch has.
func (p *planner) name(name string) {
	if p.dispatch.Name == "" {
		p.dispatch.Name = "ocl:" + name + p.suffix
	}
}

func (p *planner) launch(b *clgen.Builder, entry string, data any, groups, groupSize int) error {
	launch, err := b.Launch(templates, entry, data, groups, groupSize)
	p.dispatch.Launches = append(p.dispatch.Launches, launch)
	return err
}

// limitRegisters bounds those of a work-item of the last launch, on NVIDIA.
func (p *planner) limitRegisters(most int) {
	if p.Device.SM > 0 {
		p.dispatch.Launches[len(p.dispatch.Launches)-1].Program.LimitRegisters(most)
	}
}

// groupSize returns a power of two that the device allows, as near to the wanted one as it can be.
func (p *planner) groupSize(wanted int) int { return min(wanted, floorPower(p.Device.MaxGroupSize)) }

func log2(n int) int       { return bits.Len(uint(n)) - 1 }
func floorPower(n int) int { return 1 << log2(n) }
func ceilPower(n int) int  { return 1 << bits.Len(uint(n-1)) }

// last returns the last of some axes, or -1.
func last(axes []int) int {
	if len(axes) == 0 {
		return -1
	}
	return axes[len(axes)-1]
}
