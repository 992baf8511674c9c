package nest

import (
	"testing"

	"github.com/godnn/godnn/internal/cpu/jit"
	"github.com/godnn/godnn/internal/cpu/plan"
	"github.com/godnn/godnn/internal/cpu/vec"
	"github.com/godnn/godnn/internal/expr"
	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/tensor"
)

func (p *problem) softmax(outer, size, inner int) {
	axes := []int{p.axis(outer, false), p.axis(size, true), p.axis(inner, false)}
	x := p.float(p.dense(tensor.F32, 0, axes...))
	power := x.Sub(p.Fold(expr.OpMax, x)).Exp()
	p.Store(p.dense(tensor.F32, 0, axes...), power.Mul(x.Const(1).Div(p.Fold(expr.OpAdd, power))))
}

func (p *problem) transpose(batch, rows, columns int) {
	b, r, c := p.axis(batch, false), p.axis(rows, false), p.axis(columns, false)
	p.Store(p.dense(tensor.F32, 0, b, c, r), p.Load(p.dense(tensor.F32, 0, b, r, c)))
}

func (p *problem) depthwise(planes, size, stride, channels int) {
	b, shape := kernel.Bound{KeptStep: stride, FoldedStep: 1, Offset: -1, Size: size}, [2]int{size / stride, 3}
	outside, inside := p.axis(planes, false), p.axis(channels, false)
	kept, taps, src := p.windowed(tensor.F32, []int{outside}, []int{inside}, []kernel.Bound{b, b}, [][2]int{shape, shape})
	sum := p.Fold(expr.OpAdd, p.Load(src).Mul(p.Load(p.dense(tensor.F32, 0, taps[0], taps[1], inside))))
	p.Store(p.dense(tensor.F32, 0, kept...), sum.Add(p.Load(p.dense(tensor.F32, 0, inside))).Clamp(0, 6))
}

var typical = map[string]func(*problem){
	"softmax of rows":          func(p *problem) { p.softmax(1536, 128, 1) },
	"softmax of few long rows": func(p *problem) { p.softmax(3, 150_000, 1) },
	"softmax of columns":       func(p *problem) { p.softmax(1, 21, 16384) },
	"transpose":                func(p *problem) { p.transpose(1, 256, 3136) },
	"transpose of an image":    func(p *problem) { p.transpose(1, 3, 224*224*4) },
	"depthwise":                func(p *problem) { p.depthwise(1, 56, 1, 144) },
	"depthwise and small":      func(p *problem) { p.depthwise(8, 7, 1, 960) },
	"depthwise in planes":      func(p *problem) { p.depthwise(96, 112, 2, 1) },
}

func TestTypicalLoopsSpreadOver64Threads(t *testing.T) {
	const threads = 64
	for name, build := range typical {
		p := newProblem(0)
		build(p)
		p.check(t, threads)
		s, err := newSchedule(target(vec.AVX2, threads), p.Simplify())
		if err != nil {
			t.Fatal(err)
		}
		if s.foldPiece() > 0 {
			continue
		}
		d := newDriver(s, nil)
		busiest := plan.Ceil(d.tasks, threads) * plan.Ceil(d.items, d.tasks)
		if nanos := s.nanos() * float64(busiest) / float64(d.items); nanos > 1.3*s.nanos()/threads+3000 {
			t.Errorf("%s: %d items in %d tasks give one thread %.0f of %.0f ns", name, d.items, d.tasks, nanos, s.nanos())
		}
	}
}

// prepared compiles a typical loop for this host, and returns a function that runs it on one thread.
func prepared(tb testing.TB, build func(*problem)) func() {
	tb.Helper()
	if jit.Probe() != nil || len(vec.Available()) == 0 {
		tb.Skip("this host runs no generated code")
	}
	p := newProblem(0)
	build(p)
	compiled, err := Compile(target(vec.Best(vec.AVX512), 1), p.Simplify())
	if err != nil {
		tb.Fatal(err)
	}
	w := newWorker(compiled, p.fill(tb))
	return func() { run(compiled, w) }
}

func TestRunDoesNotAllocate(t *testing.T) {
	if n := testing.AllocsPerRun(1, prepared(t, typical["depthwise"])); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func BenchmarkRun(b *testing.B) {
	for name, build := range typical {
		b.Run(name, func(b *testing.B) {
			for run := prepared(b, build); b.Loop(); {
				run()
			}
		})
	}
}

func BenchmarkCompile(b *testing.B) {
	for name, build := range typical {
		b.Run(name, func(b *testing.B) {
			p := newProblem(0)
			build(p)
			for l := p.Simplify(); b.Loop(); vec.Forget() {
				if _, err := Compile(target(vec.AVX2, 2), l); err != nil {
					b.Skip(err)
				}
			}
		})
	}
}
