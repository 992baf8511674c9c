package ocl

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/base/lists"
	"github.com/godnn/godnn/internal/gpu/clgen"
	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/internal/kernel/expr"
	"github.com/godnn/godnn/tensor"
)

// matVecKernel multiplies a matrix whose rows lie along K by a few vectors, at the speed of reading the matrix.
//
// There are usually as many work-groups as the device runs at once, and each has a share of the rows. That makes it cheap for
// each to compute the vectors for itself, into local memory, by the loops that come before the product in a bundle:
// a normalization, say, and a rounding to bytes. The first weights are on their way meanwhile, and in a replay even
// during the kernel before. A bundle may end in several products of one shape, such as the two of a gated layer.
//
//	group 0   | stages | subgroup 0: row 0, row 2 ...    A subgroup takes a row Steps chunks at a time. Each work-item
//	          |        | subgroup 1: row 1, row 3 ...    asks for its next chunk as soon as it has used one.
//	group 1   | stages | ...
type matVecKernel struct {
	stagedGroup
	Stages          []*stage
	Kept, Folded    []int
	Rows, Share     int
	Chunks          int // in a row
	Subgroup, Steps int
	Matrix, Vectors *clgen.Body // load a chunk
	Scalars         *clgen.Body // loads what all chunks have in common
	Terms           []term
	Folds           []fold
	Epilogue        *clgen.Body
	early           []int  // the buffers of the matrix
	family          string // ends the name
}

// term is what a chunk adds to a fold: the sum over its lanes, times the factors that they share, such as scales.
type term struct {
	Type string
	// Lane adds a lane to the sum, unless Dot has the arguments of dot_bytes, which does so for all.
	Lane   *clgen.Body
	Dot    string
	Update *clgen.Body
	Fold   string
}

// isMatVec reports whether a product has one short side, and rows of the other that are adjacent in memory.
func (p *planner) isMatVec(c kernel.Contraction) bool {
	short, long, operand := sides(c)
	if len(c.Batch) > 0 || !isRegular(c.Loop) || len(long) == 0 || c.Volume(short) > p.matVecRows ||
		expr.Contains(expr.OpGather, c.A, c.B) {
		return false
	}
	b := p.builder(c.Loop)
	matrix := heaviest(b, inMemory(b, operand))
	return matrix >= 0 && b.Views[matrix].Strides[last(c.K)] == 1
}

func (p *planner) matVec() error {
	s, ok := p.Kernel.(*kernel.Bundle)
	if l, isLoop := p.Kernel.(*kernel.Loop); isLoop {
		s, ok = &kernel.Bundle{Loops: []*kernel.Loop{l}}, true
	}
	if !ok {
		return errNoContraction
	}
	p.vary(matVecVariants)
	k, err := p.layOutMatVec(s)
	if err != nil {
		return err
	}
	p.name("matvec" + k.family)
	err = p.launch(k.Builder, "matvec", k, ints.CeilDiv(k.Rows, k.Share), k.Group)
	p.dispatch.Launches[0].Early = k.early
	if len(k.Folds) <= overlappingFolds {
		p.limitRegisters(64) // so that the group of the next product can start beside this one
	}
	return err
}

// overlappingFolds is the most sums of a work-item that leave registers for a second group.
const overlappingFolds = 2

var errNoMatVec = errors.New("not a product of a matrix in aligned rows and a few vectors")

func (p *planner) layOutMatVec(s *kernel.Bundle) (*matVecKernel, error) {
	prologue, l, short, err := p.joinProducts(s.WithoutRepeats())
	if err != nil {
		return nil, err
	}
	_, locals := prologue.Buffers()
	l = stageVector(prologue, l, short, min(p.Device.LocalBytes*2/3, p.groupSize(p.stageGroup)*stageSteps*clgen.VectorBytes))
	for _, axis := range short {
		l = unroll(l, axis, l.Axes[axis].Size)
	}
	if axis := last(ints.Without(l.Kept(), short...)); len(l.Folds) > 2 && len(l.Folds) <= p.narrowSide && l.Axes[axis].Size%2 == 0 {
		l = unroll(l, axis, 2) // two rows share the loads of many vectors
	}
	k := &matVecKernel{stagedGroup: stagedGroup{Builder: p.builder(l), Group: p.groupSize(p.stageGroup)}}
	if err := p.layOutRows(k, l, locals); err != nil {
		return nil, err
	}
	_, locals = prologue.Buffers()
	extents := kernel.Extents(prologue)
	for _, buffer := range locals {
		k.Localize(buffer, extents[buffer])
	}
	for _, l := range prologue.Loops {
		next, err := k.add(l, 0)
		if err != nil {
			return nil, err
		}
		k.Stages = append(k.Stages, next)
	}
	if len(k.Stages) > 0 {
		k.Stages[0].Meanwhile = k
	}
	return k, nil
}

