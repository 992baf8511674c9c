package lower

import (
	"cmp"
	"slices"

	"github.com/godnn/godnn/internal/errs"
	"github.com/godnn/godnn/internal/expr"
	"github.com/godnn/godnn/internal/ints"
	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

// builder collects the kernels and temps of a plan. The first error sticks, so that most steps need not return one.
type builder struct {
	target   Target
	operands []op.Operand
	epilogue Epilogue
	// skipsPost is set while a backward pass runs its forward operation again.
	skipsPost bool

	descs   map[op.Arg]tensor.Desc // with the layouts chosen so far
	buffers map[op.Arg]int
	outputs map[op.Arg]array // where kernels store each output
	staged  map[stagingKey]array
	packed  map[int]bool // the buffers that hold weights in the engine's packing

	temps   []int
	kernels []kernel.Kernel
	closing []func() // the steps that deliver staged outputs, to be run last first
	err     error
}

type stagingKey struct {
	buffer int
	dtype  tensor.DType
}

// maxParts bounds the time that planning and compiling one operation can take.
const maxParts = 1 << 16

func newBuilder(target Target, operands []op.Operand, epilogue Epilogue) *builder {
	b := &builder{
		target: target, operands: operands, epilogue: epilogue,
		descs: map[op.Arg]tensor.Desc{}, buffers: map[op.Arg]int{}, outputs: map[op.Arg]array{},
		staged: map[stagingKey]array{}, packed: map[int]bool{},
	}
	for i, operand := range operands {
		b.buffers[operand.Arg] = i
	}
	b.describe(operands)
	if !epilogue.Program.IsZero() && !b.has(op.Dst) {
		b.fail(errs.Invalid("there is no dst to run an epilogue on"))
	}
	return b
}

// describe records the descriptors of operands, which in a backward pass need not all have a buffer.
func (b *builder) describe(operands []op.Operand) {
	for _, operand := range operands {
		if b.descs[operand.Arg] = operand.Desc; operand.Desc.IsDynamic() {
			b.fail(errs.Invalid("%v is %v, but its dims must be known", operand.Arg, operand.Desc))
		}
	}
}

func (b *builder) fail(err error) { b.err = cmp.Or(b.err, err) }

func (b *builder) add(k kernel.Kernel) {
	if b.err == nil {
		b.kernels = append(b.kernels, k)
	}
}

// affords reports whether a count of what each needs kernels of its own is within the limit, and fails if not.
func (b *builder) affords(count int, what string) bool {
	if count > maxParts {
		b.fail(errs.Unsupported("there are %d %s, above the limit of %d", count, what, maxParts))
	}
	return b.err == nil
}

func (b *builder) plan() (Plan, error) {
	if b.err != nil {
		return Plan{}, b.err
	}
	for _, step := range slices.Backward(b.closing) {
		step()
	}
	for i, operand := range b.operands {
		b.operands[i].Desc = b.desc(operand.Arg)
	}
	return Plan{Operands: b.operands, Temps: b.temps, Kernels: b.kernels}, b.err
}

func (b *builder) has(arg op.Arg) bool { return !b.descs[arg].IsZero() }

func (b *builder) dims(arg op.Arg) []int { return b.descs[arg].Dims() }

// array is a tensor in a buffer: a view whose axes are the tensor's dims. The zero array is an absent operand.
type array struct {
	kernel.View
	dims []int
	// narrow, if set, is the type of less than a byte that stored values must fit.
	narrow tensor.DType
}

func arrayOf(buffer int, d tensor.Desc) array {
	a := array{View: kernel.View{Buffer: buffer, Type: d.DType(), Offset: d.Offset(), Strides: d.Strides()}, dims: d.Dims()}
	stride := 1
	for _, block := range slices.Backward(d.Blocks()) {
		a.Blocks = slices.Insert(a.Blocks, 0, kernel.Block{Axis: block.Axis, Size: block.Size, Stride: stride})
		stride *= block.Size
	}
	return a
}

func (a array) absent() bool { return a.Type == 0 }

// as returns the array with its bits read as another type.
func (a array) as(t tensor.DType) array {
	a.Type = t
	return a
}

// input returns an operand as it lies in memory.
func (b *builder) input(arg op.Arg) array {
	if !b.has(arg) {
		return array{}
	}
	return arrayOf(b.buffers[arg], b.desc(arg))
}

func (b *builder) temp(d tensor.Desc) array {
	b.fail(d.Err())
	b.temps = append(b.temps, d.Size())
	return arrayOf(b.firstTemp()+len(b.temps)-1, d)
}

func (b *builder) firstTemp() int { return len(b.operands) + len(b.epilogue.Operands) }

// storableType returns t, or the type of a byte that holds its values.
func storableType(t tensor.DType) tensor.DType {
	switch {
	case t.Bits() >= 8:
		return t
	case t.IsSigned():
		return tensor.S8
	}
	return tensor.U8
}

// innermostLast orders some axes by the distance between neighbours along them, which step gives.
func innermostLast(axes []int, step func(axis int) int) []int {
	return slices.SortedStableFunc(slices.Values(axes), func(a, b int) int { return cmp.Compare(step(b), step(a)) })
}

// step returns the distance between the first two indices of an axis.
func step(v kernel.View, axis int) int {
	for _, block := range slices.Backward(v.Blocks) {
		if block.Axis == axis {
			return block.Stride
		}
	}
	return max(v.Strides[axis], -v.Strides[axis])
}

// tempLike returns a temp without blocks that nests its dims as an array does.
func (b *builder) tempLike(a array, t tensor.DType) array {
	order := innermostLast(ints.Range(0, len(a.dims)), func(axis int) int { return step(a.View, axis) })
	return b.temp(tensor.Blocked(storableType(t), a.dims, order))
}

// plain returns an input without blocks, copied to a temp if it has any.
func (b *builder) plain(a array) array {
	if len(a.Blocks) == 0 {
		return a
	}
	key := stagingKey{a.Buffer, a.Type}
	if b.staged[key].absent() {
		b.staged[key] = b.tempLike(a, a.Type)
		b.copy(b.staged[key], a)
	}
	return b.staged[key]
}

func (b *builder) copy(dst, src array) {
	n := b.nest()
	at := n.over(dst.dims)
	n.store(dst, n.load(src, at...), at...)
	n.emit()
}

// output returns an array without blocks whose contents reach an operand when the plan ends.
func (b *builder) output(arg op.Arg) array {
	dst := b.blockedOutput(arg)
	if len(dst.Blocks) > 0 {
		temp := b.tempLike(dst, dst.Type)
		temp.narrow = dst.narrow
		b.outputs[arg] = temp
		b.closing = append(b.closing, func() { b.copy(dst, temp) })
	}
	return b.outputs[arg]
}

// blockedOutput is output for a map that indexes each dim by an axis of its own, and so can store into blocks.
func (b *builder) blockedOutput(arg op.Arg) array {
	if dst, ok := b.outputs[arg]; ok || !b.has(arg) {
		return dst
	}
	d, dst := b.desc(arg), b.input(arg)
	if !d.Sums().IsZero() {
		b.closing = append(b.closing, func() { b.fillSums(arg) })
	}
	if d.DType().Bits() < 8 {
		dst = b.widened(arg)
	}
	b.zeroPadding(dst, d.PaddedDims())
	b.outputs[arg] = dst
	return dst
}

// zeroPadding clears the elements that fill the last blocks.
func (b *builder) zeroPadding(a array, padded []int) {
	logical, region := a.dims, slices.Clone(padded)
	a.dims = padded
	for dim, size := range logical {
		if size < padded[dim] && ints.Product(region) > 0 {
			n := b.nest()
			n.store(a, expr.Const(expr.Int, 0), n.over(region)...)
			b.cut(&n.Loop, dim, size, padded[dim], -1)
		}
		region[dim] = size
	}
}

// widened stands in for an output of 4-bit integers: a byte for each element, packed in pairs when the plan ends.
func (b *builder) widened(arg op.Arg) array {
	d, dst := b.desc(arg), b.input(arg)
	count := ints.Product(d.PaddedDims())
	if count == 0 {
		return dst
	}
	last := d.PaddedDims()
	for i := range last {
		last[i]--
	}
	if dst.Offset%2 != 0 || d.Offset(last...)-dst.Offset != count-1 {
		b.fail(errs.Unsupported("%v is %v, but 4-bit results must fill whole bytes, with no gaps", arg, d))
	}
	flat := b.temp(tensor.Dense(storableType(d.DType()), count))
	bytes := array{View: kernel.View{Buffer: dst.Buffer, Type: tensor.U8, Offset: dst.Offset / 2, Strides: []int{1}}}
	bytes.dims = []int{(count + 1) / 2}
	b.closing = append(b.closing, func() {
		for _, part := range []struct{ first, size, nibbles int }{{0, count / 2, 2}, {count / 2, count % 2, 1}} {
			n := b.nest()
			i, pair := n.kept(part.size).shift(part.first), expr.Const(expr.Int, 0)
			for half := range part.nibbles {
				nibble := n.load(flat, i.times(2).shift(half)).And(pair.Const(15))
				pair = nibble.ShiftLeft(pair.Const(float64(4 * half))).Add(pair)
			}
			n.store(bytes, pair, i)
			n.emit()
		}
	})
	dst.Buffer, dst.Type, dst.Offset, dst.narrow = flat.Buffer, flat.Type, 0, d.DType()
	return dst
}

// fillSums computes the sums that follow the elements of an output.
func (b *builder) fillSums(arg op.Arg) {
	d, weights := b.desc(arg), b.input(arg)
	weights.dims = d.PaddedDims() // summing the zeros of the padding too spares a tail
	n := b.nest()
	sums := d.Sums()
	at := n.over(sums.Dims())
	for dim, size := range sums.Dims() {
		if size != d.Dim(dim) {
			at[dim] = n.folded(weights.dims[dim])
		}
	}
	n.store(arrayOf(weights.Buffer, sums), n.sum(n.load(weights, at...)), at...)
	n.emit()
}
