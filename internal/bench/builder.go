package bench

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/godnn/godnn/internal/bench/problem"
	"github.com/godnn/godnn/internal/errs"
	"github.com/godnn/godnn/internal/opfield"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

// A builder translates one problem. It keeps the first error, so that translators need not check each step.
type builder struct {
	problem.Problem

	err     error
	values  map[op.Arg]float64
	dynamic map[op.Arg]int
	post    op.Post // steps that the driver's own flags ask for
}

func (b *builder) invalid(format string, args ...any) {
	b.err = cmp.Or(b.err, errs.Invalid(format, args...))
}

func (b *builder) missing(what string) {
	b.err = cmp.Or(b.err, errs.Unsupported("%s: not implemented", what))
}

func (b *builder) refuseWhatIsMissing() {
	switch {
	case strings.Trim(b.Option("encoding"), ":") != "":
		b.missing("sparse memory")
	case b.Option("grouped") != "":
		b.missing("grouped matmul")
	case strings.Contains(b.Option("attr-rounding-mode"), "stochastic"):
		b.missing("stochastic rounding")
	}
}

// field returns field i of an option. A single field serves every tensor.
func (b *builder) field(option string, i int) string {
	fields := b.Fields(option)
	switch {
	case len(fields) == 1:
		return fields[0]
	case i >= len(fields):
		b.invalid("--%s=%s has no field for tensor %d", option, b.Option(option), i+1)
		return fields[0]
	}
	return fields[i]
}

// tagOrAny returns field i of an option whose missing fields mean any.
func (b *builder) tagOrAny(option string, i int) string {
	return append(b.Fields(option), "any", "any")[i]
}

func (b *builder) dtype(name string) tensor.DType {
	t, err := tensor.ParseDType(strings.TrimSuffix(name, "ean")) // boolean is bool
	if err != nil || t.IsFloat() && t != tensor.F32 && t.Bits() != 16 {
		b.missing("type " + name)
		return tensor.F32
	}
	return t
}

func (b *builder) desc(dtype, tag string, dims ...int) tensor.Desc {
	if tag == "undef" || tag == "" {
		tag = "any"
	}
	return b.checked(tensor.Tagged(b.dtype(dtype), tag, dims...))
}

// strided is desc for the i-th tensor of --strides, which replaces the tag.
func (b *builder) strided(i int, dtype, tag string, dims ...int) tensor.Desc {
	if strides := b.Strides(i); strides != nil {
		return b.checked(tensor.Strided(b.dtype(dtype), dims, strides))
	}
	return b.desc(dtype, tag, dims...)
}

func (b *builder) checked(d tensor.Desc) tensor.Desc {
	b.err = cmp.Or(b.err, d.Err())
	return d
}

// activations returns the dims of a batch of images whose keys are like ic, ih and iw.
func (b *builder) activations(channels, space string) []int {
	return append([]int{b.Size("mb"), b.Size(channels)}, b.Spatial(space)...)
}

// masked returns the dims that a mask selects, with ones elsewhere.
func masked(dims []int, bits int) []int {
	dims = slices.Clone(dims)
	for axis := range dims {
		if bits>>axis&1 == 0 {
			dims[axis] = 1
		}
	}
	return dims
}

// bits resolves a mask for an operand.
func (b *builder) bits(m problem.Mask, arg op.Arg, rank int) int {
	perOC, perOCIC := 2, 3
	switch {
	case b.Driver() == "matmul":
		perOC, perOCIC = 1<<rank>>1, 3<<rank>>2
	case arg == op.Weights && b.Size("g") > 0:
		perOC, perOCIC = 3, 7
	case arg == op.Weights:
		perOC = 1
	}
	return m.Bits(rank, perOC, perOCIC)
}