// joinProducts returns the products that end a bundle as one loop, with the axes of its short side. The prologue before
// them has only private results, and needs none of theirs.
func (p *planner) joinProducts(s *kernel.Bundle) (prologue *kernel.Bundle, joined *kernel.Loop, short []int, _ error) {
	const mostProducts = 2
	prologue = &kernel.Bundle{}
	var products []*kernel.Loop
	for _, l := range s.Loops {
		l = unblocked(l)
		c, isProduct := l.Contraction()
		if !isProduct {
			_, written := l.Buffers()
			if len(ints.Without(written, s.Private...)) > 0 || !l.Scatter.IsZero() || !l.BadIndex.IsZero() ||
				slices.ContainsFunc(products, func(product *kernel.Loop) bool { return kernel.Conflict(product, l) }) {
				return nil, nil, nil, errors.New("a loop does more than to compute the operands of the products")
			}
			prologue.Loops = append(prologue.Loops, l)
			continue
		}
		own, _, _ := sides(c)
		ok := p.isMatVec(c) && len(products) < mostProducts
		if joined == nil {
			joined, short = l, own
		} else if ok = ok && slices.Equal(own, short) && c.A.Type() == joined.Folds[0].Value.Type(); ok {
			joined, ok = joined.Join(l, s.Private)
		}
		if !ok || len(joined.Passes()) > 1 {
			return nil, nil, nil, errNoMatVec
		}
		products = append(products, l)
	}
	if joined == nil {
		return nil, nil, nil, errNoContraction
	}
	// Other groups may still be reading what one stores.
	read, locals := prologue.Buffers()
	if _, written := joined.Buffers(); len(ints.Without(written, slices.Concat(read, locals)...)) < len(written) {
		return nil, nil, nil, errors.New("a product overwrites what its prologue uses")
	}
	return prologue, joined, short, nil
}

// stageVector gives a product without a prologue one that copies its vectors, if they have at most some bytes.
func stageVector(prologue *kernel.Bundle, l *kernel.Loop, short []int, room int) *kernel.Loop {
	b, long := clgen.NewBuilder(clgen.Request{Kernel: l}), ints.Without(l.Kept(), short...)
	view := heaviest(b, slices.DeleteFunc(inMemory(b, foldValues(l, ints.Range(0, len(l.Folds)))...), func(view int) bool {
		return slices.ContainsFunc(long, l.Views[view].Moves)
	}))
	if len(prologue.Loops) > 0 || view < 0 {
		return l
	}
	v, axes := l.Views[view], slices.Concat(short, l.Folded())
	if v.Type.Bits() < 8 || v.Type.Bytes(l.Volume(axes)) > room {
		return l
	}
	copying, copied := &kernel.Loop{Axes: make([]kernel.Axis, len(l.Axes))}, l.Dense(v.Type, axes)
	for axis, size := range l.Sizes() {
		if copying.Axes[axis].Size = size; slices.Contains(long, axis) {
			copying.Axes[axis].Size = 1
		}
	}
	copied.Buffer = len(kernel.Extents(l))
	copying.Store(copied, copying.Load(v))
	prologue.Loops, l = []*kernel.Loop{copying.Simplify()}, l.Clone()
	l.Views[view] = copied
	return l
}

