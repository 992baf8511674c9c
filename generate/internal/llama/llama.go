// Package llama builds the language models of the Llama family (llama, mistral, qwen2 and qwen3) from a config.json and
// safetensors, on package graph.
package llama

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"os"

	"github.com/godnn/godnn/internal/base/errs"

	"github.com/godnn/godnn"
	"github.com/godnn/godnn/generate/internal/decoder"
	"github.com/godnn/godnn/graph"
	"github.com/godnn/godnn/internal/safetensors"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

// Options holds the settings of [Open].
type Options struct {
	Engine *godnn.Engine
	FPMath op.FPMath
	// Weights is S8 or S4 to quantize the matrices, or 0 to keep them as they are stored.
	Weights tensor.DType
	// Capacity is the number of tokens that a cache has room for from the start.
	Capacity int
}

// Model implements [decoder.Model].
type Model struct {
	config        *Config
	engine        *godnn.Engine
	compiled      *graph.Compiled
	cacheType     tensor.DType
	leastCapacity int
}

// Open compiles the network whose weights are in some safetensors files.
func Open(ctx context.Context, config *Config, paths []string, o Options) (*Model, error) {
	tensors := map[string]safetensors.Tensor{}
	for _, path := range paths {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		if err := addTensors(tensors, file); err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
	}
	cacheTypes := map[op.FPMath]tensor.DType{op.F16: tensor.F16, op.BF16: tensor.BF16}
	m := &Model{config: config, engine: o.Engine, cacheType: cmp.Or(cacheTypes[o.FPMath], tensor.F32)}
	m.leastCapacity = cmp.Or(o.Capacity, decoder.ChunkLength)
	n := network{Config: config, cacheType: m.cacheType, quantized: o.Weights, shortlists: m.shortlists()}
	n.weights = weights{Graph: new(graph.Graph), unused: tensors}
	err := n.build()
	if err == nil {
		m.compiled, err = n.Compile(ctx, o.Engine, graph.WithFPMath(o.FPMath), graph.WithBatching())
	}
	if err != nil {
		return nil, err
	}
	return m, nil
}

func addTensors(all map[string]safetensors.Tensor, file *os.File) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	tensors, err := safetensors.Read(file, info.Size())
	for name := range tensors {
		if _, ok := all[name]; ok {
			err = errors.Join(err, errs.Invalid("another file has %s too", name))
		}
	}
	maps.Copy(all, tensors)
	return err
}

func (m *Model) shortlists() bool {
	return decoder.UsesShortlist(m.engine, m.Vocabulary())
}

// Vocabulary returns the number of logits.
func (m *Model) Vocabulary() int { return m.config.Vocabulary }

// EncoderInput returns "", for there is no encoder.
func (*Model) EncoderInput() string { return "" }

// ContextLength returns the most tokens that a cache can hold.
func (m *Model) ContextLength() int { return m.config.contextLength }

// ChunkLength asks for a whole prompt at once if its length changes the rotary embedding.
func (m *Model) ChunkLength() int {
	if m.config.rope.regime(m.ContextLength()) > 1 {
		return math.MaxInt
	}
	return decoder.ChunkLength
}

// CacheBytes returns the memory that a cache holds once it has had some tokens.
func (m *Model) CacheBytes(tokens int) int {
	return 2 * m.config.Layers * m.cacheDesc(m.capacityFor(tokens)).Size()
}

// capacityFor doubles, so that few plans serve all lengths.
func (m *Model) capacityFor(tokens int) int {
	capacity := m.leastCapacity
	for capacity < tokens {
		capacity *= 2
	}
	return min(capacity, m.ContextLength())
}

func (m *Model) cacheDesc(capacity int) tensor.Desc {
	return tensor.Dense(m.cacheType, 1, *m.config.KeyHeads, capacity, m.config.HeadSize)
}

// Close frees the weights.
func (m *Model) Close() error { return m.compiled.Close() }
