package onnx_test

import (
	"bytes"
	"context"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/godnn/godnn/internal/base/hostmem"
	"github.com/godnn/godnn/internal/testing/onnxtest"
	"github.com/godnn/godnn/internal/testing/testenv"
	"github.com/godnn/godnn/onnx"
	"github.com/godnn/godnn/tensor"
)

// service is one tiny transformer, with its serial result for each length.
type service struct {
	model  *onnx.Model
	inputs []onnx.Tensors
	want   []*tensor.Tensor
}

func newService(t testing.TB) service {
	s := service{model: open(t, onnxtest.Transformer(2))}
	for length := 1; length <= 40; length++ {
		inputs := onnx.Tensors{"tokens": onnxtest.Tokens(1, length)}
		outputs, err := s.model.Run(t.Context(), inputs)
		if err != nil {
			t.Fatal(err)
		}
		s.inputs, s.want = append(s.inputs, inputs), append(s.want, outputs["y"])
	}
	return s
}

// serve shares calls of varying length between goroutines, and requires the serial results, bit for bit.
func (s service) serve(ctx context.Context, goroutines, calls int) error {
	var next atomic.Int64
	var group errgroup.Group
	for range goroutines {
		group.Go(func() error {
			for call := int(next.Add(1)); call <= calls; call = int(next.Add(1)) {
				i := call * 7 % len(s.inputs)
				outputs, err := s.model.Run(ctx, s.inputs[i])
				if err != nil {
					return err
				}
				if !bytes.Equal(outputs["y"].Bytes(), s.want[i].Bytes()) {
					return fmt.Errorf("call %d differs from the serial result", call)
				}
			}
			return nil
		})
	}
	return group.Wait()
}

func TestSharedModel(t *testing.T) {
	if err := newService(t).serve(t.Context(), 64, 2000); err != nil {
		t.Error(err)
	}
}

func TestSharedModelWithCuts(t *testing.T) {
	model := open(t, chooser())
	var callers sync.WaitGroup
	for i := range 16 {
		callers.Go(func() {
			x, factor := float32(i), float32(4*(i%2)-1)
			expect(t, model, onnx.Tensors{"x": floats(x), "triple": onnxtest.Scalar(i%2 == 1)}, floats(factor*x))
		})
	}
	callers.Wait()
}

func liveHeap() uint64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return stats.HeapAlloc + uint64(hostmem.Mapped())
}

// yielding lets other goroutines in between the steps of a run, so that all their runs overlap on any number of cores.
type yielding struct{ context.Context }

func (c yielding) Err() error {
	runtime.Gosched()
	return c.Context.Err()
}

func TestSharedModelKeepsMemoryLevel(t *testing.T) {
	testenv.Long(t)
	s := newService(t)
	// The model keeps an arena for each concurrent run, and has them all after this.
	testenv.Check(t, s.serve(yielding{t.Context()}, 64, 10_000))
	var heaps []uint64
	for range 10 {
		if err := s.serve(t.Context(), 64, 10_000); err != nil {
			t.Fatal(err)
		}
		heaps = append(heaps, liveHeap())
	}
	t.Log("the heap after each 10,000 calls:", heaps)
	// A leak of 100 bytes a call would exceed this.
	if heaps[9] > heaps[1]+6<<20 {
		t.Errorf("the heap grew: %v", heaps)
	}
}

func BenchmarkSharedModel(b *testing.B) {
	s := newService(b)
	for _, goroutines := range []int{1, 64} {
		b.Run(fmt.Sprint("goroutines=", goroutines), func(b *testing.B) {
			b.ReportAllocs()
			if err := s.serve(b.Context(), goroutines, b.N); err != nil {
				b.Fatal(err)
			}
		})
	}
}