// layOutRows divides the rows and their chunks. None of the matrix may lie in the local buffers.
func (p *planner) layOutRows(k *matVecKernel, l *kernel.Loop, locals []int) error {
	const widestChunk, leastChunkBits = 32, 64
	k.Kept = slices.DeleteFunc(l.Kept(), func(axis int) bool { return l.Axes[axis].Size == 1 })
	k.Folded, k.Rows = l.Folded(), l.Volume(l.Kept())
	var matrix, vectors, scalars []expr.Value
	for _, view := range inMemory(k.Builder, foldValues(l, ints.Range(0, len(l.Folds)))...) {
		switch v := l.Views[view]; {
		case !slices.ContainsFunc(k.Kept, v.Moves) && !l.Sweeps(view) && !slices.Contains(locals, v.Buffer):
			scalars = append(scalars, input(l.Views, view))
		case !slices.ContainsFunc(k.Kept, v.Moves):
			vectors = append(vectors, input(l.Views, view))
		case slices.Contains(locals, v.Buffer):
			return errNoMatVec
		default:
			matrix = append(matrix, input(l.Views, view))
		}
	}
	views := expr.Inputs(matrix...)
	lanes := lanesFor(k.Builder, last(k.Folded), widestChunk, views)
	if len(views) == 0 || lanes.Width*l.Views[heaviest(k.Builder, views)].Type.Bits() < leastChunkBits {
		return errNoMatVec
	}
	k.early = lists.Map(views, func(view int) int { return l.Views[view].Buffer })
	// The weights must not push code, norms and keys out of the cache, since every token needs those.
	k.Matrix, k.Vectors = k.Body(lanes, nil, matrix...).Streaming(), k.Body(lanes, nil, vectors...)
	k.Scalars = k.Body(clgen.Scalar, nil, scalars...)
	k.Chunks = l.Volume(k.Folded) / lanes.Width

	k.Share = ints.CeilDiv(k.Rows, p.Device.ComputeUnits*p.matVecGroups*p.stageGroup/k.Group)
	if p.Device.Replays && p.Device.SM >= 90 && len(l.Folds) <= overlappingFolds {
		p.balance(k, l.Views[heaviest(k.Builder, views)].Type)
	}
	mostSteps := floorPower(max(p.matVecSteps*(clgen.VectorBytes+4)/4/k.Matrix.Words, 1)) // a chunk may come with a scale
	if k.Rows < p.Device.ComputeUnits/2 && k.Chunks > k.Group*mostSteps {
		return errors.New("so few rows need K to be split among groups")
	}
	// A subgroup is wide enough for coalesced loads, and wider if that gives all work-items some. Beyond a warp it has to
	// wait at barriers, which only a long row repays.
	k.Subgroup = max(floorPower(max(k.Group/k.Share, 1)), min(ceilPower(ints.CeilDiv(k.Chunks, mostSteps)), warp), lineItems)
	k.Subgroup = min(k.Subgroup, max(ceilPower(ints.CeilDiv(k.Chunks, mostSteps)), warp), ceilPower(k.Chunks), k.Group)
	rounds := ints.CeilDiv(k.Chunks, k.Subgroup*mostSteps)
	k.Steps = ints.CeilDiv(k.Chunks, k.Subgroup*rounds)

	results := clgen.Given{}
	k.Folds, _ = declareFolds(k.Builder, l, ints.Range(0, len(l.Folds)), results, "0")
	for i := range k.Folds {
		k.Terms = append(k.Terms, k.term(i, results))
	}
	k.Epilogue = k.Storing(clgen.Scalar, results, l.Stores)
	k.exchange(k.Folds, k.Subgroup)
	if !k.fits() {
		return errors.New("the sums do not fit in local memory")
	}
	return nil
}

// balance is for launches that overlap. Their groups go wherever the kernel ahead has left room, so that a multiprocessor may
// get two of them, and end a third later than the rest. A wide group fills one alone, and small shares even out in a queue.
// Narrow weights gain more from starting early than from a wide group.
func (p *planner) balance(k *matVecKernel, weights tensor.DType) {
	switch rowBytes := 4 * k.Matrix.Words * k.Chunks; {
	case k.Share*rowBytes > 4*p.queuedShare:
		k.Share, k.family = min(ints.RoundUp(ints.CeilDiv(p.queuedShare, rowBytes), k.Group/warp), k.Share), ":queued"
	case k.Share*rowBytes >= p.wideShare && weights.Bits() >= 16:
		k.Group, k.family = p.groupSize(p.largestGroup), ":wide"
	}
}

// factors returns the operands of a product, and of those that are products.
func factors(v expr.Value) []expr.Value {
	if v.Op() != expr.OpMul {
		return []expr.Value{v}
	}
	return append(factors(v.Args()[0]), factors(v.Args()[1])...)
}

