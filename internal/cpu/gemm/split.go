package gemm

import (
	"slices"

	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/cpu/sched"
	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/internal/kernel/expr"
	"github.com/godnn/godnn/tensor"
)

// splitSum returns a folded axis, and a number of equal parts of it, that give work to the threads which the result
// is too small for.
func (p *problem) splitSum() (axis, parts int) {
	const tileRows, leastSum = 6, 2048
	tiles := p.Volume(p.batch) * ints.CeilDiv(p.Volume(p.rows), tileRows) *
		ints.CeilDiv(p.size(p.column), p.ISA.Lanes()*p.ISA.Vectors()/8)
	axis, parts = p.run, 1
	if tiles >= 2*p.Threads || p.Threads == 1 {
		return axis, parts
	}
	wanted := min(ints.CeilDiv(4*p.Threads, tiles), p.Volume(p.Folded())/leastSum)
	for _, candidate := range p.Folded() {
		if p.IsBounded(candidate) || slices.ContainsFunc(p.Views, func(v kernel.View) bool {
			return blockOf(v, candidate).Size > 1 || v.Type.Bits() < 8
		}) {
			continue
		}
		for n := parts + 1; n <= wanted && n < p.size(candidate); n++ {
			if p.size(candidate)%n == 0 {
				axis, parts = candidate, n
			}
		}
	}
	return axis, parts
}

// columnsCollide reports whether the columns of a panel lie so far apart in the result that they would push each
// other out of the cache before their lines are full.
func (p *problem) columnsCollide() bool {
	const wayBytes, ways = 4096, 8
	return slices.ContainsFunc(p.Stores, func(s kernel.Store) bool {
		v := p.Views[s.View]
		return min(p.size(p.column), p.panelWidth())*ints.GCD(v.Type.Bytes(v.Strides[p.column]), wayBytes) > ways*wayBytes
	})
}

// inTwoSteps leaves the sums over some parts of an axis in scratch memory. A second loop adds them, in a fixed
// order, and runs the epilogue, which may be one that a tile cannot.
func (p *problem) inTwoSteps(axis, parts int) (*sched.Job, error) {
	result, sum := &sched.Job{}, expr.Fold(0, p.a.Type())
	first := p.Clone()
	first.Axes[axis].Size /= parts
	first.Axes = append(first.Axes, kernel.Axis{Size: parts})
	for i, v := range first.Views {
		first.Views[i].Strides = append(first.Views[i].Strides, v.Strides[axis]*first.Axes[axis].Size)
	}
	kept := slices.Concat([]int{len(p.Axes)}, p.batch, p.rows, []int{p.column})
	sums := first.Dense(tensor.F32, kept)
	if sum.Type() == expr.Int {
		sums.Type = tensor.S32
	}
	sums.Buffer = result.NewTemporary(p.Views, 4*first.Volume(kept))

	second := first.Clone()
	first.Folds[0].Value, first.Stores = p.a.Mul(p.b), nil
	first.Store(sums, sum)

	for _, folded := range p.Folded() {
		second.Axes[folded].Size = 1
	}
	second.Axes[len(p.Axes)].Folded, second.Bounds = true, nil
	second.Folds[0].Value = second.Load(sums)

	for _, step := range []*kernel.Loop{first, second} {
		part, err := p.Compile(step.Simplify())
		if err != nil {
			return nil, err
		}
		if result.Append(part); step == first {
			result.Name = part.Name + ":two-steps"
		}
	}
	return result, nil
}