// withAttributes sets the fields Post, Quant and FPMath, which most operations have.
func (b *builder) withAttributes(o op.Op) op.Op {
	if b.err != nil {
		return o
	}
	dst := opfield.Desc(o, op.Dst)
	if resolved, err := op.Resolve(o); err == nil {
		dst = opfield.Desc(resolved, op.Dst)
	}
	post := b.postOps(dst)
	quant := op.Quant{}
	for _, q := range b.Quants("attr-scales") {
		b.addQuant(quant, o, dst, q, op.Arg.Scales, "f32")
	}
	for _, q := range b.Quants("attr-zero-points") {
		b.addQuant(quant, o, dst, q, op.Arg.ZeroPoints, "s32")
	}
	if b.Backward() && (len(quant) > 0 || len(b.PostOps()) > 0) {
		b.invalid("a backward pass takes no scales, zero points or post-ops")
	}

	if len(post) > 0 && !opfield.Has(o, "Post") || len(quant) > 0 && !opfield.Has(o, "Quant") {
		b.invalid("%s takes no post-ops, scales or zero points", o.Kind())
	}
	o = opfield.With(opfield.With(o, "Post", post), "Quant", quant)
	return opfield.With(o, "FPMath", mathModes[b.Fields("attr-fpmath")[0]])
}

var (
	mathModes = map[string]op.FPMath{"tf32": op.TF32, "bf16": op.BF16, "f16": op.F16, "any": op.BF16}
	quantArgs = map[string]op.Arg{
		"src": op.Src, "src1": op.Src.At(1), "src2": op.Src.At(2), "wei": op.Weights, "dst": op.Dst,
	}
)

func (b *builder) addQuant(
	quant op.Quant, o op.Op, dst tensor.Desc, q problem.Quant, key func(op.Arg) op.Arg, fallbackType string,
) {
	arg := quantArgs[q.Arg]
	if i, err := strconv.Atoi(strings.TrimPrefix(q.Arg, "msrc")); err == nil {
		arg = op.Src.At(i)
	}
	owner := opfield.Desc(o, arg)
	if arg == op.Dst {
		owner = dst
	}
	if q.Mask == "mx" || q.Mask == "dynamic_fp" {
		b.missing("computed dst scales")
	}
	if owner.IsZero() || len(q.Groups) > owner.Rank() {
		b.invalid("%s has no %s with the dimensions to quantize", o.Kind(), q.Arg)
		return
	}
	var dims []int
	if bits := b.bits(q.Mask, arg, owner.Rank()); bits != 0 {
		dims = masked(owner.Dims(), bits)
	}
	for i, group := range q.Groups {
		if axis := len(dims) - len(q.Groups) + i; axis >= 0 && dims[axis] > 1 {
			if group == 0 || dims[axis]%group != 0 {
				b.invalid("groups of %d do not divide dimension %d of %s, which is %v", group, axis, q.Arg, owner)
				return
			}
			dims[axis] /= group
		}
	}
	quant[key(arg)] = b.checked(tensor.Dense(b.dtype(cmp.Or(q.Type, fallbackType)), dims...))
	if q.Value != nil {
		b.values[key(arg)] = *q.Value
	}
}

func (b *builder) postOps(dst tensor.Desc) op.Post {
	post := b.post
	if b.Option("attr-dropout") != "" {
		post = append(post, b.dropout(len(post), dst))
	}
	operand := func(dtype string, m problem.Mask, tag string) tensor.Desc {
		return b.desc(dtype, tag, masked(dst.Dims(), b.bits(m, op.Dst, dst.Rank()))...)
	}
	for _, p := range b.PostOps() {
		var step op.Func
		switch p.Kind {
		case problem.Sum:
			step = op.Accumulate(float32(p.Scale))
			if step.Beta = float32(p.ZeroPoint); p.Type != "" {
				step.Type = b.dtype(p.Type)
			}
		case problem.Eltwise:
			step = b.eltwiseFunc(p.Alg, p.Alpha, p.Beta)
		case problem.Binary:
			step = op.Func{Name: p.Alg}.With(operand(p.Type, p.Mask, p.Tag))
			if p.Alg == "select" {
				step.Operands = append(step.Operands, operand("s8", p.CondMask, p.CondTag))
			}
		case problem.PReLU:
			step = op.Func{Name: "prelu"}.With(operand(p.Type, p.Mask, "any"))
		case problem.Depthwise:
			b.missing("the depthwise post-op")
		}
		post = append(post, step)
	}
	return post
}