func (k *matVecKernel) varies(v expr.Value) bool {
	return slices.ContainsFunc(expr.Inputs(v), func(view int) bool { return k.Views[view].Moves(k.Matrix.Axis) })
}

func (k *matVecKernel) term(number int, results clgen.Given) term {
	f := k.Folds[number]
	t, one := f.Value.Type(), f.Value.Const(1)
	shared, lane := one, one
	var varying []expr.Value
	for _, factor := range factors(f.Value) {
		if k.varies(factor) {
			varying, lane = append(varying, factor), factor.Mul(lane)
		} else {
			shared = factor.Mul(shared)
		}
	}
	// The chunk's own sums stand in its programs as further folds.
	given, result := k.Matrix.Fetched("weights[s]"), term{Type: f.Type(), Fold: f.Name}
	maps.Copy(given, k.Vectors.Fetched("vectors"))
	maps.Copy(given, k.Scalars.Fetched("scalars"))
	maps.Copy(given, results)
	sum := expr.Fold(len(k.Folds), t)
	if dot, zero, ok := k.byteProduct(varying); ok {
		products, total := expr.Fold(len(k.Folds), expr.Int), expr.Fold(len(k.Folds)+1, expr.Int)
		given[products], given[total], result.Dot = "dot.x", "dot.y", dot
		sum = products
		if !zero.Is(0) {
			sum = products.Convert(zero.Type()).Sub(total.Convert(zero.Type()).Mul(zero))
		}
		sum = sum.Convert(t)
	} else {
		given[sum] = "sum"
		f.Value = lane.Rewrite(k.subtractAsFloats)
		result.Lane = k.Body(k.Matrix.Lanes, given, f.update(sum))
	}
	f.Value = sum.Mul(shared)
	result.Update = k.Body(k.Matrix.Lanes, given, f.update(expr.Fold(number, t)))
	return result
}

// isByte reports whether a value is an element of an integer type that has at most 8 bits.
func (k *matVecKernel) isByte(v expr.Value) bool {
	return v.Op() == expr.OpInput && k.Views[v.Index()].Type.IsInt() && k.Views[v.Index()].Type.Bits() <= 8
}

// subtractAsFloats converts a byte before its zero point is taken away. That is as exact, and needs no conversion instruction.
func (k *matVecKernel) subtractAsFloats(v expr.Value) expr.Value {
	if v.Op() != expr.OpConvert || v.Type() != expr.Float || v.Args()[0].Op() != expr.OpSub {
		return v
	}
	x, zero := v.Args()[0].Args()[0], v.Args()[0].Args()[1]
	if !k.isByte(x) || !k.isByte(zero) {
		return v
	}
	return x.Convert(expr.Float).Sub(zero.Convert(expr.Float))
}

// byteProduct recognizes the product of a vector of s8 and a matrix of at most 8 bits, less a zero point that the lanes
// share. It returns the arguments of dot_bytes.
func (k *matVecKernel) byteProduct(varying []expr.Value) (arguments string, zero expr.Value, ok bool) {
	unconverted := func(v expr.Value) expr.Value {
		if v.Op() == expr.OpConvert && v.Type() == expr.Float {
			return v.Args()[0]
		}
		return v
	}
	if len(varying) != 2 || k.Matrix.Width < 8 {
		return "", zero, false
	}
	x, w, zero := unconverted(varying[0]), unconverted(varying[1]), expr.IntConst(expr.Int, 0)
	if w.Op() == expr.OpSub && !k.varies(w.Args()[1]) && (w.Type() == expr.Float || k.isByte(w.Args()[1])) {
		w, zero = unconverted(w.Args()[0]), w.Args()[1]
	}
	vector, inVector := k.Vectors.Packed(x, "vectors")
	matrix, inMatrix := k.Matrix.Packed(w, "weights[s]")
	if !inVector || !inMatrix || !k.isByte(w) || k.Views[x.Index()].Type != tensor.S8 {
		return "", zero, false
	}
	t := k.Views[w.Index()].Type
	return fmt.Sprintf("%s, %s, LANES, %d, %t", vector, matrix, t.Bits(), t.IsSigned()), zero, true
}
