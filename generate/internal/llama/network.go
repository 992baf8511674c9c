package llama

import (
	"fmt"

	"github.com/godnn/godnn/generate/internal/decoder"
	"github.com/godnn/godnn/graph"
	"github.com/godnn/godnn/graph/dim"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

// The inputs of the graph. The caches follow: the keys and then the values of each layer, each 1 × heads × capacity × size.
// The outputs are the logits after the last token, a shortlist of them if that is used, and the caches in the same order.
const (
	tokensInput = iota // s32, one for each new token
	turnsInput         // f32, tokens × 2 × size, as rope.fillTurns sets it
	startInput         // s32, the number of tokens in the caches
	firstCache
)

// network builds the graph.
type network struct {
	weights
	*Config
	cacheType                tensor.DType
	quantized                tensor.DType // the type of the matrices, or 0 to keep them as they are stored
	shortlists               bool
	cos, sin, start, lengths graph.Value
}

func (n *network) build() error {
	count, size := dim.Named("tokens"), dim.Of(n.HeadSize)
	tokens := n.Input("tokens", tensor.S32, count)
	turns := n.Input("turns", tensor.F32, count, dim.Of(2), size)
	n.start = n.Input("start", tensor.S32, dim.Of(1))
	n.lengths = n.Apply(op.Add(), n.start, n.Cast(n.Sizes(count), tensor.S32))
	n.cos, n.sin = n.slice(turns, 1, 0, 1), n.slice(turns, 1, 1, 1)

	// Errors in these tables harm the most, so they keep 8 bits.
	tableType := n.quantized
	if tableType != 0 {
		tableType = tensor.S8
	}
	n.Label("embed_tokens")
	tied := n.Tied && n.tie("model.embed_tokens.weight", "lm_head.weight")
	table := n.matrix(n.Width, tableType, part{"model.embed_tokens", n.Vocabulary})
	x := n.lookUp(table, tokens)

	var caches []graph.Value
	for i := 0; i < n.Layers && n.err == nil; i++ {
		layer := fmt.Sprintf("model.layers.%d.", i)
		attended, keys, values := n.attend(n.norm(x, layer+"input_layernorm", n.Width), i, layer+"self_attn.")
		x = n.Apply(op.Add(), n.ifLastLayer(x, i), attended)
		x = n.Apply(op.Add(), x, n.feedForward(n.norm(x, layer+"post_attention_layernorm", n.Width), layer+"mlp."))
		caches = append(caches, keys, values)
	}

	x = n.norm(x, "model.norm", n.Width)
	n.Label("lm_head")
	if !tied {
		table = n.matrix(n.Width, tableType, part{"lm_head", n.Vocabulary})
	}
	logits := n.multiply(x, table, graph.Value{})
	n.Output("logits", logits)
	if n.shortlists {
		n.Label("shortlist")
		decoder.AddShortlist(n.Graph, logits, n.Vocabulary)
	}
	for i, cache := range caches {
		n.Output(fmt.Sprint("cache ", i), cache)
	}
	return n.finish()
}

func (n *network) slice(v graph.Value, axis, start, count int) graph.Value {
	return n.Slice(v, axis, dim.Of(start), dim.Of(count), 1)
}

// ifLastLayer keeps only the last token in the last layer, where the others serve only as keys and values.
func (n *network) ifLastLayer(v graph.Value, layer int) graph.Value {
	if layer < n.Layers-1 {
		return v
	}
	return n.Slice(v, 0, n.count(v).Sub(dim.Of(1)), dim.Of(1), 1)
}

// count returns the number of tokens in a value, or 1 if a fault of the checkpoint has made it invalid.
func (n *network) count(v graph.Value) dim.Dim {
	if !v.IsValid() {
		return dim.Of(1)
	}
	return v.Dims()[0]
}

func (n *network) norm(x graph.Value, name string, size int) graph.Value {
	n.Label(name)
	return n.Op(op.LayerNorm{RMS: true, Epsilon: n.Epsilon}, graph.Args{op.Src: x, op.Scale: n.vector(".weight", part{name, size})})
}

// linear applies some layers to x, and returns their results side by side.
func (n *network) linear(x graph.Value, width int, hasBias bool, layers ...part) graph.Value {
	n.Label(layers[0].name)
	var bias graph.Value
	if hasBias {
		bias = n.vector(".bias", layers...)
	}
	return n.multiply(x, n.matrix(width, n.quantized, layers...), bias)
}

func (n *network) feedForward(x graph.Value, prefix string) graph.Value {
	gate := n.Apply(activations[n.Activation], n.linear(x, n.Width, n.MLPBias, part{prefix + "gate_proj", n.InnerWidth}))
	gated := n.Apply(op.Mul(), n.linear(x, n.Width, n.MLPBias, part{prefix + "up_proj", n.InnerWidth}), gate)
	return n.linear(gated, n.InnerWidth, n.MLPBias, part{prefix + "down_proj", n.Width})
}

// attend returns the result of a layer's attention, and its caches with the new tokens.
func (n *network) attend(x graph.Value, layer int, prefix string) (result, keys, values graph.Value) {
	heads, keyHeads, size := n.Heads, *n.KeyHeads, n.HeadSize
	all := n.linear(x, n.Width, n.projectsBias,
		part{prefix + "q_proj", heads * size}, part{prefix + "k_proj", keyHeads * size}, part{prefix + "v_proj", keyHeads * size})
	all = n.Reshape(all, n.count(x), dim.Of(heads+2*keyHeads), dim.Of(size))
	q, k, v := n.slice(all, 1, 0, heads), n.slice(all, 1, heads, keyHeads), n.slice(all, 1, heads+keyHeads, keyHeads)
	if n.normsHeads {
		q, k = n.norm(q, prefix+"q_norm", size), n.norm(k, prefix+"k_norm", size)
	}

	n.Label(prefix + "attention")
	byHead := func(v graph.Value, heads int) graph.Value {
		return n.Transpose(n.Reshape(v, dim.Of(1), n.count(v), dim.Of(heads), dim.Of(size)), 0, 2, 1, 3)
	}
	cache := func(name string, v graph.Value) graph.Value {
		past := n.Input(prefix+name, n.cacheType, dim.Of(1), dim.Of(keyHeads), dim.Named("capacity"), dim.Of(size))
		return n.Update(past, byHead(v, keyHeads), 2, n.start)
	}
	q = n.ifLastLayer(n.turn(q, heads), layer)
	keys, values = cache("keys", n.turn(k, keyHeads)), cache("values", v)
	attention := op.Attention{Causal: op.CausalBottomRight, Window: n.windows[layer]}
	result = n.Op(attention, graph.Args{op.Queries: byHead(q, heads), op.Keys: keys, op.Values: values, op.Lengths: n.lengths})
	result = n.Reshape(n.Transpose(result, 0, 2, 1, 3), n.count(q), dim.Of(heads*size))
	return n.linear(result, heads*size, n.AttentionBias, part{prefix + "o_proj", n.Width}), keys, values
}

// turn applies the rotary embedding to x, which is tokens × heads × size.
func (n *network) turn(x graph.Value, heads int) graph.Value {
	count, two := n.count(x), dim.Of(2)
	inHalves := func(v graph.Value, heads int) graph.Value {
		return n.Reshape(v, count, dim.Of(heads), two, dim.Of(n.HeadSize/2))
	}
	x = inHalves(x, heads)
	swapped := n.Slice(x, 2, dim.Of(1), two, -1)
	x = n.Apply(op.Add(), n.Apply(op.Mul(), x, inHalves(n.cos, 1)), n.Apply(op.Mul(), swapped, inHalves(n.sin, 1)))
	return n.Reshape(x, count, dim.Of(heads), dim.Of(n.HeadSize))
}
