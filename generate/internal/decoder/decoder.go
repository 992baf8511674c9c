// Package decoder runs sequences of tokens through a language model, for any number of goroutines. It keeps their caches
// within a budget, and makes their prompts take turns. Their single tokens share steps by graph.WithBatching.
package decoder

import (
	"context"
	"errors"
	"fmt"

	"github.com/godnn/godnn"
)

// ChunkLength is the most tokens that a [Cache] is given at once, unless its model has a method of that name.
const ChunkLength = 256

// Tokens is the name of an input of tokens.
const Tokens = "input_ids"

// Model is a language model's network. It is safe for concurrent use, and should be compiled with graph.WithBatching.
type Model interface {
	// NewCache returns an empty cache. The source is the input of the model's encoder, and nil if it has none.
	// An encoder that takes no tokens runs on zeros, which serves to time the decoder.
	NewCache(ctx context.Context, source []int) (Cache, error)
	// CacheBytes returns the memory that a cache holds once it has had some tokens, its spare room included.
	CacheBytes(tokens int) int
	// ContextLength returns the most tokens that a cache can hold, or 0 if no limit is known.
	ContextLength() int
	// Vocabulary returns the number of logits, or 0 if that is not known.
	Vocabulary() int
	// EncoderInput returns the name of what the model's encoder takes, which for text is [Tokens], or "" if it has none.
	EncoderInput() string
	// Close frees the weights.
	Close() error
}

// Cache is what a model keeps of one sequence. It has one user at a time.
type Cache interface {
	// Append adds 1 to [ChunkLength] tokens, within the context length, and returns the logits after the last. They
	// are the caller's until the next Append, even if the cache is closed. After an error the cache is as it was.
	Append(ctx context.Context, tokens []int) ([]float32, error)
	// Truncate keeps only the first n tokens.
	Truncate(n int) error
	// Close frees the cache's memory.
	Close() error
}

// Options holds the settings of a [Decoder].
type Options struct {
	// CacheBudget bounds the bytes of all caches together. With 0 it is a quarter of the engine's memory, which a lone
	// sequence may exceed.
	CacheBudget int
	// Engine is the model's, or nil for the CPU.
	Engine *godnn.Engine
}

// Decoder hands out the sequences of a model. It is safe for concurrent use.
type Decoder struct {
	model       Model
	chunkLength int
	budget      budget
	short, long lane
	shortlister *shortlister // or nil
}

// New returns a decoder, which owns the model.
func New(model Model, o Options) *Decoder {
	d := &Decoder{model: model, chunkLength: ChunkLength, short: make(lane, 1), long: make(lane, 1)}
	if m, ok := model.(interface{ ChunkLength() int }); ok {
		d.chunkLength = m.ChunkLength()
	}
	if UsesShortlist(o.Engine, model.Vocabulary()) {
		d.shortlister = &shortlister{engine: o.Engine}
	}
	d.budget = budget{limit: o.CacheBudget, yields: o.CacheBudget == 0, holders: map[*holder]bool{}}
	if o.CacheBudget == 0 {
		d.budget.limit = memoryOf(o.Engine) / 4
	}
	return d
}

func memoryOf(engine *godnn.Engine) int {
	if engine == nil {
		var err error
		if engine, err = godnn.Open("cpu"); err != nil {
			return 0 // then no model has opened on it either
		}
		defer engine.Close()
	}
	return engine.Device().MemoryBytes
}

// lane lets one chunk of a prompt run at a time, in the order of arrival. A chunk keeps all threads busy, so more at once
// would only take more memory, and more time from those who decode.
type lane chan struct{}

// inTurn does the work on some tokens. Short prompts have a lane of their own, so that they wait for no long chunk.
// A single token lets the short ones that came before it finish, so that their sequences join its steps from the start.
func (d *Decoder) inTurn(ctx context.Context, tokens int, work func() error) error {
	l := d.short
	if tokens > ChunkLength/4 {
		l = d.long
	}
	select {
	case l <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	if tokens <= 1 {
		<-l
	} else {
		defer func() { <-l }()
	}
	return work()
}

// ContextLength returns the most tokens that a sequence can hold, or 0 if no limit is known.
func (d *Decoder) ContextLength() int { return d.model.ContextLength() }

// Close closes the model. Its sequences then fail with [godnn.ErrClosed].
func (d *Decoder) Close() error {
	return errors.Join(d.budget.close(), d.shortlister.close(), d.model.Close())
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %w", godnn.ErrInvalid, fmt.Errorf(format, args...))
}
