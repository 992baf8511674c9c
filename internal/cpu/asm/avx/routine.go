package avx

import (
	"slices"

	"github.com/godnn/godnn/internal/cpu/asm/x86"
	"github.com/godnn/godnn/internal/cpu/vec"
	"github.com/godnn/godnn/tensor"
)

// routineRegisters is how many vector registers a routine saves for its own use.
const routineRegisters = 8

// slowPath is the way from an Amend to its routine and back. It lies after the end of the function.
type slowPath struct {
	start, back x86.Label
	routine     *vec.Routine
	dst         vec.V
	args        []vec.Source
}

func (b *builder) Amend(dst, test vec.V, bits vec.Const, r *vec.Routine, args ...vec.Source) {
	if b.evex {
		b.Emit(x86.Vptestmd, x86.K(scratchMask), b.v(test), b.source(bits, b.tmp1))
		b.Emit(x86.Kortestw, x86.K(scratchMask), x86.K(scratchMask))
	} else {
		b.Emit(x86.Vptest, b.v(test), b.whole(bits, b.tmp1))
	}
	d := slowPath{b.Assembler.NewLabel(), b.Assembler.NewLabel(), r, dst, slices.Clone(args)}
	b.Assembler.Jump(x86.NotEqual, d.start)
	b.Assembler.Bind(d.back)
	b.slowPaths = append(b.slowPaths, d)
}

func (b *builder) emitSlowPaths() {
	if len(b.slowPaths) == 0 {
		return
	}
	first, saved := b.tmp1-routineRegisters, b.Reserve(routineRegisters*b.bytes)
	var operands []vec.Mem
	entries := map[*vec.Routine]x86.Label{}
	for _, d := range b.slowPaths {
		for len(operands) <= len(d.args) {
			operands = append(operands, b.Reserve(b.bytes))
		}
		if _, ok := entries[d.routine]; !ok {
			entries[d.routine] = b.emitRoutine(d.routine, first, saved, operands)
		}
		b.Assembler.Bind(d.start)
		for i, operand := range append([]vec.Source{d.dst}, d.args...) {
			b.Store(operands[i], tensor.S32, b.register(operand, b.tmp0), b.lanes)
		}
		b.Call(entries[d.routine])
		b.Move(d.dst, vector(operands[0]))
		b.Assembler.Jump(x86.Always, d.back)
	}
}

func (b *builder) emitRoutine(r *vec.Routine, first vec.V, saved vec.Mem, operands []vec.Mem) x86.Label {
	entry := b.Assembler.NewLabel()
	b.Assembler.Bind(entry)
	for i := range routineRegisters {
		b.Store(saved.Plus(i*b.bytes), tensor.S32, first+vec.V(i), b.lanes)
	}
	r.Generate(b, first, operands)
	for i := range routineRegisters {
		b.Move(first+vec.V(i), vector(saved.Plus(i*b.bytes)))
	}
	b.Emit(x86.Ret)
	return entry
}
