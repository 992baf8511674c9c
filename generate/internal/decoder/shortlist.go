package decoder

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"sync"

	"github.com/godnn/godnn"
	"github.com/godnn/godnn/graph"
	"github.com/godnn/godnn/graph/dim"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

// A shortlist has the ShortlistBlocks blocks of BlockLength tokens whose greatest logits are the greatest.
const (
	ShortlistBlocks = 64
	BlockLength     = 128
	rowLength       = BlockLength + 2 // see AddShortlist
)

// Shortlist is the part of some logits that a device hands to the host in place of them all.
type Shortlist struct {
	// Logits has a place for every token, but only those of the blocks are set. The caller may change them.
	Logits []float32
	// Starts has the first token of each block, in rising order. The last block may end early.
	Starts []int
	// Bound is a logit that no other token exceeds. A NaN counts as infinite.
	Bound float32
}

// ResidentCache is a [Cache] whose logits can stay on the engine.
type ResidentCache interface {
	// AppendTo is Append into memory that it returned before, or for nil into new memory, which is the caller's to close.
	// It returns the memory even after an error.
	AppendTo(ctx context.Context, tokens []int, logits *godnn.Memory) (*godnn.Memory, error)
}

// ListingCache is a [ResidentCache] whose graph ends in [AddShortlist], which spares a second run for each token.
type ListingCache interface {
	// ShortlistRows returns the result of the latest append, on the same terms as logits.
	ShortlistRows() []float32
}

// UsesShortlist reports whether a model's logits are many, and lie on a device.
func UsesShortlist(engine *godnn.Engine, vocabulary int) bool {
	return engine != nil && engine.String() != "cpu" && vocabulary >= 2*ShortlistBlocks*BlockLength
}

// ShortlistMemory returns room on the host for the result of [AddShortlist].
func ShortlistMemory() ([]float32, *godnn.Memory) {
	return HostMemory[float32](ShortlistBlocks, rowLength)
}

// shortlister makes the shortlists of a model that does not make its own.
type shortlister struct {
	engine   *godnn.Engine
	mu       sync.Mutex
	compiled *graph.Compiled
	plan     *graph.Plan
}

// AddShortlist adds an output with a row for each block, the best first: its logits, its number and its greatest logit.
func AddShortlist(g *graph.Graph, logits graph.Value, vocabulary int) {
	apply := func(name string) op.Func { return op.Func{Name: name} }
	count := (vocabulary + BlockLength - 1) / BlockLength
	blocks, one := dim.Of(count), dim.Of(1)
	logits = g.Cast(g.Reshape(logits, dim.Of(vocabulary)), tensor.F32)
	if missing := count*BlockLength - vocabulary; missing > 0 {
		logits = g.Pad(logits, g.Scalar(tensor.F32, math.Inf(-1)), dim.List(0), dim.List(missing))
	}
	logits = g.Reshape(logits, blocks, dim.Of(BlockLength))
	reduce := func(algorithm op.ReduceAlgorithm, v graph.Value) graph.Value {
		return g.Op(op.Reduction{Algorithm: algorithm, Axes: []int{1}}, graph.Args{op.Src: v})
	}
	peaks := reduce(op.ReduceMax, logits)
	peaks = g.Apply(apply("select"), peaks, g.Scalar(tensor.F32, math.Inf(1)), g.Apply(apply("eq"), peaks, peaks))
	// A block's rank is the number of those ahead of it. Comparing all pairs takes a device less time than sorting would.
	numbers, others := g.Cast(g.Iota(blocks), tensor.F32), g.Reshape(peaks, one, blocks)
	isEarlier := g.Apply(apply("lt"), numbers, g.Reshape(numbers, blocks, one))
	isAhead := g.Apply(apply("select"), g.Apply(apply("ge"), others, peaks), g.Apply(apply("gt"), others, peaks), isEarlier)
	ranks := g.Reshape(reduce(op.ReduceSum, g.Cast(isAhead, tensor.F32)), one, blocks)
	wanted := g.Reshape(g.Cast(g.Iota(dim.Of(ShortlistBlocks)), tensor.F32), dim.Of(ShortlistBlocks), one)
	chosen := reduce(op.ReduceSum, g.Apply(apply("select"), numbers, g.Scalar(tensor.F32, 0), g.Apply(apply("eq"), ranks, wanted)))
	indices := g.Reshape(g.Cast(chosen, tensor.S32), dim.Of(ShortlistBlocks))
	pick := func(v graph.Value) graph.Value { return g.Op(op.Gather{}, graph.Args{op.Src: v, op.Indices: indices}) }
	g.Output("shortlist", g.Concat(1, pick(logits), chosen, pick(peaks)))
}

