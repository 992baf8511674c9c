package gemm

import (
	"slices"

	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/cpu/sched"
	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/tensor"
)

// splitSum returns a folded axis, and a number of equal parts of it, that give work to the threads which the result
// is too small for.
func (p *problem) splitSum() (axis, parts int) {
	const tileRows, leastSum = 6, 2048
	tiles := p.Volume(p.batch) * ints.CeilDiv(p.Volume(p.rows), tileRows) *
		ints.CeilDiv(p.size(p.column), p.ISA.Lanes()*p.ISA.Vectors()/8)
	axis, parts = p.run, 1
	if tiles >= 2*p.Threads || p.Threads == 1 || p.SrcBlock > 0 { // whose order must not depend on the rows or the threads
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

// inTwoSteps is split-K. The loop that adds the parts also runs the epilogue, which may be one that a tile cannot,
// so even one part has its use.
func (p *problem) inTwoSteps(axis, parts int) (*sched.Job, error) {
	result := &sched.Job{}
	scratch := func(l *kernel.Loop, _ []int, t tensor.DType) kernel.View {
		columnsLast := slices.Concat([]int{len(p.Axes)}, p.batch, p.rows, []int{p.column})
		sums := l.Dense(t, columnsLast)
		sums.Buffer = result.NewTemporary(p.Views, t.Bytes(l.Volume(columnsLast)))
		return sums
	}
	partial, rest := kernel.Split{Parts: parts, Fuse: true, Scratch: scratch}.Apply(p.Loop)
	partial.Folds[0].Value, partial.SrcBlock, rest[0].SrcBlock = p.a.Mul(p.b), p.SrcBlock, 0
	partial, _ = partial.Cut(axis, p.size(axis)/parts)
	for _, step := range []*kernel.Loop{partial, rest[0]} {
		job, err := p.Compile(step.Simplify())
		if err != nil {
			return nil, err
		}
		result.Append(job)
		if step == partial {
			result.Name = job.Name + ":two-steps"
		}
	}
	return result, nil
}
