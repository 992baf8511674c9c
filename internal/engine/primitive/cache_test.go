package primitive

import (
	"sync"
	"sync/atomic"
	"testing"

	"github.com/godnn/godnn/internal/cpu"
	"github.com/godnn/godnn/internal/engine/backend"
	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

type countingEngine struct {
	backend.Engine
	builds atomic.Int32
}

func (e *countingEngine) Compile(k kernel.Kernel) (backend.Kernel, error) {
	e.builds.Add(1)
	return e.Engine.Compile(k)
}

func TestCacheBuildsEachKeyOnceAndDropsTheOldest(t *testing.T) {
	inner, err := cpu.New(cpu.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer inner.Close()
	for capacity, want := range map[int]int32{2: 4, 3: 3} {
		engine := &countingEngine{Engine: inner}
		cache := NewCache(engine, capacity)
		for _, n := range []int{1, 2, 1, 3, 1, 2} {
			var callers sync.WaitGroup
			for range 8 {
				callers.Go(func() {
					if _, _, err := cache.Get(op.Eltwise{Func: op.ReLU(), Src: tensor.Dense(tensor.F32, n)}); err != nil {
						t.Error(err)
					}
				})
			}
			callers.Wait()
		}
		if got := engine.builds.Load(); got != want {
			t.Errorf("with room for %d it built %d, not %d", capacity, got, want)
		}
	}
}
