package lower

import (
	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/internal/kernel/expr"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

// heads has the indices of an attention's batch and heads, on the side of the queries and on that of the keys.
type heads struct{ queries, keys []index }

// heads adds the batch axes. Where several heads of queries share one of keys, they are two axes.
func (n *nest) heads(o op.Attention) heads {
	var h heads
	for dim, size := range o.Queries.Dims()[:o.Queries.Rank()-2] {
		groups := o.Keys.Dim(dim)
		members := size / max(groups, 1)
		var group, member index
		if groups != 1 {
			group = n.kept(groups)
		}
		if members != 1 {
			member = n.kept(members)
		}
		h.queries, h.keys = append(h.queries, group.times(members).plus(member)), append(h.keys, group)
	}
	return h
}

func (h heads) query(row, column index) []index { return join([]index{row, column}, h.queries...) }
func (h heads) key(row, column index) []index   { return join([]index{row, column}, h.keys...) }

// diagonal returns how far past its own index a causal query sees.
func diagonal(o op.Attention) int {
	if o.Causal == op.CausalBottomRight {
		return o.Lookahead + o.Keys.Dim(-2) - o.Queries.Dim(-2)
	}
	return o.Lookahead
}

// score scales, caps and masks the dot product of a query and a key. It also returns the elements that it loaded of
// the mask and the bias.
func (n *nest) score(o op.Attention, dot expr.Value, at ...index) (s expr.Value, loaded map[op.Arg]expr.Value) {
	s = dot.Times(float64(o.Scale))
	if limit := float64(o.SoftCap); limit != 0 {
		s = dot.Times(float64(o.Scale) / limit).Tanh().Times(limit)
	}
	loaded = map[op.Arg]expr.Value{}
	for _, arg := range maskArgs {
		if !n.b.has(arg) {
			continue
		}
		x := n.load(n.b.plain(n.b.input(arg)), at...)
		loaded[arg] = x
		if arg == op.Mask && x.Type() == expr.Bool {
			s = x.Select(s, s.Const(float64(o.Fill)))
		} else {
			s = s.Add(x.Convert(s.Type()))
		}
	}
	return s, loaded
}

var maskArgs = []op.Arg{op.Mask, op.Bias}

// attentionInputs returns the queries, keys and values, as the kernel can view them.
func (b *builder) attentionInputs(o op.Attention) (queries, keys, values array) {
	for _, arg := range []op.Arg{op.Queries, op.Keys, op.Values, op.Mask, op.Bias, op.Dst} {
		if b.follow(arg, tensor.Desc{}); b.descs[arg].DType() == tensor.F64 {
			b.fail(errs.Unsupported("%v is f64, but attention computes in f32", arg))
		}
	}
	if o.Queries.Dim(-1) == 0 {
		b.fail(errs.Unsupported("queries is %v, which has no depth", o.Queries))
	}
	return b.dequantized(op.Queries), b.dequantized(op.Keys), b.dequantized(op.Values)
}

func (b *builder) attention(o op.Attention) {
	queries, keys, values := b.attentionInputs(o)
	dst := b.output(op.Dst)
	result, unseen := dst, o.Keys.Dim(-2) == 0
	if !b.storesAsIs(o.Post) || !dst.Type.IsFloat() || unseen {
		result = b.tempLike(dst, tensor.F32)
	}
	if ints.Product(dst.dims) > 0 && !unseen {
		n := b.nest()
		h := n.heads(o)
		query, key := n.kept(o.Queries.Dim(-2)), n.kept(o.Keys.Dim(-2))
		depth, valueDepth := n.kept(o.Queries.Dim(-1)), n.kept(o.Values.Dim(-1))
		n.load(queries, h.query(query, depth)...)
		n.load(keys, h.key(key, depth)...)
		n.load(values, h.key(key, valueDepth)...)
		n.load(result, h.query(query, valueDepth)...)
		score, _ := n.score(o, expr.Fold(0, expr.Float), h.query(query, key)...)
		k := &kernel.Attention{Views: n.Views, Score: score, Guard: kernel.Guard(o.Guard), Math: kernel.Math(o.FPMath)}
		if o.Causal != op.NotCausal && diagonal(o) < o.Keys.Dim(-2)-1 {
			k.Causal, k.Diagonal = true, diagonal(o)
		}
		k.Sizes = n.Sizes()
		b.add(k)
	}
	if result.Buffer != dst.Buffer {
		n := b.nest()
		at, v := n.over(dst.dims), expr.Const(expr.Float, 0)
		if !unseen {
			v = n.load(result, at...)
		}
		n.finish(o.Post, v, at...)
	}
}
