package cpu

import (
	"errors"
	"testing"

	"github.com/godnn/godnn/internal/cpu/asm/avx"
	"github.com/godnn/godnn/internal/cpu/isas"
	"github.com/godnn/godnn/internal/cpu/vec"
	"github.com/godnn/godnn/internal/testing/conformance"
	"github.com/godnn/godnn/internal/testing/cputest"
	"github.com/godnn/godnn/tensor"
)

// loadStore is a vector machine whose arithmetic takes nothing but registers, as NEON's does. It runs on another
// machine, which it leaves the last registers to, and it destroys whatever the interface lets it destroy.
type loadStore struct {
	vec.Builder
	isa   vec.ISA
	loads *int // counts the operands that were not in registers
}

// operand is loaded when it is used: into its own register if it has one, and otherwise into a scratch one.
type operand struct {
	load     func(dst vec.V)
	spare    vec.V
	hasSpare bool
}

func (operand) IsSource() {}

const poison = vec.Const(0x7fc0dead)

func loadStoreOn(host vec.ISA, loads *int) vec.ISA {
	d := vec.Definition{Name: "loadstore", Lanes: host.Lanes(), Vectors: host.Vectors() - vec.Scratch, Scalars: host.Scalars()}
	if host.HasDot(tensor.U8, tensor.S8) {
		d.Dots = [][2]tensor.DType{{tensor.S8, tensor.U8}}
	}
	d.Backend = func(isa vec.ISA) vec.Builder { return loadStore{avx.Begin(host), isa, loads} }
	return vec.Define(d)
}

func (m loadStore) ISA() vec.ISA { return m.isa }

func (m loadStore) VectorAt(at vec.Mem) vec.Source {
	return operand{load: func(dst vec.V) { m.Load(dst, tensor.S32, at, m.isa.Lanes()) }}
}

func (m loadStore) SplatAt(at vec.Mem) vec.Source {
	return operand{load: func(dst vec.V) { m.Broadcast(dst, tensor.S32, at) }}
}

func (m loadStore) Factor(spare vec.V, _ tensor.DType, at vec.Mem, _ int) vec.Source {
	return operand{func(dst vec.V) { m.Broadcast(dst, tensor.S32, at) }, spare, true}
}

// FactorByLane reads the lanes only at the multiplication, as an instruction that multiplies by lane would.
func (m loadStore) FactorByLane(spare vec.V, indices vec.Source, src vec.V) vec.Source {
	return operand{func(dst vec.V) { m.Permute(dst, indices, src) }, spare, true}
}

func (m loadStore) Move(dst vec.V, src vec.Source) {
	if o, ok := src.(operand); ok {
		o.load(dst)
	} else {
		m.Builder.Move(dst, src)
	}
}

// inRegisters calls emit with the sources in registers, and then poisons the ones that it took for them.
func (m loadStore) inRegisters(dst vec.V, emit func(r []vec.V), sources ...vec.Source) {
	var registers, taken []vec.V
	scratch := vec.V(m.isa.Vectors())
	for _, src := range sources {
		register, inRegister := src.(vec.V)
		if !inRegister {
			o, _ := src.(operand)
			register = o.spare
			if !o.hasSpare {
				scratch--
				register = scratch
			}
			m.Move(register, src)
			taken = append(taken, register)
			*m.loads++
		}
		registers = append(registers, register)
	}
	if m.isa.Vectors()-int(scratch) > vec.Scratch {
		m.Fail(errors.New("too many operands for the scratch registers"))
	}
	emit(registers)
	for _, register := range taken {
		if register != dst {
			m.Move(register, poison)
		}
	}
}

func (m loadStore) Binary(op vec.Op, dst, a vec.V, b vec.Source) {
	m.inRegisters(dst, func(r []vec.V) { m.Builder.Binary(op, dst, a, r[0]) }, b)
}

func (m loadStore) MulAdd(dst, a vec.V, b, c vec.Source) {
	m.inRegisters(dst, func(r []vec.V) { m.Builder.MulAdd(dst, a, r[0], r[1]) }, b, c)
}

func (m loadStore) Dot(acc, a vec.V, b vec.Source, aType, bType tensor.DType) {
	m.inRegisters(acc, func(r []vec.V) { m.Builder.Dot(acc, a, r[0], aType, bType) }, b)
	if !m.isa.HasDot(aType, bType) {
		m.Move(vec.V(m.isa.Vectors()-1), poison)
	}
}

func (m loadStore) Compare(cond vec.Cond, dst, a vec.V, b vec.Source) {
	m.inRegisters(dst, func(r []vec.V) { m.Builder.Compare(cond, dst, a, r[0]) }, b)
}

func (m loadStore) Select(cond vec.Cond, dst, a vec.V, b, yes vec.Source, no vec.V) {
	m.inRegisters(dst, func(r []vec.V) { m.Builder.Select(cond, dst, a, r[0], r[1], no) }, b, yes)
}

func (m loadStore) Blend(dst, mask vec.V, yes vec.Source, no vec.V) {
	m.inRegisters(dst, func(r []vec.V) { m.Builder.Blend(dst, mask, r[0], no) }, yes)
}

func (m loadStore) Permute(dst vec.V, indices vec.Source, src vec.V) {
	m.inRegisters(dst, func(r []vec.V) { m.Builder.Permute(dst, r[0], src) }, indices)
}

func (m loadStore) Amend(dst, test vec.V, bits vec.Const, routine *vec.Routine, args ...vec.Source) {
	onThisMachine := &vec.Routine{Generate: func(_ vec.Builder, first vec.V, operands []vec.Mem) {
		routine.Generate(m, first, operands)
	}}
	m.inRegisters(dst, func(r []vec.V) {
		registers := make([]vec.Source, len(r))
		for i := range r {
			registers[i] = r[i]
		}
		m.Builder.Amend(dst, test, bits, onThisMachine, registers...)
	}, args...)
}

// TestGeneratorsOnALoadStoreMachine shows that they need of a machine only what package vec promises.
func TestGeneratorsOnALoadStoreMachine(t *testing.T) {
	for _, host := range []vec.ISA{isas.AVX2, isas.AVX512VNNI} {
		t.Run(host.String(), func(t *testing.T) {
			if !cputest.CanRun(host) {
				t.Skip("this processor cannot run it")
			}
			loads := 0
			conformance.Run(t, newEngine(0, loadStoreOn(host, &loads), nil), conformance.Cases())
			if loads == 0 {
				t.Error("no generator used the machine")
			}
		})
	}
}
