package nest

import (
	"testing"

	"github.com/godnn/godnn/internal/cpu/isas"
	"github.com/godnn/godnn/internal/cpu/sched"
	"github.com/godnn/godnn/internal/testing/cputest"
	"github.com/godnn/godnn/tensor"
)

// TestTasksCoverTheLoopOnce adds 1 to a tensor in place. Comparing results would not show a point that is run twice.
func TestTasksCoverTheLoopOnce(t *testing.T) {
	if !cputest.CanRun(isas.AVX2) {
		t.Skip("this host runs no generated code")
	}
	shared := 0
	for seed := range 200 {
		p := cputest.New(seed)
		axes, volume := make([]int, 1+p.IntN(4)), 1
		for i := range axes {
			size := 1 + p.IntN(min(200_000/volume, 1<<(2+p.IntN(12))))
			axes[i], volume = p.Axis(size, false), volume*size
		}
		counts := p.Dense(tensor.F32, p.IntN(3), axes...)
		p.Shuffle(len(axes), func(i, j int) { axes[i], axes[j] = axes[j], axes[i] })
		ones := p.Dense(tensor.F32, 0, axes[:1+p.IntN(len(axes))]...) // broadcast or transposed
		p.Buffers[counts.Buffer].Value = func(int) float64 { return 0 }
		p.Buffers[ones.Buffer].Value = func(int) float64 { return 1 }
		p.Store(counts, p.Load(counts).Add(p.Load(ones)))

		job, err := Compile(cputest.Target(cputest.Pick(p, cputest.Available()...), cputest.Pick(p, 1, 2, 7, 64)), p.Simplify())
		if err != nil {
			t.Fatal(err)
		}
		if job.Phases[0].Tasks > 1 {
			shared++
		}
		w := cputest.NewWorker(t, job, p.Fill(t))
		cputest.Run(job, w)
		got := sched.Slice[float32](w.Buffers[counts.Buffer], 0, p.Buffers[counts.Buffer].Elements)
		point := make([]int, len(axes))
		for i := range volume {
			p.Locate(point, axes, i)
			got[counts.Position(point)]--
		}
		for position, extra := range got {
			if extra != 0 {
				t.Fatalf("seed %d: element %d had %+v visits beyond its due\n%+v", seed, position, extra, p.Loop)
			}
		}
	}
	if shared < 20 {
		t.Errorf("only %d loops had several tasks", shared)
	}
}
