package vec

import (
	"encoding/binary"
	"errors"
	"slices"

	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/cpu/asm/x86"
	"github.com/godnn/godnn/internal/cpu/jit"
)

// avx is the Builder for AVX2 and AVX-512, which share every path but those that test evex.
type avx struct {
	x86.Assembler
	isa         ISA
	evex        bool
	lanes       int
	bytes       int // in a vector
	tmp0, tmp1  V   // the scratch registers
	reserved    int // bytes of the spill area in use
	tails       []int
	setup, body x86.Label
	detours     []detour
}

// Mask register 1 is scratch. Those after it hold the lane counts in avx.tails, and are set once, on entry.
const (
	scratchMask   = 1
	firstTailMask = 2
	tailMasks     = 6
)

// scalarRegisters maps R+1 to a general register. RAX is kept as scratch.
var scalarRegisters = [...]x86.GPR{
	x86.RBP, x86.RDI, x86.RSI, x86.RDX, x86.RCX, x86.RBX, x86.R8, x86.R9, x86.R10, x86.R11, x86.R14, x86.R15, x86.R12, x86.R13,
}

var scratchGPR = x86.Reg(x86.RAX)

// New returns a Builder for any level above Portable, whether or not this processor runs it.
func New(isa ISA) Builder { return new(avx).begin(isa) }

// begin starts a function, in the memory of the last one.
func (b *avx) begin(isa ISA) *avx {
	b.Reset()
	*b = avx{Assembler: b.Assembler, isa: isa, evex: isa >= AVX512, lanes: isa.Lanes(), bytes: 4 * isa.Lanes()}
	b.tmp0, b.tmp1 = V(isa.Vectors()-1), V(isa.Vectors()-2)
	if isa == Portable {
		b.Fail(errs.Unsupported("no code is generated for the portable instruction set"))
	}
	b.Reserve(2 * b.bytes) // for Gather and DivInt
	if b.evex {
		b.setup, b.body = b.Assembler.NewLabel(), b.Assembler.NewLabel()
		b.Assembler.Jump(x86.Always, b.setup)
		b.Assembler.Bind(b.body)
	}
	return b
}

func (b *avx) ISA() ISA { return b.isa }

func (b *avx) Finish() ([]byte, error) {
	b.Emit(x86.Vzeroupper)
	b.Emit(x86.Ret)
	b.emitDetours()
	if b.evex {
		b.Assembler.Bind(b.setup)
		for i, n := range b.tails {
			b.setMask(firstTailMask+i, n)
		}
		b.Assembler.Jump(x86.Always, b.body)
	}
	return b.Assembler.Finish()
}

func (b *avx) Reserve(bytes int) Mem {
	alignment := min(bytes&-bytes, b.bytes)
	start := b.reserved + -b.reserved&(alignment-1)
	if b.reserved = start + bytes; b.reserved > jit.SpillBytes {
		b.Fail(errs.Unsupported("the kernel needs more than %d bytes of spill area", jit.SpillBytes))
	}
	return At(frame, start)
}

func (b *avx) setMask(k, n int) { b.Emit(x86.Kmovd, x86.K(k), b.constant(1<<n-1)) }

// tailMask returns a mask register that selects the first n elements.
func (b *avx) tailMask(n int) int {
	if !slices.Contains(b.tails, n) && len(b.tails) < tailMasks {
		b.tails = append(b.tails, n)
	}
	if i := slices.Index(b.tails, n); i >= 0 {
		return firstTailMask + i
	}
	b.setMask(scratchMask, n)
	return scratchMask
}

func (b *avx) v(v V) x86.Operand { return x86.Vector(int(v), b.bytes) }

func xmm(v V) x86.Operand { return x86.Vector(int(v), 16) }

func (b *avx) gpr(r R) x86.GPR {
	if r < frame || int(r) >= b.isa.Scalars() {
		b.Fail(errors.New("vec: no such scalar register"))
		return x86.RAX
	}
	return scalarRegisters[r+1]
}

func (b *avx) r(r R) x86.Operand { return x86.Reg(b.gpr(r)) }

// mem returns an address. An offset beyond 32 bits goes through the scratch register.
func (b *avx) mem(m Mem) x86.Operand {
	address := x86.Mem(b.gpr(m.Base), int32(m.Offset))
	if m.Offset != int(int32(m.Offset)) {
		b.Emit(x86.Mov, scratchGPR, x86.Imm(int64(m.Offset)))
		b.Emit(x86.Add, scratchGPR, b.r(m.Base))
		address = x86.Mem(x86.RAX, 0)
	}
	if m.Scale != 0 {
		return address.Indexed(b.r(m.Index), m.Scale)
	}
	return address
}

func (b *avx) constant(values ...uint32) x86.Operand {
	data := make([]byte, 0, 64)
	for _, value := range values {
		data = binary.LittleEndian.AppendUint32(data, value)
	}
	return b.Constant(data)
}

// source returns an operand for an instruction that can broadcast under EVEX. It may load src into tmp.
func (b *avx) source(src Source, tmp V) x86.Operand {
	if b.evex {
		switch src := src.(type) {
		case Splat:
			return b.mem(Mem(src)).Broadcast()
		case Const:
			return b.constant(uint32(src)).Broadcast()
		}
	}
	return b.whole(src, tmp)
}

// whole returns a register or a whole vector in memory. It may load src into tmp.
func (b *avx) whole(src Source, tmp V) x86.Operand {
	switch src := src.(type) {
	case Mem:
		return b.mem(src)
	case Table:
		return b.constant(src[:b.lanes]...)
	case Const:
		var lanes [16]uint32
		for i := range lanes {
			lanes[i] = uint32(src)
		}
		return b.constant(lanes[:b.lanes]...)
	default:
		return b.v(b.register(src, tmp))
	}
}

// register returns src if it is a register, and otherwise loads it into tmp.
func (b *avx) register(src Source, tmp V) V {
	if v, ok := src.(V); ok {
		return v
	}
	b.Move(tmp, src)
	return tmp
}

func is(src Source, v V) bool {
	register, ok := src.(V)
	return ok && register == v
}
