package gpu

import (
	"bytes"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/godnn/godnn/internal/engine/backend"
	"github.com/godnn/godnn/internal/gpu/clgen"
	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/internal/testing/cltest"
	"github.com/godnn/godnn/internal/testing/testenv"
)

// TestTheDriverKeepsNoGoAddress refills freed Go memory with pointers to a canary while many streams work. A driver
// that reads an argument after its call takes the canary for a handle, and one that writes late hits a decoy. With
// MALLOC_PERTURB_=165 in the environment, it also shows a driver using an object that we have released.
func TestTheDriverKeepsNoGoAddress(t *testing.T) {
	e := openEngine(t)
	e.generators, e.staging = []clgen.Generator{probe("probe", probeSource)}, smallStaging
	workers, rounds := 4, 5
	if e.device.IsGPU() {
		workers, rounds = 16, 100
	}
	canary := (*[1024]byte)(bytes.Repeat([]byte{0x55}, 1024))
	var stop atomic.Bool
	var churning, working sync.WaitGroup
	churning.Go(func() {
		for !stop.Load() {
			decoys := make([][]*[1024]byte, 4096)
			for i := range decoys {
				decoys[i] = make([]*[1024]byte, 1+i%12)
				for j := range decoys[i] {
					decoys[i][j] = canary
				}
			}
			runtime.GC()
			for _, decoy := range decoys {
				for _, p := range decoy {
					if p != canary {
						t.Error("a decoy was overwritten")
					}
				}
			}
		}
	})
	for worker := range workers {
		working.Go(func() {
			for round := range rounds {
				if err := useEverything(t, e, worker+round); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	working.Wait()
	stop.Store(true)
	churning.Wait()
	if n := len(canary) - bytes.Count(canary[:], []byte{0x55}); n > 0 {
		t.Errorf("%d bytes of the canary were changed", n)
	}
}

func useEverything(t *testing.T, e *Engine, seed int) error {
	n := []int{16, 150, 30_000}[seed%3]
	k, q := testenv.Must(e.Compile(&kernel.Loop{})), testenv.Must(e.NewQueue(backend.QueueOptions{OutOfOrder: seed%2 == 0}))
	x := backend.Region{Buffer: testenv.Must(e.AllocKind(n, e.info.MemoryKinds[seed/2%len(e.info.MemoryKinds)]))}
	want, got := cltest.Random(byte(seed), n), make([]byte, n)
	err := errors.Join(q.Copy(x, host(want), n), q.Fill(x, 0, 3), q.Launch(k, []backend.Region{x}, x),
		q.Copy(host(got), x, n), x.Buffer.Close(), q.Wait(t.Context()), q.Close())
	if copy(want, []byte{1, 1, 0}); err == nil && !bytes.Equal(got, want) {
		return fmt.Errorf("seed %d: the data is wrong", seed)
	}
	return err
}
