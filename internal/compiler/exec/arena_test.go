package exec

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/godnn/godnn/graph/dim"
	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/compiler/ir"
	"github.com/godnn/godnn/internal/engine/backend"
	"github.com/godnn/godnn/internal/testing/testenv"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

func must[T any](value T, err error) T { return testenv.Must(value, err) }

// randomGraph returns a graph of square matrices, some of which depend only on their side n, and so are hoisted.
func randomGraph(r *rand.Rand) *ir.Graph {
	n := dim.Named("n")
	x := ir.New(ir.Input{}, nil, ir.Type{DType: tensor.F32, Dims: []dim.Dim{n, n}}).Out[0]
	counter := ir.New(ir.Iota{}, nil, ir.Type{DType: tensor.S64, Dims: []dim.Dim{n}}).Out[0]
	positions := ir.NewExpand(ir.NewCast(counter, tensor.F32).Out[0], x.Dims).Out[0]
	values := []*ir.Value{x, positions, positions}
	pick := func() *ir.Value { return values[r.IntN(len(values))] }
	for range 5 + r.IntN(25) {
		var node *ir.Node
		switch r.IntN(7) {
		case 0, 1:
			node = must(ir.NewApply(op.Add(), pick(), pick()))
		case 2:
			node = must(ir.NewTranspose(pick(), []int{1, 0}))
		case 3:
			node = ir.NewReshape(ir.NewReshape(pick(), []dim.Dim{n.Mul(n)}).Out[0], x.Dims)
		case 4:
			axis := r.IntN(2)
			joined := must(ir.NewConcat(axis, pick(), pick())).Out[0]
			node = must(ir.NewSlice(joined, ir.Slice{Axis: axis, Start: n.Add(n).Sub(dim.Of(1)), Step: -2}, n))
		case 5:
			node = must(ir.Request{Op: op.MatMul{}, Args: []op.Arg{op.Src, op.Weights}}.Build([]*ir.Value{pick(), pick()}))
		default: // a sum of many terms has a temp
			request, terms := ir.Request{Op: op.Sum{}}, make([]*ir.Value, 9)
			for i := range terms {
				request.Args, terms[i] = append(request.Args, op.Src.At(i)), pick()
			}
			node = must(request.Build(terms))
		}
		values = append(values, node.Out[0])
	}
	outputs := []ir.Port{{Value: values[len(values)-1]}, {Value: pick()}, {Value: pick()}}
	return &ir.Graph{Inputs: []ir.Port{{Value: x}}, Outputs: outputs}
}

// limited is an engine whose buffers have a limit.
type limited struct {
	backend.Engine
	maxBuffer int
}

func (l limited) Info() backend.Info { return backend.Info{MaxBuffer: l.maxBuffer} }

// bytesOf lists the bytes of a place's elements in its buffer, without the planner's own arithmetic of spans.
func bytesOf(p place) (all []int) {
	size := p.dtype.Bits() / 8
	for i := range ints.Product(p.dims) {
		position := p.offset
		for axis, n := range slices.Backward(p.dims) {
			position, i = position+i%n*p.strides[axis], i/n
		}
		all = append(all, ints.Range(position*size, (position+1)*size)...)
	}
	return all
}

// replay follows two runs of a plan, noting which buffer each byte of the arenas holds. A step's writes come before its
// reads, since a kernel may do them in any order.
func replay(plan *Plan) error {
	holders := make([][]*buffer, len(plan.ArenaSizes))
	for i, size := range plan.ArenaSizes {
		holders[i] = make([]*buffer, size)
	}
	for run := range 2 {
		for i, s := range plan.steps {
			if s.hoisted && run > 0 {
				continue
			}
			written := slices.Clone(s.out)
			for _, b := range s.scratch {
				written = append(written, densePlace(b, tensor.U8, []int{b.size}, nil))
			}
			for j, p := range slices.Concat(written, s.in, written) {
				b := p.buffer
				if b.storage != inArena {
					continue
				}
				if b.offset%backend.Alignment != 0 {
					return fmt.Errorf("step %d uses a buffer at the offset %d", i, b.offset)
				}
				for _, at := range bytesOf(p) {
					if j < len(written) {
						holders[b.arena][b.offset+at] = b
					} else if holders[b.arena][b.offset+at] != b {
						return fmt.Errorf("in run %d, step %d finds another value in byte %d of arena %d", run, i, b.offset+at, b.arena)
					}
				}
			}
		}
	}
	return nil
}

func TestLiveValuesNeverShareBytes(t *testing.T) {
	seen := map[string]bool{}
	for seed := range uint64(300) {
		r := rand.New(rand.NewPCG(seed, 0))
		g, side := randomGraph(r), 2+r.IntN(11)
		engine := limited{portable, []int{0, 2048}[seed%2]}
		program := must(Compile(t.Context(), engine, g, g.Signature(), Options{Plans: 1}))
		plan := must(program.Plan([]tensor.Desc{tensor.Dense(tensor.F32, side, side)}, nil))
		if err := replay(plan); err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
		if slices.ContainsFunc(plan.ArenaSizes, func(size int) bool { return !engine.Info().Holds(size) }) {
			t.Fatalf("seed %d: the arenas %v exceed %d bytes", seed, plan.ArenaSizes, engine.maxBuffer)
		}
		note := func(what string, holds bool) { seen[what] = seen[what] || holds }
		note("several arenas", len(plan.ArenaSizes) > 1)
		starts := map[[2]int]*buffer{}
		for _, s := range plan.steps {
			out := s.out[0]
			note("a hoisted step", s.hoisted)
			note("scratch", len(s.scratch) > 0)
			note("a result inside a concatenation", !s.isCopy && out.buffer.storage == inArena && out.offset > 0)
			if start := [2]int{out.buffer.arena, out.buffer.offset}; out.buffer.storage == inArena {
				note("bytes that are used again", starts[start] != nil && starts[start] != out.buffer)
				starts[start] = out.buffer
			}
		}
	}
	for what, happened := range seen {
		if !happened {
			t.Errorf("no plan had %s", what)
		}
	}
}

func TestAReshapedPlaceHasTheSameElementsInOrder(t *testing.T) {
	r, reshaped := rand.New(rand.NewPCG(1, 0)), 0
	shapes := [][]int{{24}, {2, 12}, {4, 6}, {2, 3, 4}, {6, 1, 4}, {3, 2, 2, 2}, {1, 8, 3}}
	for range 2000 {
		from, to := shapes[r.IntN(len(shapes))], shapes[r.IntN(len(shapes))]
		axis, step := r.IntN(len(from)), 1+r.IntN(2)
		whole := slices.Clone(from)
		whole[axis] *= step
		p := densePlace(nil, tensor.U8, whole, r.Perm(len(from))).slice(axis, step-1, from[axis], step)
		if q, ok := p.reshape(to); ok {
			reshaped++
			if !slices.Equal(q.dims, to) || !slices.Equal(bytesOf(q), bytesOf(p)) {
				t.Fatalf("%+v became %+v", p, q)
			}
		} else if p.isRowMajor() {
			t.Fatalf("%+v is row-major, but did not become %v", p, to)
		}
	}
	if reshaped < 500 {
		t.Errorf("only %d places were reshaped", reshaped)
	}
}
