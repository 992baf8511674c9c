package graph_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"testing"
	"weak"

	"github.com/godnn/godnn"
	"github.com/godnn/godnn/graph"
	"github.com/godnn/godnn/graph/dim"
	"github.com/godnn/godnn/internal/testing/cltest"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

func TestManyGoroutinesGetTheSerialResults(t *testing.T) {
	onEngines(t, func(t *testing.T, engine *godnn.Engine) {
		c := compile(t, perceptron(), engine, graph.WithPlanCache(1))
		var inputs, want []*tensor.Tensor
		for i := range 4 {
			rows := 3 // the other tests' size, whose OpenCL kernels are built already
			if engine == cpu {
				rows += i
			}
			inputs = append(inputs, random(uint64(i), rows, 8))
			want = append(want, must(c.Run(t.Context(), inputs[i]))[0])
		}
		var group sync.WaitGroup
		for i := range inputs {
			group.Go(func() {
				for range 100 {
					if got, err := c.Run(t.Context(), inputs[i]); err != nil || !bytes.Equal(got[0].Bytes(), want[i].Bytes()) {
						t.Errorf("goroutine %d got another result (%v)", i, err)
						return
					}
				}
			})
		}
		group.Wait()
	})
}

func heapInUse() uint64 {
	var stats runtime.MemStats
	for range 3 { // pools and cleanups let go a collection later
		runtime.GC()
	}
	runtime.ReadMemStats(&stats)
	return stats.HeapAlloc
}

func TestMemoryLevelsOffOverNewShapes(t *testing.T) {
	c := compile(t, perceptron(), cpu, graph.WithPlanCache(8))
	planMore := func(first int) uint64 {
		for n := range 500 {
			must(c.Plan([]tensor.Desc{tensor.Dense(tensor.F32, first+n, 8)}, nil))
		}
		return heapInUse()
	}
	if before, after := planMore(1), planMore(501); after > before+1<<20 {
		t.Errorf("the heap grew from %d to %d bytes", before, after)
	}
}

func TestARunAllocatesNothing(t *testing.T) {
	in, descs := wrap(random(1, 3, 8))
	p := must(compile(t, perceptron(), cpu).Plan(descs, nil))
	out, _ := wrap(poisoned(t, p)...)
	if n := testing.AllocsPerRun(20, func() { must(0, p.Run(t.Context(), in, out)) }); n != 0 {
		t.Errorf("a run allocates %v times", n)
	}
}

func TestAStateCanBeUpdatedInPlace(t *testing.T) {
	onEngines(t, func(t *testing.T, engine *godnn.Engine) {
		var g graph.Graph
		g.Output("reversed", g.Slice(g.Input("x", tensor.F32, batch), 0, batch.Sub(dim.Of(1)), batch, -1))
		x := random(1, 1000)
		want := must(g.Reference(t.Context(), []*tensor.Tensor{x}, nil))
		stream, state := must(engine.NewStream()), []*godnn.Memory{must(engine.Alloc(x.Desc()))}
		must(0, errors.Join(stream.Reorder(state[0], godnn.Wrap(x)),
			must(compile(t, &g, engine).Plan([]tensor.Desc{x.Desc()}, nil)).Enqueue(t.Context(), stream, state, state),
			stream.Reorder(godnn.Wrap(x), state[0]), stream.Wait(t.Context()), stream.Close(), state[0].Close()))
		requireClose(t, []*tensor.Tensor{x}, want, 0)
	})
}

