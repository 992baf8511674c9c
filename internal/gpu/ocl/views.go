package ocl

import (
	"slices"

	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/gpu/clgen"
	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/internal/kernel/expr"
)

// inMemory returns the views that some programs load from a buffer.
func inMemory(b *clgen.Builder, programs ...expr.Value) []int {
	return slices.DeleteFunc(expr.Inputs(programs...), func(view int) bool { return b.Views[view].Buffer == kernel.Counter })
}

// touched returns the views that some stores load or write.
func touched(b *clgen.Builder, stores []kernel.Store) []int {
	views := inMemory(b, clgen.Values(stores)...)
	for _, s := range stores {
		views = append(views, s.View)
	}
	return views
}

// heaviest returns the view that covers the most memory, or -1.
func heaviest(b *clgen.Builder, views []int) int {
	best, most := -1, 0.0
	for _, view := range views {
		if size := footprint(b, view); size > most {
			best, most = view, size
		}
	}
	return best
}

func footprint(b *clgen.Builder, view int) float64 {
	size := float64(b.Views[view].Type.Bits())
	for axis, n := range b.Sizes {
		if b.Views[view].Moves(axis) {
			size *= float64(n)
		}
	}
	return size
}

// densest returns the axis along which a view takes its shortest steps, the later of equals, or -1.
func densest(b *clgen.Builder, view int, axes []int) int {
	best := -1
	if view < 0 {
		return best
	}
	strides := b.Views[view].Strides
	for _, axis := range axes {
		if strides[axis] != 0 && b.Sizes[axis] > 1 && (best < 0 || ints.Abs(strides[axis]) <= ints.Abs(strides[best])) {
			best = axis
		}
	}
	return best
}

// lanesFor returns the most lanes along an axis, up to a limit, that take one access of the heaviest view that
// runs along it.
func lanesFor(b *clgen.Builder, axis, limit int, views []int) clgen.Lanes {
	if l, ok := b.Kernel.(*kernel.Loop); axis < 0 || ok && (l.IsPinned(axis) || l.ScattersAlong(axis)) {
		return clgen.Scalar
	}
	views = slices.DeleteFunc(slices.Clone(views), func(view int) bool { return b.Views[view].Strides[axis] != 1 })
	main, size := heaviest(b, views), b.Sizes[axis]
	if main < 0 {
		return clgen.Scalar
	}
	lanes := clgen.Lanes{Axis: axis, Width: widest(b, main, min(limit, size&-size))}
	for !b.Contiguous(main, lanes) {
		lanes.Width /= 2
	}
	return lanes
}

// shifted returns lanes that start wherever a row's memory is aligned, if the given ones are narrow only because rows
// are not. The kernel peels the points before and after. Every view that moves along them has to be misaligned by the
// same amount.
func shifted(b *clgen.Builder, lanes clgen.Lanes, axis int, views []int) clgen.Lanes {
	const fewestChunks = 4 // for which it pays to peel the ends
	views = slices.DeleteFunc(slices.Clone(views), func(view int) bool { return !b.Views[view].Moves(axis) })
	leader := heaviest(b, views)
	if leader < 0 {
		return lanes
	}
	wide := clgen.Lanes{Axis: axis, Width: widest(b, leader, mostLanes), Shifted: true, Leader: leader}
	// Only long rows gain from lanes that are merely twice as wide. Those of floats gain from 64 points on.
	longRow := min(max(16*wide.Width, 64), 128)
	if lanes.Width == wide.Width || 2*lanes.Width == wide.Width && b.Sizes[axis] < longRow ||
		b.Sizes[axis] < fewestChunks*wide.Width ||
		slices.ContainsFunc(views, func(view int) bool { return !b.Contiguous(view, wide) }) {
		return lanes
	}
	return wide
}

// widest returns the elements of a view that one access can take, up to a limit.
func widest(b *clgen.Builder, view, limit int) int {
	return min(limit, clgen.VectorBytes*8/b.Views[view].Type.Bits())
}
