package vec_test

import (
	"math"
	"math/rand/v2"
	"testing"
	"unsafe"

	"github.com/godnn/godnn/internal/cpu/isas"
	"github.com/godnn/godnn/internal/cpu/jit"
	"github.com/godnn/godnn/internal/cpu/vec"
	"github.com/godnn/godnn/internal/reference/compare"
)

// machine runs snippets of code on one instruction set.
type machine struct {
	*testing.T
	isa   vec.ISA
	lanes int
	last  vec.V // the last register that is not scratch, which on AVX-512 only EVEX can name
	runs  bool
}

// onEveryISA runs the test once per set. A set that this processor lacks is assembled, and then skipped.
func onEveryISA(t *testing.T, test func(m machine)) {
	t.Helper()
	for _, isa := range isas.All()[1:] {
		t.Run(isa.String(), func(t *testing.T) {
			m := machine{t, isa, isa.Lanes(), vec.V(isa.Vectors() - vec.Scratch - 1), isas.Best(isa) == isa && jit.Probe() == nil}
			test(m)
			if !m.runs {
				t.Skip("assembled only: this host cannot run it")
			}
		})
	}
}

// run calls generated code with the buffers' addresses in R1, R2 and so on, and reports whether it could.
func (m machine) run(generate func(vec.Builder), buffers ...[]byte) bool {
	m.Helper()
	addresses := make([]*byte, len(buffers))
	for i, buffer := range buffers {
		addresses[i] = &buffer[0]
	}
	machineCode, err := m.isa.Append(nil, func(b vec.Builder) {
		for i := range buffers {
			b.Scalar(vec.Set, vec.R(i+1), vec.At(vec.Args, 8*i))
		}
		generate(b)
	})
	if err != nil {
		m.Fatal(err)
	}
	if m.runs {
		code, err := jit.Install(machineCode)
		if err != nil {
			m.Fatal(err)
		}
		code.Call(unsafe.Pointer(&addresses[0]))
	}
	return m.runs
}

func bytesOf[T any](values []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(&values[0])), len(values)*int(unsafe.Sizeof(values[0])))
}

var (
	nan, inf = float32(math.NaN()), float32(math.Inf(1))
	specials = []float32{nan, inf, -inf, 0, 0.5, 1.5, 2.5, -2.5, 1, -1, 1 << 31, -1 << 31, 3e9, -3e9, 65520, 1.00390625}
)

// floats returns the bits of n values, about half of them awkward.
func floats(random *rand.Rand, n int) []uint32 {
	values := make([]uint32, n)
	for i := range values {
		values[i] = bits(float32(random.NormFloat64() * 100))
		if random.IntN(2) == 0 {
			values[i] = bits(specials[random.IntN(len(specials))])
		}
	}
	return values
}

func bits(x float32) uint32 { return math.Float32bits(x) }

func float(x uint32) float32 { return math.Float32frombits(x) }

func same(x, y float64) bool { return compare.Floats(x, y, compare.Exact) }

func TestScalarsAndLoops(t *testing.T) {
	onEveryISA(t, func(m machine) {
		data := []int64{10, 0, 0}
		if !m.run(func(b vec.Builder) {
			sum, n, skip := vec.R(m.isa.Scalars()-1), vec.R(2), b.NewLabel()
			b.Scalar(vec.Set, sum, vec.Imm(1<<40))
			b.Scalar(vec.Set, n, vec.At(1, 0))
			b.Loop(n, func() {
				b.Scalar(vec.Set, 3, n)
				b.Scalar(vec.Times, 3, vec.Imm(3))
				b.Scalar(vec.Plus, sum, vec.R(3))
				b.AddTo(vec.At(1, 16), vec.Imm(2))
			})
			b.JumpIf(vec.NotEqual, vec.At(1, 0), sum, skip)
			b.Scalar(vec.Set, sum, vec.Imm(0))
			b.Bind(skip)
			b.Scalar(vec.Plus, 1, vec.Imm(-1<<33))
			b.StoreScalar(vec.At(1, 1<<33+8), sum)
		}, bytesOf(data)) {
			return
		}
		if data[1] != 1<<40+3*55 || data[2] != 20 {
			m.Errorf("got %v", data)
		}
	})
}
