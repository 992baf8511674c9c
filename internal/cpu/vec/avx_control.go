package vec

import "github.com/godnn/godnn/internal/cpu/asm/x86"

var scalarOps = [...]*x86.Op{Set: x86.Mov, Plus: x86.Add, Times: x86.Imul}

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
	if src == Imm(0) && op == Plus || src == dst && op == Set {
		return
	}
	b.Emit(scalarOps[op], b.r(dst), b.scalar(src, op != Times))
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