// planFor compiles the graph when it is first needed, since only a run tells the type of a model's logits.
func (s *shortlister) planFor(ctx context.Context, d tensor.Desc) (_ *graph.Plan, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.compiled == nil {
		g := new(graph.Graph)
		AddShortlist(g, g.Input("logits", d.DType(), dim.List(d.Dims()...)...), d.Len())
		if s.compiled, err = g.Compile(ctx, s.engine); err != nil {
			return nil, err
		}
	}
	if s.plan == nil {
		s.plan, err = s.compiled.Plan([]tensor.Desc{d}, nil)
	}
	return s.plan, err
}

func (s *shortlister) close() error {
	if s == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.compiled == nil {
		return nil
	}
	return s.compiled.Close()
}

// residentLogits is the logits of a sequence on a device, and the room for them on the host.
type residentLogits struct {
	memory *godnn.Memory
	list   Shortlist
	rows   []float32
	ports  [2]*godnn.Memory // over all of the logits, and over the rows unless those are a ListingCache's
	stream *godnn.Stream
}

// HostMemory returns new values, and memory that stands for them.
func HostMemory[T tensor.Element](dims ...int) ([]T, *godnn.Memory) {
	values := make([]T, tensor.Dense(tensor.DTypeOf[T](), dims...).Len())
	t, _ := tensor.FromSlice(values, dims...) // whose length is right
	return values, godnn.Wrap(t)
}

// fetch offers the best few blocks, which are quick to search, and then the whole shortlist. If neither suffices, it returns
// all of the logits.
func (r *residentLogits) fetch(ctx context.Context, s *shortlister, suffices func(Shortlist) bool) (_ []float32, err error) {
	const fewBlocks = 4
	if r.stream == nil {
		if r.stream, err = s.engine.NewStream(); err != nil {
			return nil, err
		}
		r.list.Logits, r.ports[0] = HostMemory[float32](r.memory.Desc().Dims()...)
	}
	if err := r.fillRows(ctx, s); err != nil {
		return nil, err
	}
	for _, blocks := range []int{fewBlocks, ShortlistBlocks} {
		r.list.Starts = r.list.Starts[:0]
		for row := range slices.Chunk(r.rows[:blocks*rowLength], rowLength) {
			start := int(row[BlockLength]) * BlockLength
			copy(r.list.Logits[start:], row[:BlockLength])
			r.list.Starts, r.list.Bound = append(r.list.Starts, start), row[BlockLength+1]
		}
		slices.Sort(r.list.Starts)
		if suffices(r.list) {
			return nil, nil
		}
	}
	// The work is short, and must not go on writing to the host.
	return r.list.Logits, cmp.Or(r.stream.Reorder(r.ports[0], r.memory), r.stream.Wait(context.WithoutCancel(ctx)))
}

// fillRows runs the shortlister, unless the rows are those of a ListingCache.
func (r *residentLogits) fillRows(ctx context.Context, s *shortlister) error {
	if r.rows == nil {
		r.rows, r.ports[1] = ShortlistMemory()
	}
	if r.ports[1] == nil {
		return nil
	}
	plan, err := s.planFor(ctx, r.memory.Desc())
	if err != nil {
		return err
	}
	return plan.Run(context.WithoutCancel(ctx), []*godnn.Memory{r.memory}, r.ports[1:])
}

func (r *residentLogits) close() error {
	defer func() { *r = residentLogits{} }()
	return errors.Join(r.memory.Close(), r.stream.Close())
}