// dropout reads PROBABILITY:SEED:TAG:OFFSET. The offset only picks other random numbers, so it is added to the seed.
func (b *builder) dropout(step int, dst tensor.Desc) op.Func {
	numbers := append(b.Floats("attr-dropout"), 0, 0, 0)
	f := op.Dropout(float32(numbers[0]))
	b.values[op.PostArg(step, 0)] = numbers[1] + numbers[3]
	if tag := b.tagOrAny("attr-dropout", 2); tag != "undef" && !b.Backward() {
		f.Operands = append(f.Operands, b.desc("u8", tag, dst.Dims()...))
	}
	return f
}

// eltwiseFunc refuses the parameters that oneDNN refuses.
func (b *builder) eltwiseFunc(alg string, alpha, beta float64) op.Func {
	switch {
	case strings.HasPrefix(alg, "clip") && beta < alpha:
		b.invalid("%s needs alpha <= beta", alg)
	case (alg == "relu_dst" || alg == "elu_dst") && alpha < 0:
		b.invalid("%s needs alpha >= 0", alg)
	}
	return op.Func{Name: strings.TrimSuffix(alg, "_dst"), Alpha: float32(alpha), Beta: float32(beta)}
}

// backward wraps a forward operation. Each gradient has the type and layout of its tensor.
func (b *builder) backward(forward op.Op) op.Op {
	data, parameters := strings.Contains(b.Dir()[4:], "D"), strings.Contains(b.Dir()[4:], "W")
	grads := map[op.Arg]tensor.Desc{}
	if b.err != nil {
		return nil
	}
	// Integers have no gradient, but oneDNN's backward shuffle takes them. It is the inverse shuffle.
	if s, ok := forward.(op.Shuffle); ok && s.Src.DType().IsInt() {
		if _, err := op.Resolve(s); err == nil {
			s.GroupSize = max(s.Src.Dim(s.Axis)/s.GroupSize, 1)
		}
		return s
	}
	for _, o := range op.Operands(forward) {
		var wanted bool
		switch o.Arg {
		case op.Dst, op.DstState, op.DstCell:
			wanted = true
		case op.Weights, op.Bias, op.Scale, op.Shift, op.StateWeights, op.PeepholeWeights, op.ProjectionWeights:
			wanted = parameters
		case op.Src, op.State, op.Cell, op.Scores, op.Queries, op.Keys, op.Values:
			wanted = data
		case op.PostArg(0, 0):
			wanted = len(b.post) > 0 // the addend of batch normalization's flag A
		}
		if wanted {
			grads[o.Arg.Grad()] = o.Desc
		}
	}
	if b.Option("alg") == "round" {
		b.invalid("round has no backward pass")
	}
	return op.Backward{Forward: forward, Grads: grads, FromDst: strings.HasSuffix(b.Option("alg"), "_dst")}
}

// placedInPlace lets the result share the memory of the first input, where benchdnn does.
func (c Case) placedInPlace() (Case, error) {
	in, out := op.Src, op.Dst
	if c.Problem.Backward() {
		in, out = op.Dst.Grad(), op.Src.Grad()
	}
	from, to := opfield.Desc(c.Op, in), opfield.Desc(c.Op, out)
	shared := from
	if from.IsAny() {
		if shared = to; to.IsAny() {
			shared = tensor.Dense(to.DType(), to.Dims()...)
		}
	}
	accumulates := slices.ContainsFunc(c.Problem.PostOps(), func(p problem.PostOp) bool { return p.Kind == problem.Sum })
	if accumulates || from.DType() != to.DType() || !slices.Equal(from.Dims(), to.Dims()) || !to.IsAny() && !to.Equal(shared) {
		return Case{Problem: c.Problem},
			errs.Invalid("running in place needs one descriptor for %v and %v, and no sum post-op", in, out)
	}
	c.inPlace = map[op.Arg]op.Arg{out: in}
	c.Op = op.Rebind(c.Op, func(o op.Operand) tensor.Desc {
		if o.Arg == in || o.Arg == out {
			return shared
		}
		return o.Desc
	})
	return c, nil
}
