package clgen_test

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"text/template"

	"pgregory.net/rapid"

	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/gpu/cl"
	"github.com/godnn/godnn/internal/gpu/clgen"
	"github.com/godnn/godnn/internal/gpu/ocl"
	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/internal/kernel/expr"
	"github.com/godnn/godnn/internal/testing/cltest"
	"github.com/godnn/godnn/internal/testing/testenv"
	"github.com/godnn/godnn/tensor"
)

// device runs launches as the comments of [clgen.Launch] and [clgen.Arg] define them, without the engine.
type device struct {
	*testing.T
	context cl.Context
	queue   cl.Queue
	built   map[string]*cl.Kernel // by source
}

func open(t *testing.T) device {
	context, queue := cltest.Open(t)
	return device{t, context, queue, map[string]*cl.Kernel{}}
}

func (d device) build(l clgen.Launch) *cl.Kernel {
	if d.built[l.Program.Source] == nil {
		program := testenv.Must(d.context.Build(l.Program.Source, l.Program.Options))
		defer program.Release()
		d.built[l.Program.Source] = testenv.Must(program.NewKernel(l.Entry))
		d.Cleanup(d.built[l.Program.Source].Release)
	}
	return d.built[l.Program.Source]
}

// run updates some arrays, by buffer number. They lie one after another in a single buffer.
func (d device) run(arrays map[int][]int64, launches ...clgen.Launch) {
	var data []byte
	offsets := map[int]int{}
	for number, array := range arrays {
		data = append(data, make([]byte, clgen.VectorBytes-len(data)%clgen.VectorBytes)...)
		offsets[number] = len(data)
		data = testenv.Must(binary.Append(data, binary.LittleEndian, array))
	}
	buffer := testenv.Must(d.context.NewBuffer(cl.ReadWrite, int64(len(data))))
	defer buffer.Release()
	testenv.Check(d, d.queue.Write(buffer, 0, data, cl.Sync{Block: true}))
	for _, l := range launches {
		k := d.build(l)
		for i, arg := range l.Args {
			if arg.Value != nil {
				testenv.Check(d, k.SetBytes(2*i, arg.Value))
			} else {
				testenv.Check(d, k.SetBuffer(2*i, buffer), k.SetScalar(2*i+1, 8, uint64(offsets[arg.Buffer])))
			}
		}
		testenv.Check(d, d.queue.Launch(k, cl.Range{Dims: 3, Global: l.Global, Local: l.Local}, cl.Sync{}))
	}
	testenv.Check(d, d.queue.Read(data, buffer, 0, cl.Sync{Block: true}))
	for number, array := range arrays {
		testenv.Must(binary.Decode(data[offsets[number]:], binary.LittleEndian, array))
	}
}

var divide = template.Must(template.New("divide").Parse(`
kernel void divide(PARAMETERS) {
	global long *io = (global long *){{.Buffer 0}} + get_global_id(0);
	*io = {{.Divide "(idx)*io" "divisor" (index .Sizes 0)}};
}`))

func TestDivisionEqualsGos(t *testing.T) {
	d := open(t)
	testenv.Property(t, func(t *rapid.T) {
		greatest := rapid.SampledFrom([]int{math.MaxInt32, math.MaxInt64}).Draw(t, "greatest")
		divisor := rapid.IntRange(1, greatest/4*3).Draw(t, "divisor")
		b := builder(&kernel.Loop{Axes: []kernel.Axis{{Size: divisor}}, Views: []kernel.View{
			{Type: tensor.U8, Offset: greatest / 2}, // which decides the width of idx
		}})
		multiple := greatest / divisor * divisor
		var got, want []int64
		for _, n := range []int{0, divisor - 1, divisor, multiple - 1, multiple, greatest, rapid.IntRange(0, greatest).Draw(t, "n")} {
			got, want = append(got, int64(n)), append(want, int64(n/divisor))
		}
		d.run(map[int][]int64{0: got}, testenv.Must(b.Launch(divide, "divide", b, len(got), 1)))
		if !slices.Equal(got, want) {
			t.Fatalf("got %v, want %v", got, want)
		}
	})
}