func TestSmallInputsFromAnywhere(t *testing.T) {
	onEngines(t, func(t *testing.T, engine *godnn.Engine) {
		var g graph.Graph
		var parts []graph.Value
		var inputs []*tensor.Tensor
		for i, length := range []int{5, 1, 70, 0, 3} {
			parts = append(parts, g.Input(fmt.Sprint("x", i), tensor.F32, dim.Of(length)))
			inputs = append(inputs, random(uint64(i), length))
		}
		g.Output("all", g.Concat(0, parts...))
		want := must(g.Reference(t.Context(), inputs, nil))
		in, descs := wrap(inputs...)
		p, stream := must(compile(t, &g, engine).Plan(descs, nil)), must(engine.NewStream())
		defer stream.Close()
		for _, i := range []int{0, 2} {
			resident := must(engine.Alloc(descs[i]))
			defer resident.Close()
			must(0, errors.Join(stream.Reorder(resident, in[i]), stream.Wait(t.Context())))
			in[i] = resident
		}
		got := poisoned(t, p)
		out, _ := wrap(got...)
		must(0, p.Run(t.Context(), in, out))
		requireClose(t, got, want, 0)

		// An input that the stream has yet to write.
		resident := in[2]
		in[2], got = godnn.Wrap(random(9, 70)), poisoned(t, p)
		out, _ = wrap(got...)
		must(0, errors.Join(stream.Reorder(in[2], resident), p.Enqueue(t.Context(), stream, in, out), stream.Wait(t.Context())))
		requireClose(t, got, want, 0)
	})
}

func TestRunRefusesWhatDoesNotFit(t *testing.T) {
	c := compile(t, perceptron(), cpu, graph.WithMemoryLimit(1<<20))
	in, descs := wrap(random(1, 3, 8))
	p := must(c.Plan(descs, nil))
	out, _ := wrap(poisoned(t, p)...)
	requireError(t, p.Run(t.Context(), in, in), godnn.ErrInvalid, `output "y"`, "f32[3x4]")
	requireError(t, p.Run(t.Context(), []*godnn.Memory{nil}, out), godnn.ErrInvalid, `input "x"`)
	requireError(t, p.Run(t.Context(), in, nil), godnn.ErrInvalid, "1 outputs")
	_, err := c.Plan([]tensor.Desc{tensor.Dense(tensor.F32, 1<<20, 8)}, nil)
	requireError(t, err, godnn.ErrOutOfMemory, "limit")
	_, err = perceptron().Compile(t.Context(), nil)
	requireError(t, err, godnn.ErrInvalid, "engine")
	must(0, c.Close())
	requireError(t, p.Run(t.Context(), in, out), godnn.ErrClosed)
}

func TestCancellingStopsBetweenStepsAndSpoilsNothing(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	var g graph.Graph
	calls := 0
	count := func(_ context.Context, _, out []*tensor.Tensor) error {
		calls++
		cancel()
		out[0].Set(0, 7)
		return nil
	}
	x, vector := g.Input("x", tensor.F32, batch), graph.Type{DType: tensor.F32, Dims: dim.List(1)}
	hoisted := g.Host("count", count, g.Host("count", count, []graph.Value{g.Sizes(batch)}, vector), vector)[0]
	g.Output("y", g.Apply(op.Add(), x, hoisted))
	c := compile(t, &g, cpu)
	if _, err := c.Run(ctx, random(1, 2)); !errors.Is(err, context.Canceled) || calls != 1 {
		t.Fatalf("got %v after %d calls", err, calls)
	}
	if agree(t, &g, c, 0, random(1, 2)); calls != 1+2+2 {
		t.Errorf("the reference and three runs made %d calls, want 2 and 2", calls-1)
	}
}

func TestConstantsAreCopiedAndShared(t *testing.T) {
	weights, x, cache := random(1, 512, 512), random(2, 1, 512), new(graph.ConstantCache)
	build := func() *graph.Graph {
		g := new(graph.Graph)
		g.Output("y", matMul(g, g.Input("x", tensor.F32, batch, dim.Of(512)), g.Transpose(g.Constant(weights), 1, 0)))
		return g
	}
	want := must(build().Reference(t.Context(), []*tensor.Tensor{x}, nil))
	first := compile(t, build(), cpu, graph.WithConstantCache(cache))
	clear(weights.Bytes()) // so the second graph is right only if it takes the first one's copy
	second := compile(t, build(), cpu, graph.WithConstantCache(cache))
	must(0, first.Close())
	original := weak.Make(weights)
	weights = nil
	if runtime.GC(); original.Value() != nil {
		t.Error("the original weights are still held")
	}
	requireClose(t, must(second.Run(t.Context(), x)), want, 1e-5)
}

