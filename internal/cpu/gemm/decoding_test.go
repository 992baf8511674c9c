package gemm

import (
	"fmt"
	"slices"
	"testing"
	"time"
	"unsafe"

	"github.com/godnn/godnn/internal/cpu/sched"
	"github.com/godnn/godnn/internal/cpu/vec"
	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/internal/testing/cputest"
	"github.com/godnn/godnn/internal/testing/testenv"
	"github.com/godnn/godnn/tensor"
)

// cache is the shape of a causal attention whose last query sees the last key in use.
type cache struct {
	t                                                 tensor.DType
	groups, members, queries, depth, length, capacity int
}

func (c cache) kernel(b builder) *kernel.Attention {
	a := &kernel.Attention{
		Sizes: []int{c.groups, c.members, c.queries, c.capacity, c.depth, c.depth},
		Score: sum.Times(0.125), Causal: true, Diagonal: -c.queries, Lengths: 4, Starts: 4,
	}
	for _, size := range a.Sizes {
		b.Axis(size, false)
	}
	a.Views = []kernel.View{
		b.Dense(tensor.F32, 0, 0, 1, 2, 4), b.Dense(c.t, 0, 0, 3, 4), b.Dense(c.t, 0, 0, 3, 5),
		b.Dense(tensor.F32, 0, 0, 1, 2, 5), b.Dense(tensor.S32, 0),
	}
	b.Buffers[a.Lengths].Value = func(int) float64 { return float64(c.length) }
	return a
}

func (c cache) compile(tb testing.TB, b builder, machine sched.Target) *sched.Job {
	tb.Helper()
	if !cputest.CanRun(machine.ISA) {
		tb.Skip("this host cannot run it")
	}
	a := c.kernel(b)
	job := testenv.Must(Decoding(machine, a))
	if job == nil {
		job = testenv.Must(Attention(machine, a))
	}
	return job
}

// The buffers end at the length, or for a chunk with its panel, and a fence follows.
func TestWorkFollowsTheLength(t *testing.T) {
	for _, c := range []cache{
		{tensor.F32, 1, 7, 1, 64, 33, 1 << 17}, {tensor.F16, 1, 3, 2, 24, 777, 1 << 17}, {tensor.F32, 1, 2, 40, 16, 128, 1 << 17},
	} {
		for _, isa := range floatISAs {
			t.Run(fmt.Sprint(isa, c), func(t *testing.T) {
				b := newBuilder(1, isa)
				job := c.compile(t, b, target(isa, 2))
				b.Buffers[kernel.Keys].Elements, b.Buffers[kernel.Values].Elements = c.length*c.depth, c.length*c.depth
				data := b.Fill(t)
				for _, view := range []int{kernel.Keys, kernel.Values} {
					data[view] = append(testenv.Fenced(t, len(data[view]))[:0], data[view]...)
				}
				w, phases := cputest.NewWorker(t, job, data), 0
				for _, p := range job.Phases {
					if p.Tasks > 64 || job.Shared > 1<<16 {
						t.Errorf("%s has %d tasks and shares %d bytes", job.Name, p.Tasks, job.Shared)
					}
					if p.When == nil || p.When(w.Buffers) {
						phases++
					}
				}
				if c.length <= decodingBlock && phases != 1 {
					t.Errorf("%s runs %d phases, want 1", job.Name, phases)
				}
				if n := testing.AllocsPerRun(1, func() { cputest.Run(job, w) }); n > 0 {
					t.Errorf("%s allocates %v times", job.Name, n)
				}
			})
		}
	}
}

// BenchmarkCache runs on one thread, and reports the lower quartile. Long keys are of so many layers that no cache holds them.
func BenchmarkCache(b *testing.B) {
	for _, isa := range floatISAs {
		for _, heads := range [][3]int{{3, 3, 64}, {2, 7, 64}, {2, 6, 128}, {12, 1, 64}} {
			for _, t := range []tensor.DType{tensor.F32, tensor.F16} {
				for _, size := range [][3]int{{1, 32, 64}, {1, 32, 4096}, {1, 2000, 2048}, {512, 512, 4096}} {
					c := cache{t, heads[0], heads[1], size[0], heads[2], size[1], size[2]}
					b.Run(fmt.Sprintf("%v/%dx%dx%d/%v/%d,%d,%d", isa, heads[0], heads[1], heads[2], t, size[0], size[1], size[2]),
						func(b *testing.B) { c.time(b, isa) })
				}
			}
		}
	}
}

func (c cache) time(b *testing.B, isa vec.ISA) {
	p := newBuilder(1, isa)
	job := c.compile(b, p, target(isa, 1))
	data := p.Fill(b)
	size := len(data[kernel.Keys])
	layers := 1
	if c.queries == 1 && c.length > decodingBlock {
		layers = 128 << 20 / (2 * size)
	}
	memory := make([]byte, 0, 2*size*layers)
	for range layers {
		memory = append(append(memory, data[kernel.Keys]...), data[kernel.Values]...)
	}
	w := cputest.NewWorker(b, job, data)
	var times []time.Duration
	for b.Loop() {
		for layer := range layers {
			start := time.Now()
			w.Buffers[kernel.Keys] = unsafe.Pointer(&memory[2*layer*size])
			w.Buffers[kernel.Values] = unsafe.Pointer(&memory[(2*layer+1)*size])
			for _, phase := range job.Phases {
				for task := 0; task < phase.Tasks && (task > 0 || phase.When == nil || phase.When(w.Buffers)); task++ {
					phase.Run(w, task)
				}
			}
			times = append(times, time.Since(start))
		}
	}
	slices.Sort(times)
	best := times[len(times)/4]
	b.ReportMetric(float64(best), "ns/op")
	b.ReportMetric(float64(2*size/c.capacity*c.length)/float64(best), "GB/s")
}
