package gemm

import (
	"math"
	"slices"

	"github.com/godnn/godnn/internal/cpu/sched"
	"github.com/godnn/godnn/internal/cpu/tile"
	"github.com/godnn/godnn/internal/cpu/vec"
	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/internal/kernel/expr"
	"github.com/godnn/godnn/tensor"
)

// This file chooses how elements are multiplied, and the packing of weights that suits it.

// Packing returns the layout in which kernels read weights in place.
func Packing(isa vec.ISA, w kernel.Weights) kernel.Packing {
	if isa == vec.Portable || w.Src.IsFloat() && w.Type.IsFloat() && hasFewColumns(isa, w.N, w.Taps, w.K) {
		return kernel.Packing{NBlock: 1, KBlock: 1}
	}
	product, ok := denseProduct(isa, w.Src, w.Type, w.K)
	if !ok && w.Src.IsInt() {
		product = tile.Pairs
	}
	packing := kernel.Packing{NBlock: tile.Width(fitted(isa, product, w.N), product, w.N), KBlock: 1}
	if w.Batch > 1 && w.Taps > 1 && w.Type.Bits() >= 8 && groupsOf(product, w.N, w.K).PerVector(isa) > 1 {
		packing.NBlock, packing.BatchInside = 1, true
	}
	switch {
	case w.Type.Bits() == 4 && w.K%tile.NibblesPerWord == 0:
		packing.KBlock = tile.NibblesPerWord
	case ok || w.Type.Bits() == 8:
		packing.KBlock = product.Depth()
	}
	return packing
}

// hasFewColumns reports whether a sum for each column, with the lanes along the run, is less work than one tile.
// Such sums load a weight for each product, so they gain less once the weights outgrow the first-level cache.
func hasFewColumns(isa vec.ISA, columns, taps, run int) bool {
	const leastSum, cachedWeights = 64, 8192
	most := 4
	if columns*taps*run > cachedWeights {
		most = 2
	}
	return columns <= most && run >= isa.Lanes() && taps*run >= leastSum
}

// fitted returns narrower vectors if the columns fit one of them. Some processors take twice as long for wide ones.
func fitted(isa vec.ISA, product tile.Product, columns int) vec.ISA {
	if product == tile.Floats {
		return isa.Narrowed(columns)
	}
	return isa
}

// denseProduct returns the product that takes runs of two types without widening them, if there is one.
// Only bytes of unlike signs bear a half-filled word, in which whatever follows A must meet zeros in B.
func denseProduct(isa vec.ISA, a, b tensor.DType, run int) (tile.Product, bool) {
	switch {
	case isa.HasDot(tensor.BF16, tensor.BF16) && a == tensor.BF16 && b == tensor.BF16 && run%2 == 0:
		return tile.Halves, true
	case !isa.HasDot(tensor.U8, tensor.S8) || b != tensor.U8 && b != tensor.S8 || a == b && run%4 != 0:
	case a == tensor.U8:
		return tile.Quads, true
	case a == tensor.S8:
		return tile.SignedQuads, true
	}
	return tile.Floats, false
}

// chooseProduct returns the densest product that is exact.
func (p *problem) chooseProduct() tile.Product {
	a, b := p.narrowest(p.a), p.narrowest(p.b)
	dense, ok := denseProduct(p.ISA, a, b, p.size(p.run))
	filled := !p.IsBounded(p.run) && p.mainView(p.a).Moves(p.run)
	switch {
	case ok && filled && (dense != tile.Halves || p.paysToPair()):
		return dense
	case p.a.Type() == expr.Float:
		return tile.Floats
	case filled && a.Bits() <= 16 && b.Bits() <= 16:
		return tile.Pairs
	}
	return tile.Ints
}

// paysToPair reports whether the floats of B lie in pairs, or can be paired quickly and serve many rows.
func (p *problem) paysToPair() bool {
	const leastRows = 32
	b := p.mainView(p.b)
	return blockOf(b, p.run).Size == 2 || len(b.Blocks) == 0 && b.Strides[p.column] == 1 && p.Volume(p.rows) >= leastRows
}

// narrowest returns the smallest type that is known to hold every value of an operand.
func (p *problem) narrowest(v expr.Value) tensor.DType {
	if v.Type() == expr.Float {
		if v.Op() == expr.OpInput {
			return p.Views[v.Index()].Type
		}
		return tensor.F32
	}
	low, high := p.interval(v)
	for _, t := range []tensor.DType{tensor.S8, tensor.U8, tensor.S16} {
		if lowest, highest := t.Range(); low >= lowest && high <= highest {
			return t
		}
	}
	return tensor.S32
}

// interval returns limits to the values of an Int.
func (p *problem) interval(v expr.Value) (low, high float64) {
	switch v.Op() {
	case expr.OpConst:
		return v.Float(), v.Float()
	case expr.OpInput:
		return p.Views[v.Index()].Type.Range()
	case expr.OpAdd, expr.OpSub, expr.OpMin, expr.OpMax:
		xLow, xHigh := p.interval(v.Args()[0])
		yLow, yHigh := p.interval(v.Args()[1])
		limits := map[expr.Op][2]float64{
			expr.OpAdd: {xLow + yLow, xHigh + yHigh}, expr.OpMin: {min(xLow, yLow), min(xHigh, yHigh)},
			expr.OpSub: {xLow - yHigh, xHigh - yLow}, expr.OpMax: {max(xLow, yLow), max(xHigh, yHigh)},
		}[v.Op()]
		if limits[0] >= math.MinInt32 && limits[1] <= math.MaxInt32 {
			return limits[0], limits[1]
		}
	}
	return tensor.S32.Range()
}

// opposeSigns serves bytes of one sign, which no instruction multiplies. The kernel flips the top bit of B, which
// moves it by 128, and the epilogue takes back 128 times the sum of A's row. This adds the phase that finds those sums.
func (p *problem) opposeSigns(result *sched.Job) error {
	if p.flipsB = p.product.Depth() == 4 && p.narrowest(p.a) == p.narrowest(p.b); !p.flipsB {
		return nil
	}
	summing := p.Clone()
	var kept []int
	for _, axis := range slices.Concat(p.batch, p.rows, []int{p.column}) {
		if slices.Contains(p.rows, axis) || p.movesA(axis) {
			kept = append(kept, axis)
		} else {
			summing.Axes[axis].Size = 1
		}
	}
	sums := summing.Dense(tensor.S32, kept)
	sums.Buffer = result.NewTemporary(p.Views, 4*summing.Volume(kept))
	sum, moved := expr.Fold(0, expr.Int), 128.0
	if p.narrowest(p.b) == tensor.U8 {
		moved = -moved
	}
	summing.Folds[0].Value, summing.Stores = p.a, nil
	summing.Store(sums, sum.Times(moved))

	corrected := sum.Sub(p.Load(sums))
	for i, store := range p.Stores {
		p.Stores[i].Value = store.Value.Rewrite(func(v expr.Value) expr.Value {
			if v == sum {
				return corrected
			}
			return v
		})
	}
	return p.prepend(result, summing)
}

func (p *problem) movesA(axis int) bool {
	return slices.ContainsFunc(expr.Inputs(p.a), func(i int) bool { return p.Views[i].Moves(axis) })
}