func TestConstantsShareABufferUntilTheLastIsUnused(t *testing.T) {
	onEngines(t, func(t *testing.T, engine *godnn.Engine) {
		if engine == cpu {
			t.Skip("the collector frees the CPU's memory")
		}
		a, b, x, cache := random(1, 99), random(2, 99), random(3, 99), new(graph.ConstantCache)
		build := func(terms ...*tensor.Tensor) *graph.Graph {
			g := new(graph.Graph)
			sum := g.Input("x", tensor.F32, dim.Of(99))
			for _, term := range terms {
				sum = g.Apply(op.Add(), sum, g.Constant(term))
			}
			g.Output("y", sum)
			return g
		}
		layer := cltest.Watch(t)
		buffers := func() int { return strings.Count(strings.Join(layer.Live(), " "), "clCreateBuffer") }
		first := compile(t, build(a, b), engine, graph.WithConstantCache(cache))
		second := compile(t, build(b), engine, graph.WithConstantCache(cache))
		if must(0, first.Close()); buffers() != 1 {
			t.Errorf("the constants have %d buffers", buffers())
		}
		requireClose(t, must(second.Run(t.Context(), x)), must(build(b).Reference(t.Context(), []*tensor.Tensor{x}, nil)), 1e-6)
		if must(0, second.Close()); buffers() != 0 {
			t.Errorf("%d buffers are left", buffers())
		}
	})
}

func TestACacheForgetsTheGraphsThatHaveGone(t *testing.T) {
	cache := new(graph.ConstantCache)
	compileMore := func() uint64 {
		for range 20 {
			var g graph.Graph
			for range 100 {
				g.Output("y", g.Transpose(g.Constant(random(1, 3, 3)), 1, 0))
			}
			must(0, must(g.Compile(t.Context(), cpu, graph.WithConstantCache(cache))).Close())
			runtime.GC()
		}
		return heapInUse()
	}
	if before, after := compileMore(), compileMore(); after > before+1<<18 {
		t.Errorf("the heap grew from %d to %d bytes", before, after)
	}
	runtime.KeepAlive(cache)
}

func TestClosingWaitsForTheRunsInProgress(t *testing.T) {
	c, x := compile(t, perceptron(), cpu), random(1, 3, 8)
	want := must(c.Run(t.Context(), x))[0]
	var started, ended sync.WaitGroup
	for range 4 {
		started.Add(1)
		ended.Go(func() {
			got, err := c.Run(t.Context(), x)
			for started.Done(); err == nil && bytes.Equal(got[0].Bytes(), want.Bytes()); {
				got, err = c.Run(t.Context(), x)
			}
			if !errors.Is(err, godnn.ErrClosed) {
				t.Errorf("a run gave another result, or %v", err)
			}
		})
	}
	started.Wait()
	must(0, c.Close())
	ended.Wait()
}

// recycler is an allocator that hands out its one memory again when that is safe.
type recycler struct {
	engine *godnn.Engine
	memory *godnn.Memory
	busy   *godnn.Event
	frees  int
}

func (r *recycler) Alloc(bytes int) (_ *godnn.Memory, err error) {
	if r.memory == nil {
		r.memory, err = r.engine.Alloc(tensor.Dense(tensor.U8, bytes))
	}
	return r.memory, errors.Join(err, r.busy.Wait(context.Background()))
}

func (r *recycler) Free(_ *godnn.Memory, after *godnn.Event) { r.busy, r.frees = after, r.frees+1 }