func TestPositionsAndBoundsEqualGos(t *testing.T) {
	d, widths := open(t), map[bool]bool{}
	testenv.Property(t, func(t *rapid.T) {
		l := drawWindow(t, rapid.SampledFrom([]int{9, 1 << 11, 1 << 20}).Draw(t, "limit"))
		l.Views[0].Offset <<= rapid.SampledFrom([]int{0, 20, 33}).Draw(t, "shift")
		b, bound, last := builder(l), l.Bounds[0], l.Volume(l.Kept())-1
		widths[b.Wide()] = true
		var got, want []int64
		for _, n := range append(rapid.SliceOfN(rapid.IntRange(0, last), 6, 6).Draw(t, "points"), 0, last) {
			point := []int{3: rapid.IntRange(0, l.Axes[3].Size-1).Draw(t, "tap")}
			l.Locate(point, l.Kept(), n)
			at := bound.Offset + bound.KeptStep*point[1] + bound.FoldedStep*point[3]
			got = append(got, int64(n), int64(point[3]))
			want = append(want, int64(l.Views[0].Position(point)), int64(ints.Bit(0 <= at && at < bound.Size)))
		}
		d.run(map[int][]int64{0: got}, testenv.Must(b.Launch(locate, "locate", b, len(got)/2, 1)))
		if !slices.Equal(got, want) {
			t.Fatalf("got %v, want %v", got, want)
		}
	})
	if len(widths) != 2 {
		t.Error("only one width of idx was tried")
	}
}

// Each loop adds to what its result held, so a point that is missed or taken twice shows.
func TestLaunchesCoverALoopExactlyOnce(t *testing.T) {
	d, random := open(t), rand.New(rand.NewPCG(1, 2))
	facts := clgen.Device{ComputeUnits: 8, MaxGroupSize: 64, LocalBytes: 32 << 10, IsCPU: d.context.Device().Type&cl.CPU != 0}
	for _, c := range []struct {
		impl          string
		rows, columns int // at least
		order         []int
		folded        bool
	}{
		{"ocl:map", 3, 500, []int{0, 1}, false},
		{"ocl:transpose", 40, 40, []int{1, 0}, false},
		{"ocl:reduction", 50, 20, []int{0, 1}, true},
		{"ocl:reduction:split", 2, 9000, []int{1, 0}, true},
	} {
		for range 3 {
			// Odd sizes leave a partial last group, and share a build.
			rows, columns := (c.rows+random.IntN(c.rows))|1, (c.columns+random.IntN(c.columns))|1
			l := &kernel.Loop{Axes: []kernel.Axis{{Size: rows}, {Size: columns, Folded: c.folded}}}
			src, dst := l.Dense(tensor.S64, c.order), l.Dense(tensor.S64, l.Kept())
			dst.Buffer = 1
			term := l.Load(src)
			if c.folded {
				term = l.Fold(expr.OpAdd, term)
			}
			l.Store(dst, l.Load(dst).Add(term))

			const fence = 64
			terms, got := make([]int64, rows*columns), make([]int64, l.Volume(l.Kept())+fence)
			want := slices.Clone(got)
			for n := range terms {
				point := []int{n / columns, n % columns}
				terms[src.Position(point)] = 1 + random.Int64N(1<<40)
				want[dst.Position(point)] += terms[src.Position(point)]
			}
			dispatch := testenv.Must(ocl.Generate(clgen.Request{Device: facts, Kernel: l.Simplify(), Aligned: true}))
			d.run(map[int][]int64{0: terms, 1: got, clgen.Scratch: make([]int64, dispatch.Scratch/8)}, dispatch.Launches...)
			if dispatch.Name != c.impl || !slices.Equal(got, want) {
				t.Errorf("%d×%d: %s ran, want %s; the sums are right: %t", rows, columns, dispatch.Name, c.impl, slices.Equal(got, want))
			}
		}
	}
}
