package vec

import (
	"github.com/godnn/godnn/internal/cpu/x86"
	"github.com/godnn/godnn/internal/errs"
	"github.com/godnn/godnn/tensor"
)

var scalarOps = [...]*x86.Op{
	Set: x86.Mov, Plus: x86.Add, Minus: x86.Sub, Times: x86.Imul, AtMost: x86.Cmovg, AtLeast: x86.Cmovl,
}

var scalarLoads = map[tensor.DType]*x86.Op{
	tensor.S64: x86.Mov, tensor.S32: x86.Movsx32, tensor.S16: x86.Movsx16, tensor.U16: x86.Movzx16,
	tensor.S8: x86.Movsx8, tensor.U8: x86.Movzx8, tensor.Bool: x86.Movzx8,
}

var jumpConditions = [...]x86.Condition{
	Equal: x86.Equal, NotEqual: x86.NotEqual, Less: x86.Less, LessEqual: x86.LessEqual,
	Greater: x86.Greater, GreaterEqual: x86.GreaterEqual,
}

// scalar returns an operand. A constant goes through the scratch register unless it may be, and fits, an immediate.
func (b *avx) scalar(src Scalar, immediate bool) x86.Operand {
	switch src := src.(type) {
	case R:
		return b.r(src)
	case Mem:
		return b.mem(src)
	case Imm:
		if immediate && src == Imm(int32(src)) {
			return x86.Imm(int64(src))
		}
		b.Emit(x86.Mov, scratchGPR, x86.Imm(int64(src)))
	}
	return scratchGPR
}

func (b *avx) Scalar(op ScalarOp, dst R, src Scalar) {
	if src == Imm(0) && (op == Plus || op == Minus) || src == dst && op == Set {
		return
	}
	conditional := op == AtMost || op == AtLeast
	operand := b.scalar(src, !conditional && op != Times)
	if conditional {
		b.Emit(x86.Cmp, b.r(dst), operand)
	}
	b.Emit(scalarOps[op], b.r(dst), operand)
}

func (b *avx) Address(dst R, of Mem) { b.Emit(x86.Lea, b.r(dst), b.mem(of)) }

func (b *avx) LoadScalar(dst R, t tensor.DType, from Mem) {
	if op, ok := scalarLoads[t]; ok {
		b.Emit(op, b.r(dst), b.mem(from))
	} else {
		b.Fail(errs.Unsupported("%v cannot load %v into a scalar register", b.isa, t))
	}
}

func (b *avx) StoreScalar(to Mem, src R) { b.Emit(x86.Mov, b.mem(to), b.r(src)) }

func (b *avx) AddTo(at Mem, src Scalar) { b.Emit(x86.Add, b.mem(at), b.scalar(src, true)) }

func (b *avx) BroadcastScalar(dst V, src R) {
	b.Emit(x86.Vmovd, xmm(dst), b.r(src))
	b.Emit(x86.Vpbroadcastd, b.v(dst), xmm(dst))
}

func (b *avx) ExtractScalar(dst R, src V) {
	b.Emit(x86.Vmovd, b.r(dst), xmm(src))
	b.Emit(x86.Movsx32, b.r(dst), b.r(dst))
}

func (b *avx) NewLabel() Label { return Label(b.Assembler.NewLabel()) }

func (b *avx) Bind(l Label) { b.Assembler.Bind(x86.Label(l)) }

func (b *avx) Jump(to Label) { b.Assembler.Jump(x86.Always, x86.Label(to)) }

func (b *avx) JumpIf(cond Cond, x, y Scalar, to Label) {
	b.Emit(x86.Cmp, b.scalar(x, true), b.scalar(y, true))
	b.Assembler.Jump(jumpConditions[cond], x86.Label(to))
}

func (b *avx) Loop(counter Scalar, body func()) {
	top := b.NewLabel()
	b.Align(16)
	b.Bind(top)
	body()
	b.Emit(x86.Sub, b.scalar(counter, true), x86.Imm(1))
	b.Assembler.Jump(x86.Greater, x86.Label(top))
}
