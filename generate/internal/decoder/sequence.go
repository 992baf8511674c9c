package decoder

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"

	"github.com/godnn/godnn"
	"github.com/godnn/godnn/onnx"
)

// Sequence is a growing list of tokens, with its cache. It has one user at a time.
//
// Its cache may be evicted between calls. It is then computed again in the same chunks, since their lengths choose the
// kernels, and so the last bits of the logits.
type Sequence struct {
	decoder *Decoder
	source  []int
	tokens  []int
	chunks  []chunk
	closed  bool

	resident       residentLogits
	holder         *holder
	done, cached   int // the chunks that the cache has had, and its length
	room, roomSize int // some tokens, and the bytes of a cache for them
}

// chunk is tokens that ran at once. Its last ones may have been cut off since.
type chunk struct {
	start  int
	tokens []int
	reach  int // the greatest length up to its end
}

// NewSequence returns an empty sequence, which costs nothing until its first Append. The source is the input of the
// model's encoder, and nil if it has none.
func (d *Decoder) NewSequence(source []int) *Sequence {
	s := &Sequence{decoder: d, source: slices.Clone(source), holder: &holder{wake: make(chan struct{}, 1)}}
	runtime.AddCleanup(s, func(h *holder) { _ = d.budget.free(h) }, s.holder)
	return s
}

// Len returns the number of tokens.
func (s *Sequence) Len() int { return len(s.tokens) }

// Tokens returns the tokens, which the caller must not change. They are valid until the next Append.
func (s *Sequence) Tokens() []int { return slices.Clip(s.tokens) }

// Append adds any number of tokens, and returns the logits after the last. The caller may change them, and they are
// valid until the next Append. It waits while the budget has no room for the cache. After an error, or if ctx ends
// first, the sequence is as it was. Past the context length the error matches [onnx.ErrContextLength].
func (s *Sequence) Append(ctx context.Context, tokens []int) ([]float32, error) {
	return s.AppendFor(ctx, tokens, nil)
}

// AppendFor is [Sequence.Append] for a caller who may need only the greatest logits. Where it saves a transfer, they are
// offered to suffices, unless that is nil. If it accepts them, no logits are returned.
func (s *Sequence) AppendFor(ctx context.Context, tokens []int, suffices func(Shortlist) bool) ([]float32, error) {
	defer runtime.KeepAlive(s)
	if err := s.check(tokens); err != nil {
		return nil, err
	}
	length := s.Len()
	s.add(tokens)
	logits, err := s.compute(ctx, suffices != nil && s.decoder.shortlister != nil)
	if err == nil && logits == nil {
		logits, err = s.resident.fetch(ctx, s.decoder.shortlister, suffices)
	}
	if err != nil {
		return nil, errors.Join(err, s.Truncate(length))
	}
	return logits, nil
}

func (s *Sequence) check(tokens []int) error {
	switch limit := s.decoder.ContextLength(); {
	case s.closed:
		return fmt.Errorf("the sequence: %w", godnn.ErrClosed)
	case len(tokens) == 0:
		return invalid("no tokens were given")
	case slices.Min(tokens) < 0:
		return invalid("%d is not a token", slices.Min(tokens))
	case limit > 0 && s.Len()+len(tokens) > limit:
		return invalid("%d more tokens after %d would go %w of %d", len(tokens), s.Len(), onnx.ErrContextLength, limit)
	}
	return nil
}

func (s *Sequence) add(tokens []int) {
	for piece := range slices.Chunk(slices.Clone(tokens), s.decoder.chunkLength) {
		s.chunks = append(s.chunks, chunk{s.Len(), piece, max(s.reach(), s.Len()+len(piece))})
		s.tokens = append(s.tokens, piece...)
	}
}

func (s *Sequence) reach() int {
	if len(s.chunks) == 0 {
		return 0
	}
	return s.chunks[len(s.chunks)-1].reach
}

// cacheBytes returns the memory that the chunks need. It asks the model only once in a while.
func (s *Sequence) cacheBytes() int {
	const granule = 64
	model, room := s.decoder.model, (s.reach()+granule-1)/granule*granule
	if limit := model.ContextLength(); limit > 0 {
		room = min(room, limit)
	}
	if room != s.room {
		s.room, s.roomSize = room, model.CacheBytes(room)
		if len(s.source) > 0 { // cross-attention has a row for each of its tokens, too
			s.roomSize += model.CacheBytes(len(s.source))
		}
	}
	return s.roomSize
}

// compute runs the chunks that the cache lacks. It returns no logits if it may leave them on the engine, and has.
func (s *Sequence) compute(ctx context.Context, mayStay bool) (logits []float32, err error) {
	d, h := s.decoder, s.holder
	if err := d.budget.acquire(ctx, h, s.cacheBytes()); err != nil {
		return nil, err
	}
	defer d.budget.release(h)
	if h.cache == nil {
		s.done, s.cached = 0, 0
		if err := s.newCache(ctx); err != nil {
			return nil, err
		}
	}
	for ; s.done < len(s.chunks); s.done++ {
		if err := s.rewind(); err != nil {
			return nil, err
		}
		if logits, err = s.run(ctx, s.chunks[s.done].tokens, mayStay); err != nil {
			return nil, err
		}
	}
	return logits, nil
}

func (s *Sequence) newCache(ctx context.Context) error {
	return s.decoder.inTurn(ctx, len(s.source), func() error {
		cache, err := s.decoder.model.NewCache(ctx, s.source)
		if err == nil {
			s.holder.cache = cache
		}
		return err
	})
}

// rewind cuts the cache back to where the next chunk starts. One that cannot be cut, as a recurrent layer's, starts anew.
func (s *Sequence) rewind() error {
	start := s.chunks[s.done].start
	if start == s.cached {
		return nil
	}
	err := s.holder.cache.Truncate(start)
	if errors.Is(err, godnn.ErrUnsupported) && start > 0 {
		tokens := s.tokens
		s.tokens, s.chunks, s.done = nil, nil, 0
		s.add(tokens)
		return s.rewind()
	}
	if err == nil {
		s.cached = start
	}
	return err
}

func (s *Sequence) run(ctx context.Context, tokens []int, mayStay bool) (logits []float32, err error) {
	err = s.decoder.inTurn(ctx, len(tokens), func() (err error) {
		if cache, ok := s.holder.cache.(ResidentCache); ok && mayStay {
			s.resident.memory, err = cache.AppendTo(ctx, tokens, s.resident.memory)
			if listing, ok := cache.(ListingCache); ok {
				s.resident.rows = listing.ShortlistRows()
			}
		} else {
			logits, err = s.holder.cache.Append(ctx, tokens)
		}
		return err
	})
	if err == nil {
		s.cached += len(tokens)
	}
	return logits, err
}

// Truncate keeps only the first n tokens.
func (s *Sequence) Truncate(n int) error {
	if n < 0 || n > s.Len() {
		return invalid("cannot cut a sequence of %d tokens back to %d", s.Len(), n)
	}
	kept, _ := slices.BinarySearchFunc(s.chunks, n, func(c chunk, n int) int { return c.start - n })
	s.tokens, s.chunks, s.done = s.tokens[:n], s.chunks[:kept], min(s.done, kept)
	return nil
}

// Rest tells that a generation has ended. The cache stays for the next, unless others need its memory.
// Without it they get that only after a second.
func (s *Sequence) Rest() { s.decoder.budget.rest(s.holder) }

// Close frees the cache. Closing twice does nothing.
func (s *Sequence) Close() error {
	s.closed = true
	return errors.Join(s.decoder.budget.free(s.holder), s.resident.close())
}
