package nest

import (
	"testing"

	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/cpu/isas"
	"github.com/godnn/godnn/internal/cpu/vec"
	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/internal/kernel/expr"
	"github.com/godnn/godnn/internal/testing/cputest"
	"github.com/godnn/godnn/tensor"
)

func softmax(p *cputest.Problem, outer, size, inner int) {
	axes := []int{p.Axis(outer, false), p.Axis(size, true), p.Axis(inner, false)}
	x := p.Float(p.Dense(tensor.F32, 0, axes...))
	power := x.Sub(p.Fold(expr.OpMax, x)).Exp()
	p.Store(p.Dense(tensor.F32, 0, axes...), power.Mul(x.Const(1).Div(p.Fold(expr.OpAdd, power))))
}

func transpose(p *cputest.Problem, batch, rows, columns int) {
	b, r, c := p.Axis(batch, false), p.Axis(rows, false), p.Axis(columns, false)
	p.Store(p.Dense(tensor.F32, 0, b, c, r), p.Load(p.Dense(tensor.F32, 0, b, r, c)))
}

func depthwise(p *cputest.Problem, planes, size, stride, channels int) {
	b, shape := kernel.Bound{KeptStep: stride, FoldedStep: 1, Offset: -1, Size: size}, [2]int{size / stride, 3}
	outside, inside := p.Axis(planes, false), p.Axis(channels, false)
	kept, taps, src := p.Windowed(tensor.F32, []int{outside}, []int{inside}, []kernel.Bound{b, b}, [][2]int{shape, shape})
	sum := p.Fold(expr.OpAdd, p.Load(src).Mul(p.Load(p.Dense(tensor.F32, 0, taps[0], taps[1], inside))))
	p.Store(p.Dense(tensor.F32, 0, kept...), sum.Add(p.Load(p.Dense(tensor.F32, 0, inside))).Clamp(0, 6))
}

var typical = map[string]func(*cputest.Problem){
	"softmax of rows":          func(p *cputest.Problem) { softmax(p, 1536, 128, 1) },
	"softmax of few long rows": func(p *cputest.Problem) { softmax(p, 3, 150_000, 1) },
	"softmax of columns":       func(p *cputest.Problem) { softmax(p, 1, 21, 16384) },
	"softmax of short rows":    func(p *cputest.Problem) { softmax(p, 4736, 37, 1) },
	"depthwise and narrow":     func(p *cputest.Problem) { depthwise(p, 1, 112, 1, 32) },
	"depthwise with a stride":  func(p *cputest.Problem) { depthwise(p, 1, 28, 2, 256) },
	"transpose":                func(p *cputest.Problem) { transpose(p, 1, 256, 3136) },
	"transpose of an image":    func(p *cputest.Problem) { transpose(p, 1, 3, 224*224*4) },
	"depthwise":                func(p *cputest.Problem) { depthwise(p, 1, 56, 1, 144) },
	"depthwise and small":      func(p *cputest.Problem) { depthwise(p, 8, 7, 1, 960) },
	"depthwise in planes":      func(p *cputest.Problem) { depthwise(p, 96, 112, 2, 1) },
}

func TestTypicalLoopsSpreadOver64Threads(t *testing.T) {
	const threads = 64
	for name, build := range typical {
		p := cputest.New(0)
		build(p)
		verify(t, p, threads)
		s, err := newSchedule(cputest.Target(isas.AVX2, threads), p.Simplify())
		if err != nil {
			t.Fatal(err)
		}
		if s.foldPiece() > 0 {
			continue
		}
		d := newDriver(s, nil)
		busiest := ints.CeilDiv(d.tasks, threads) * ints.CeilDiv(d.items, d.tasks)
		if nanos := s.nanos() * float64(busiest) / float64(d.items); nanos > 1.3*s.nanos()/threads+3000 {
			t.Errorf("%s: %d items in %d tasks give one thread %.0f of %.0f ns", name, d.items, d.tasks, nanos, s.nanos())
		}
	}
}

// prepared compiles a typical loop, and returns a function that runs it on one thread.
func prepared(tb testing.TB, isa vec.ISA, build func(*cputest.Problem)) func() {
	tb.Helper()
	if !cputest.CanRun(isa) {
		tb.Skip("this host cannot run", isa)
	}
	p := cputest.New(0)
	build(p)
	compiled, err := Compile(cputest.Target(isa, 1), p.Simplify())
	if err != nil {
		tb.Fatal(err)
	}
	w := cputest.NewWorker(tb, compiled, p.Fill(tb))
	return func() { cputest.Run(compiled, w) }
}

func TestRunDoesNotAllocate(t *testing.T) {
	if n := testing.AllocsPerRun(1, prepared(t, isas.AVX2, typical["depthwise"])); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func BenchmarkRun(b *testing.B) {
	for name, build := range typical {
		for _, isa := range []vec.ISA{isas.AVX2, isas.AVX512} {
			b.Run(name+"/"+isa.String(), func(b *testing.B) {
				for run := prepared(b, isa, build); b.Loop(); {
					run()
				}
			})
		}
	}
}

func BenchmarkCompile(b *testing.B) {
	for name, build := range typical {
		b.Run(name, func(b *testing.B) {
			p := cputest.New(0)
			build(p)
			for l := p.Simplify(); b.Loop(); vec.Forget() {
				if _, err := Compile(cputest.Target(isas.AVX2, 2), l); err != nil {
					b.Skip(err)
				}
			}
		})
	}
}
