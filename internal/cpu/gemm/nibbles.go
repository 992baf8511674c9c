package gemm

import (
	"slices"
	"unsafe"

	"github.com/godnn/godnn/internal/cpu/sched"
	"github.com/godnn/godnn/internal/cpu/tile"
	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/internal/kernel/expr"
	"github.com/godnn/godnn/tensor"
)

// longestNibbleRun bounds what a sum loses by having its zero point subtracted last.
const longestNibbleRun = 128

// findNibbles recognizes a few rows times 4-bit weights that suit [tile.Nibbles], and returns their plain load.
func (p *problem) findNibbles() (weights expr.Value, n tile.Nibbles, ok bool) {
	if p.product != tile.Floats || len(p.Bounds) > 0 || p.Volume(p.rows) > 3*tile.MaxDecodedRows ||
		p.size(p.run)%tile.NibblesPerWord != 0 || len(p.Axes) == maxAxes {
		return weights, n, false
	}
	constant := func(v expr.Value) bool {
		return !slices.ContainsFunc(expr.Inputs(v), func(i int) bool { return p.Views[i].Moves(p.run) })
	}
	n = tile.Nibbles{Scale: expr.Const(expr.Float, 1), Zero: expr.Const(expr.Float, 0)}
	for weights = p.b; weights.Op() != expr.OpInput; weights = weights.Args()[0] {
		switch op, args := weights.Op(), weights.Args(); {
		case op == expr.OpMul && constant(args[1]) && weights.Type() == expr.Float && n.Zero.Is(0):
			n.Scale = args[1].Mul(n.Scale)
		case op == expr.OpSub && constant(args[1]) && n.Zero.Is(0):
			n.Zero = args[1].Convert(expr.Float)
		case op != expr.OpConvert || args[0].Type() != expr.Int || weights.Type() != expr.Float:
			return weights, n, false
		}
	}
	o, ok := p.describeSource(p.Views[weights.Index()], p.panelWidth())
	return weights, n, ok && o.Type.Bits() == 4 && o.Group == tile.NibblesPerWord
}

// planNibbles multiplies as [tile.Nibbles] does. Subtracting the zero point last would turn an infinity of A into NaN,
// so the usual product runs instead where a sum of A is not finite.
func (p *problem) planNibbles(weights expr.Value, nibbles tile.Nibbles) (*sched.Job, error) {
	usual, result := *p, &sched.Job{}
	usual.Loop, usual.taps = p.Clone(), slices.Clone(p.taps)
	p.b, p.nibbles = weights, nibbles
	if err := p.stageForNibbles(result); err != nil {
		return nil, err
	}
	staged, run := result.Temporaries[0], p.size(p.run)
	isFinite := func(buffers []unsafe.Pointer) bool {
		elements, total := sched.Slice[float32](buffers[staged.Buffer], 0, staged.Bytes/4), float32(0)
		for sum := run; sum < len(elements); sum += run + 1 {
			total += elements[sum]
		}
		return total*0 == 0
	}
	// This view keeps the other plan's temporaries clear of the staged A.
	usual.Views = append(usual.Views, kernel.View{Buffer: staged.Buffer, Type: tensor.F32, Strides: make([]int, len(usual.Axes))})
	fallback, err := usual.planProduct()
	if err != nil {
		return nil, err
	}
	m, err := newMultiplier(p)
	if err != nil {
		return nil, err
	}
	result.Name = "contraction:" + m.name()
	result.AppendWhen(m.plan(), isFinite)
	result.AppendWhen(fallback, func(buffers []unsafe.Pointer) bool { return !isFinite(buffers) })
	return result, nil
}

// stageForNibbles cuts the run short, and adds the phase that writes A as [tile.Nibbles] needs it.
func (p *problem) stageForNibbles(result *sched.Job) error {
	run := longestNibbleRun
	for p.size(p.run)%run != 0 {
		run -= tile.NibblesPerWord
	}
	p.taps = append(p.taps, len(p.Axes))
	p.Axes = append(p.Axes, kernel.Axis{Size: p.size(p.run) / run, Folded: true})
	p.Axes[p.run].Size = run
	for i, v := range p.Views {
		p.Views[i].Strides = append(p.Views[i].Strides, v.Strides[p.run]*run/blockOf(v, p.run).Size)
	}

	copying := &kernel.Loop{Axes: make([]kernel.Axis, len(p.Axes)), Views: slices.Clone(p.Views)}
	staged := kernel.View{Type: tensor.F32, Strides: make([]int, len(p.Axes))}
	elements := run + 1
	for _, axis := range slices.Backward(slices.Concat(p.batch, p.rows, p.taps, []int{p.column})) {
		copying.Axes[axis].Size = 1
		if p.movesA(axis) {
			copying.Axes[axis].Size, staged.Strides[axis] = p.size(axis), elements
			elements *= p.size(axis)
		}
	}
	copying.Axes[p.run] = p.Axes[p.run]
	staged.Buffer = result.NewTemporary(p.Views, 4*elements)
	sums, index := staged, kernel.View{Buffer: kernel.Counter, Type: tensor.S32, Strides: make([]int, len(p.Axes))}
	sums.Offset, sums.Strides = run, slices.Clone(staged.Strides)
	staged.Strides[p.run], index.Strides[p.run] = 1, 1
	copying.Store(staged, p.a.Mul(tile.NibbleWeight(copying.Load(index))))
	copying.Store(sums, copying.Fold(expr.OpAdd, p.a))
	p.a = p.Load(staged)
	return p.prepend(result, copying)
}
