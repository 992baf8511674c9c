package zoo

import (
	"fmt"
	"math"

	"github.com/godnn/godnn/graph"
	"github.com/godnn/godnn/graph/dim"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

// The "base" size, which BERT and ViT share.
const (
	layers = 12
	heads  = 12
	hidden = 768
)

func (b *builder) normalize(x graph.Value, epsilon float32) graph.Value {
	return b.Op(op.LayerNorm{Epsilon: epsilon},
		graph.Args{op.Src: x, op.Scale: b.uniform(1, 0.05, hidden), op.Shift: b.uniform(0, 0.02, hidden)})
}

// attend is self-attention over x, which is batch×tokens×hidden.
func (b *builder) attend(x, mask graph.Value, tokens graph.Dim) graph.Value {
	project := func() graph.Value {
		return b.Transpose(b.Reshape(b.linear(x, hidden), batch, tokens, dim.Of(heads), dim.Of(hidden/heads)), 0, 2, 1, 3)
	}
	y := b.Op(op.Attention{}, graph.Args{op.Queries: project(), op.Keys: project(), op.Values: project(), op.Mask: mask})
	return b.linear(b.Reshape(b.Transpose(y, 0, 2, 1, 3), batch, tokens, dim.Of(hidden)), hidden)
}

func (b *builder) feedForward(x graph.Value) graph.Value {
	return b.linear(b.Apply(op.GELU(), b.linear(x, 4*hidden)), hidden)
}

func (b *builder) firstToken(x graph.Value) graph.Value {
	return b.Reshape(b.Slice(x, 1, dim.Of(0), dim.Of(1), 1), batch, dim.Of(hidden))
}

func bertBase(b *builder) {
	const vocabulary, positions, epsilon = 30522, 512, 1e-12
	tokens := dim.Named("tokens")
	ids := b.Input("input_ids", tensor.S64, batch, tokens)
	seen := b.Input("attention_mask", tensor.S64, batch, tokens)
	segments := b.Input("token_type_ids", tensor.S64, batch, tokens)
	embed := func(rows int, indices graph.Value) graph.Value {
		return b.Op(op.Gather{}, graph.Args{op.Src: b.uniform(0, 0.02, rows, hidden), op.Indices: indices})
	}
	b.Label("embeddings")
	x := b.Apply(op.Add(), embed(vocabulary, ids), embed(2, segments))
	x = b.normalize(b.Apply(op.Add(), x, b.Slice(b.uniform(0, 0.02, positions, hidden), 0, dim.Of(0), tokens, 1)), epsilon)
	b.Label("mask")
	mask := b.Apply(op.Func{Name: "select"}, b.Scalar(tensor.F32, 0), b.Scalar(tensor.F32, -math.MaxFloat32), seen)
	mask = b.Reshape(mask, batch, dim.Of(1), dim.Of(1), tokens)
	for layer := range layers {
		b.Label(fmt.Sprintf("layer%d", layer))
		x = b.normalize(b.Apply(op.Add(), b.attend(x, mask, tokens), x), epsilon)
		x = b.normalize(b.Apply(op.Add(), b.feedForward(x), x), epsilon)
	}
	b.Output("last_hidden_state", x)
	b.Label("pooler")
	b.Output("pooler_output", b.Apply(op.Tanh(), b.linear(b.firstToken(x), hidden)))
}

func viTB16(b *builder) {
	const side, patch, patches, epsilon = 224, 16, 196, 1e-6
	image := b.Input("image", tensor.F32, batch, dim.Of(3), dim.Of(side), dim.Of(side))
	b.Label("patches")
	x := b.Op(op.Conv{Stride: []int{patch, patch}}, graph.Args{
		op.Src:     image,
		op.Weights: b.uniform(0, 1/math.Sqrt(3*patch*patch), hidden, 3, patch, patch),
		op.Bias:    b.uniform(0, 0.02, hidden),
	})
	x = b.Transpose(b.Reshape(x, batch, dim.Of(hidden), dim.Of(patches)), 0, 2, 1)
	x = b.Concat(1, b.Expand(b.uniform(0, 0.02, hidden), batch, dim.Of(1), dim.Of(hidden)), x)
	x = b.Apply(op.Add(), x, b.uniform(0, 0.02, patches+1, hidden))
	for layer := range layers {
		b.Label(fmt.Sprintf("layer%d", layer))
		x = b.Apply(op.Add(), b.attend(b.normalize(x, epsilon), graph.Value{}, dim.Of(patches+1)), x)
		x = b.Apply(op.Add(), b.feedForward(b.normalize(x, epsilon)), x)
	}
	b.Label("classifier")
	b.Output("logits", b.linear(b.normalize(b.firstToken(x), epsilon), classes))
}
