package vec

import (
	"math"
	"math/rand/v2"
	"testing"
	"unsafe"

	"github.com/godnn/godnn/internal/cpu/jit"
	"github.com/godnn/godnn/internal/reference/compare"
)

// machine runs snippets of code on one instruction set.
type machine struct {
	*testing.T
	isa   ISA
	lanes int
	last  V // the last register that is not scratch, which on AVX-512 only EVEX can name
	runs  bool
}

// onEveryISA runs the test once per level. A level that this processor lacks is assembled, and then skipped.
func onEveryISA(t *testing.T, test func(m machine)) {
	t.Helper()
	for _, isa := range All()[1:] {
		t.Run(isa.String(), func(t *testing.T) {
			m := machine{t, isa, isa.Lanes(), V(isa.Vectors() - Scratch - 1), Best(isa) == isa && jit.Probe() == nil}
			test(m)
			if !m.runs {
				t.Skip("assembled only: this host cannot run it")
			}
		})
	}
}

// run calls generated code with the buffers' addresses in R1, R2 and so on, and reports whether it could.
func (m machine) run(generate func(Builder), buffers ...[]byte) bool {
	m.Helper()
	b := New(m.isa)
	addresses := make([]*byte, len(buffers))
	for i, buffer := range buffers {
		addresses[i] = &buffer[0]
		b.Scalar(Set, R(i+1), At(Args, 8*i))
	}
	generate(b)
	machineCode, err := b.Finish()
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

func TestParseISA(t *testing.T) {
	for _, want := range All() {
		if got, err := ParseISA(want.String()); got != want || err != nil {
			t.Errorf("ParseISA(%q) = %v, %v", want, got, err)
		}
	}
	if _, err := ParseISA("sse2"); err == nil {
		t.Error("ParseISA accepted sse2")
	}
}

func TestScalarsAndLoops(t *testing.T) {
	onEveryISA(t, func(m machine) {
		data := []int64{10, 0, 0}
		if !m.run(func(b Builder) {
			sum, n, skip := R(m.isa.Scalars()-1), R(2), b.NewLabel()
			b.Scalar(Set, sum, Imm(1<<40))
			b.Scalar(Set, n, At(1, 0))
			b.Loop(n, func() {
				b.Scalar(Set, 3, n)
				b.Scalar(Times, 3, Imm(3))
				b.Scalar(Plus, sum, R(3))
				b.AddTo(At(1, 16), Imm(2))
			})
			b.JumpIf(Less, At(1, 0), sum, skip)
			b.Scalar(Set, sum, Imm(0))
			b.Bind(skip)
			b.Scalar(Plus, 1, Imm(-1<<33))
			b.StoreScalar(At(1, 1<<33+8), sum)
		}, bytesOf(data)) {
			return
		}
		if data[1] != 1<<40+3*55 || data[2] != 20 {
			m.Errorf("got %v", data)
		}
	})
}