func TestCallersStreamAndAllocator(t *testing.T) {
	onEngines(t, func(t *testing.T, engine *godnn.Engine) {
		g, allocator := perceptron(), &recycler{engine: engine}
		for _, options := range [][]graph.Option{nil, {graph.WithAllocator(allocator)}} {
			p := agree(t, g, compile(t, g, engine, options...), 1e-5, random(1, 3, 8))
			var got, want []*tensor.Tensor
			streams := []*godnn.Stream{must(engine.NewStream()), must(engine.NewStream())}
			for i := range 4 {
				x := []*tensor.Tensor{random(uint64(i), 3, 8)}
				got, want = append(got, poisoned(t, p)...), append(want, must(g.Reference(t.Context(), x, nil))...)
				in, _ := wrap(x...)
				out, _ := wrap(got[i])
				must(0, p.Enqueue(t.Context(), streams[i%2], in, out))
			}
			for _, s := range streams {
				must(0, errors.Join(s.Wait(t.Context()), s.Close()))
			}
			in, _ := wrap(random(0, 3, 8))
			out, _ := wrap(got[0])
			must(p.Profile(t.Context(), in, out))
			requireClose(t, got, want, 1e-5)
		}
		if allocator.frees != 3+4+1 {
			t.Errorf("8 runs freed %d arenas", allocator.frees)
		}
	})
}

func TestProfileNamesEachKernel(t *testing.T) {
	onEngines(t, func(t *testing.T, engine *godnn.Engine) {
		g, x := perceptron(), random(1, 3, 8)
		in, descs := wrap(x)
		p := must(compile(t, g, engine).Plan(descs, nil))
		got := poisoned(t, p)
		out, _ := wrap(got...)
		for i, s := range must(p.Profile(t.Context(), in, out)) {
			if s.Implementation == "" || s.Engine != engine.String() || s.Duration < 0 ||
				s.Hoisted != (i < 2) || len(s.Sources) != min(i, 1) {
				t.Errorf("step %d is %+v", i, s)
			}
		}
		if want := "iota cast matmul+add+relu matmul"; operations(p) != want {
			t.Errorf("the steps are %s, want %s", operations(p), want)
		}
		requireClose(t, got, must(g.Reference(t.Context(), []*tensor.Tensor{x}, nil)), 1e-5)
	})
}

// sameMemory is an allocator of one memory.
type sameMemory struct{ *godnn.Memory }

func (a sameMemory) Alloc(int) (*godnn.Memory, error) { return a.Memory, nil }
func (sameMemory) Free(*godnn.Memory, *godnn.Event)   {}

func TestAnArenaMustNotOverlapAnInput(t *testing.T) {
	in, descs := wrap(random(1, 3, 8))
	arena := must(cpu.Alloc(tensor.Dense(tensor.U8, 1<<16)))
	p := must(compile(t, perceptron(), cpu, graph.WithAllocator(sameMemory{arena})).Plan(descs, nil))
	out, _ := wrap(poisoned(t, p)...)
	must(0, p.Run(t.Context(), in, out))
	in[0] = must(arena.View(descs[0]))
	requireError(t, p.Run(t.Context(), in, out), godnn.ErrInvalid, `the allocator's memory overlaps input "x"`)
}

// The positions depend on no input, so that only the first of consecutive runs would look them up.
func TestABadHoistedIndexFailsEveryRun(t *testing.T) {
	onEngines(t, func(t *testing.T, engine *godnn.Engine) {
		var g graph.Graph
		x := g.Input("x", tensor.F32, batch)
		g.Label("positions")
		places := g.Op(op.Gather{}, graph.Args{op.Src: g.Constant(random(1, 4)), op.Indices: g.Iota(batch)})
		g.Label("")
		g.Output("y", g.Apply(op.Add(), x, places))
		in, descs := wrap(random(2, 5))
		p, stream := must(compile(t, &g, engine).Plan(descs, nil)), must(engine.NewStream())
		defer stream.Close()
		out, _ := wrap(poisoned(t, p)...)
		for range 3 {
			err := errors.Join(p.Enqueue(t.Context(), stream, in, out), stream.Wait(t.Context()))
			requireError(t, err, godnn.ErrInvalid, `node "positions"`, "index 4 is out of range [-4, 3]")
		}
	})
}
