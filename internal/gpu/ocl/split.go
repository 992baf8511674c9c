package ocl

import (
	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/engine/backend"
	"github.com/godnn/godnn/internal/gpu/clgen"
	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/tensor"
)

// SplitFold applies a [kernel.Split] to the request's loop. It returns the partial loop, whose launch the caller
// puts before those of finish.
func SplitFold(r clgen.Request, parts int) (partial *kernel.Loop, finish clgen.Dispatch, err error) {
	p := newPlanner(r)
	partial, rest := p.split(r.Kernel.(*kernel.Loop), parts)
	err = p.loops(rest)
	return partial, p.dispatch, err
}

// split saves a launch by fusing. The kernel of the partial loop finds the points of each part for itself.
func (p *planner) split(l *kernel.Loop, parts int) (partial *kernel.Loop, rest []*kernel.Loop) {
	return kernel.Split{Parts: parts, Fuse: true, Scratch: p.scratch}.Apply(l)
}

// loops simplifies some loops, and adds their launches.
func (p *planner) loops(loops []*kernel.Loop) error {
	for _, l := range loops {
		if err := p.loop(l.Simplify()); err != nil {
			return err
		}
	}
	return nil
}

// scratch reserves a dense array over some axes of a loop.
func (p *planner) scratch(l *kernel.Loop, axes []int, t tensor.DType) kernel.View {
	v := l.Dense(t, axes)
	v.Buffer, v.Offset = clgen.Scratch, p.dispatch.Scratch/t.Bytes(1)
	p.dispatch.Scratch += aligned(t.Bytes(l.Volume(axes)))
	return v
}

func aligned(bytes int) int { return ints.RoundUp(bytes, backend.Alignment) }
