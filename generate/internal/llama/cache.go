package llama

import (
	"context"
	"errors"
	"slices"

	"github.com/godnn/godnn/internal/base/errs"

	"github.com/godnn/godnn"
	"github.com/godnn/godnn/generate/internal/decoder"
	"github.com/godnn/godnn/graph"
	"github.com/godnn/godnn/tensor"
)

// cache implements [decoder.Cache].
type cache struct {
	*Model
	tokens   []int
	computed int // how many of the tokens have their keys and values

	regime      int // of the rotary embedding
	frequencies []float32

	// The graph's inputs and outputs share the memory of the keys and values, which are so updated in place.
	inputs, outputs []*godnn.Memory
	capacity        int
	plan            *graph.Plan // or nil if the inputs have changed

	// These are the first inputs and outputs.
	ids, start          []int32
	turns, logits, rows []float32
	onHost              *godnn.Memory // over the logits
}

// NewCache returns an empty cache.
func (m *Model) NewCache(_ context.Context, source []int) (decoder.Cache, error) {
	if len(source) > 0 {
		return nil, errs.Invalid("the model has no encoder")
	}
	c := &cache{Model: m, inputs: make([]*godnn.Memory, firstCache), outputs: make([]*godnn.Memory, 1)}
	c.start, c.inputs[startInput] = decoder.HostMemory[int32](1)
	c.logits, c.onHost = decoder.HostMemory[float32](1, m.Vocabulary())
	if m.shortlists() {
		c.outputs = append(c.outputs, nil)
		c.rows, c.outputs[1] = decoder.ShortlistMemory()
	}
	return c, nil
}

func (c *cache) ShortlistRows() []float32 { return c.rows }

func (c *cache) Append(ctx context.Context, tokens []int) ([]float32, error) {
	_, err := c.AppendTo(ctx, tokens, c.onHost)
	return c.logits, err
}

func (c *cache) AppendTo(ctx context.Context, tokens []int, logits *godnn.Memory) (_ *godnn.Memory, err error) {
	if logits == nil {
		if logits, err = c.engine.Alloc(c.onHost.Desc()); err != nil {
			return nil, err
		}
	}
	c.outputs[0] = logits
	return logits, c.add(ctx, tokens)
}

func (c *cache) add(ctx context.Context, tokens []int) error {
	if highest := slices.Max(tokens); highest >= c.Vocabulary() {
		return errs.Invalid("token %d is not among the model's %d", highest, c.Vocabulary())
	}
	before := len(c.tokens)
	if err := c.reserve(ctx, before+len(tokens)); err != nil {
		return err
	}
	c.tokens = append(c.tokens, tokens...)
	c.chooseFrequencies(len(tokens))
	for chunk := range slices.Chunk(c.tokens[c.computed:], decoder.ChunkLength) {
		if err := c.run(ctx, chunk); err != nil {
			return errors.Join(err, c.Truncate(before))
		}
		c.computed += len(chunk)
	}
	return nil
}

// chooseFrequencies follows a scaling that depends on the length. Other frequencies outdate the keys, but a dynamic
// scaling changes them with every token, and transformers then keeps the keys.
func (c *cache) chooseFrequencies(added int) {
	rope := &c.config.rope
	regime := rope.regime(len(c.tokens))
	if regime == c.regime {
		return
	}
	if rope.Type != "dynamic" || added > 1 || regime < c.regime {
		c.computed = 0
	}
	c.regime, c.frequencies = regime, rope.frequencies(regime)
}

func (c *cache) run(ctx context.Context, tokens []int) (err error) {
	if len(tokens) != len(c.ids) {
		c.ids, c.inputs[tokensInput] = decoder.HostMemory[int32](len(tokens))
		c.turns, c.inputs[turnsInput] = decoder.HostMemory[float32](len(tokens), 2, c.config.HeadSize)
		c.plan = nil
	}
	if c.plan == nil {
		var descs []tensor.Desc
		for _, input := range c.inputs {
			descs = append(descs, input.Desc())
		}
		if c.plan, err = c.compiled.Plan(descs, nil); err != nil {
			return err
		}
	}
	for i, token := range tokens {
		c.ids[i] = int32(token)
	}
	c.start[0] = int32(c.computed)
	c.config.rope.fillTurns(c.turns, c.frequencies, c.computed)
	return c.plan.Run(ctx, c.inputs, c.outputs)
}

// reserve moves the keys and values to larger memory, unless some tokens fit.
func (c *cache) reserve(ctx context.Context, tokens int) error {
	if tokens <= c.capacity {
		return nil
	}
	capacity := c.capacityFor(tokens)
	old, grown := c.inputs[firstCache:], make([]*godnn.Memory, 2*c.config.Layers)
	stream, err := c.engine.NewStream()
	if err != nil {
		return err
	}
	for i := 0; i < len(grown) && err == nil; i++ {
		if grown[i], err = c.engine.Alloc(c.cacheDesc(capacity)); err == nil && c.computed > 0 {
			err = copyRows(stream, grown[i], old[i], c.computed)
		}
	}
	if err := errors.Join(err, stream.Wait(ctx), stream.Close()); err != nil {
		return errors.Join(err, closeAll(grown))
	}
	err = closeAll(old)
	c.inputs, c.outputs = append(c.inputs[:firstCache], grown...), append(c.outputs[:len(c.outputs)-len(old)], grown...)
	c.capacity, c.plan = capacity, nil
	return err
}

func copyRows(stream *godnn.Stream, to, from *godnn.Memory, rows int) error {
	origin, dims := make([]int, 4), from.Desc().Dims()
	dims[2] = rows
	dst, errDst := to.View(to.Desc().Sub(origin, dims))
	src, errSrc := from.View(from.Desc().Sub(origin, dims))
	if err := errors.Join(errDst, errSrc); err != nil {
		return err
	}
	return stream.Reorder(dst, src)
}

func closeAll(all []*godnn.Memory) (err error) {
	for _, m := range all {
		err = errors.Join(err, m.Close())
	}
	return err
}

func (c *cache) Truncate(n int) error {
	c.tokens, c.computed = c.tokens[:n], min(c.computed, n)
	return nil
}

func (c *cache) Close() error { return closeAll(c.inputs[firstCache:]) }
