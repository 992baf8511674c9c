package vec

import (
	"errors"
	"math"

	"github.com/godnn/godnn/internal/cpu/asm/x86"
	"github.com/godnn/godnn/tensor"
)

var binaryOps = [...]*x86.Op{
	Add: x86.Vaddps, Sub: x86.Vsubps, Mul: x86.Vmulps, Div: x86.Vdivps,
	Min: x86.Vminps, Max: x86.Vmaxps, MinFast: x86.Vminps, MaxFast: x86.Vmaxps,
	AddInt: x86.Vpaddd, SubInt: x86.Vpsubd, MulInt: x86.Vpmulld,
	MinInt: x86.Vpminsd, MaxInt: x86.Vpmaxsd, MinUnsigned: x86.Vpminud,
	And: x86.Vandps, Or: x86.Vorps, Xor: x86.Vxorps, NotAnd: x86.Vandnps,
	ShiftLeft: x86.Vpsllvd, ShiftRight: x86.Vpsrlvd, ShiftRightSigned: x86.Vpsravd,
	SubPairs: x86.Vpsubw,
}

var fixedShifts = [len(binaryOps)]*x86.Op{ShiftLeft: x86.Vpslld, ShiftRight: x86.Vpsrld, ShiftRightSigned: x86.Vpsrad}

var floatPredicates = [...]int64{
	Equal: 0x00, NotEqual: 0x04, Less: 0x11, LessEqual: 0x12, Greater: 0x1e, GreaterEqual: 0x1d, Ordered: 0x07, Unordered: 0x03,
}

func (b *avx) Move(dst V, src Source) {
	switch src := src.(type) {
	case V:
		if src != dst {
			b.Emit(x86.Vmovups, b.v(dst), b.v(src))
		}
	case Splat:
		b.Emit(x86.Vbroadcastss, b.v(dst), b.mem(Mem(src)))
	case Const:
		if src == 0 {
			b.Emit(x86.Vxorps, xmm(dst), xmm(dst), xmm(dst))
		} else {
			b.Emit(x86.Vbroadcastss, b.v(dst), b.constant(uint32(src)))
		}
	case Mem, Table:
		b.Emit(x86.Vmovups, b.v(dst), b.whole(src, dst))
	}
}

func (b *avx) Binary(op Op, dst, x V, y Source) {
	count, constant := y.(Const)
	switch {
	case op == Min || op == Max:
		b.extremum(binaryOps[op], dst, x, y)
	case op == DivInt:
		b.divide(dst, x, y)
	case constant && fixedShifts[op] != nil:
		b.Emit(fixedShifts[op], b.v(dst), b.v(x), x86.Imm(int64(min(count, 32))))
	case op == SubPairs:
		b.Emit(binaryOps[op], b.v(dst), b.v(x), b.whole(y, b.tmp1))
	default:
		b.Emit(binaryOps[op], b.v(dst), b.v(x), b.source(y, b.tmp1))
	}
}

// extremum repairs the instructions' habit of returning their second operand when the first is NaN.
func (b *avx) extremum(op *x86.Op, dst, x V, y Source) {
	if c, ok := y.(Const); ok && !math.IsNaN(float64(math.Float32frombits(uint32(c)))) {
		b.Emit(op, b.v(dst), b.v(b.register(y, b.tmp0)), b.v(x))
		return
	}
	if b.evex && dst == x {
		b.compare(Ordered, x86.K(scratchMask), x, x)
		b.Emit(op, b.v(dst).Masked(scratchMask), b.v(x), b.source(y, b.tmp1))
		return
	}
	b.Compare(Unordered, b.tmp0, x, x)
	b.Emit(op, b.v(dst), b.v(x), b.source(y, b.tmp1))
	b.Binary(Or, dst, dst, b.tmp0)
}

// divide goes through float64, which is exact for int32, half a vector at a time.
func (b *avx) divide(dst, x V, y Source) {
	dividends, divisors, half := At(frame, 0), At(frame, b.bytes), b.bytes/2
	b.Store(dividends, tensor.S32, x, b.lanes)
	b.Store(divisors, tensor.S32, b.register(y, b.tmp1), b.lanes)
	for offset := 0; offset < b.bytes; offset += half {
		b.Emit(x86.Vcvtdq2pd, b.v(b.tmp0), b.mem(dividends.Plus(offset)))
		b.Emit(x86.Vcvtdq2pd, b.v(b.tmp1), b.mem(divisors.Plus(offset)))
		b.Emit(x86.Vdivpd, b.v(b.tmp0), b.v(b.tmp0), b.v(b.tmp1))
		b.Emit(x86.Vcvttpd2dq, b.v(b.tmp0).Resized(half), b.v(b.tmp0))
		b.Store(dividends.Plus(offset), tensor.S32, b.tmp0, b.lanes/2)
	}
	b.Move(dst, dividends)
}

func (b *avx) Unary(op UnaryOp, dst, x V) {
	const quietly = 8
	switch op {
	case Sqrt:
		b.Emit(x86.Vsqrtps, b.v(dst), b.v(x))
	case RoundEven, Floor, Ceil, Trunc: // in the order of the processor's rounding modes
		b.Emit(x86.Vroundps, b.v(dst), b.v(x), x86.Imm(int64(op-RoundEven)|quietly))
	case AbsInt:
		b.Emit(x86.Vpabsd, b.v(dst), b.v(x))
	case ToFloat:
		b.Emit(x86.Vcvtdq2ps, b.v(dst), b.v(x))
	case ToIntFast:
		b.Emit(x86.Vcvtps2dq, b.v(dst), b.v(x))
	case ToInt:
		// The conversion gives the least int32 for whatever does not fit, and its complement is the greatest.
		b.Compare(GreaterEqual, b.tmp0, x, Float(1<<31))
		b.Compare(Ordered, b.tmp1, x, x)
		b.Unary(ToIntFast, dst, x)
		b.Binary(Xor, dst, dst, b.tmp0)
		b.Binary(And, dst, dst, b.tmp1)
	}
}

// MulAdd picks the form that overwrites the operand which is already in dst.
func (b *avx) MulAdd(dst, x V, y, z Source) {
	factor, factorInRegister := y.(V)
	switch {
	case is(z, dst):
		b.Emit(x86.Vfmadd231ps, b.v(dst), b.v(x), b.source(y, b.tmp1))
	case is(y, dst):
		b.Emit(x86.Vfmadd213ps, b.v(dst), b.v(x), b.source(z, b.tmp1))
	case x == dst && factorInRegister:
		b.Emit(x86.Vfmadd213ps, b.v(dst), b.v(factor), b.source(z, b.tmp1))
	case x == dst:
		addend := b.register(z, b.tmp0)
		b.Emit(x86.Vfmadd132ps, b.v(dst), b.v(addend), b.source(y, b.tmp1))
	default:
		b.Move(dst, z)
		b.Emit(x86.Vfmadd231ps, b.v(dst), b.v(x), b.source(y, b.tmp1))
	}
}

func (b *avx) Dot2(acc, x V, y Source) {
	if b.isa.HasDot4() {
		b.dot(x86.Vpdpwssd, x86.VpdpwssdVEX, acc, x, y)
		return
	}
	b.Emit(x86.Vpmaddwd, b.v(b.tmp0), b.v(x), b.whole(y, b.tmp1))
	b.Binary(AddInt, acc, acc, b.tmp0)
}

func (b *avx) Dot4(acc, unsigned V, signed Source) {
	if !b.isa.HasDot4() {
		b.Fail(errors.New("vec: " + b.isa.String() + " has no Dot4"))
	}
	b.dot(x86.Vpdpbusd, x86.VpdpbusdVEX, acc, unsigned, signed)
}

func (b *avx) DotBF16(acc, x V, y Source) {
	if !b.isa.HasDotBF16() {
		b.Fail(errors.New("vec: " + b.isa.String() + " has no DotBF16"))
	}
	b.Emit(x86.Vdpbf16ps, b.v(acc), b.v(x), b.source(y, b.tmp1))
}

func (b *avx) dot(evex, vex *x86.Op, acc, x V, y Source) {
	op := vex
	if b.evex {
		op = evex
	}
	b.Emit(op, b.v(acc), b.v(x), b.source(y, b.tmp1))
}

// compare writes to a mask register under EVEX, and otherwise to a vector.
func (b *avx) compare(cond Cond, dst x86.Operand, x V, y Source) {
	switch cond {
	case EqualInt:
		b.Emit(x86.Vpcmpeqd, dst, b.v(x), b.source(y, b.tmp1))
	case GreaterInt:
		b.Emit(x86.Vpcmpgtd, dst, b.v(x), b.source(y, b.tmp1))
	default:
		b.Emit(x86.Vcmpps, dst, b.v(x), b.source(y, b.tmp1), x86.Imm(floatPredicates[cond]))
	}
}

func (b *avx) Compare(cond Cond, dst, x V, y Source) {
	if !b.evex {
		b.compare(cond, b.v(dst), x, y)
		return
	}
	b.compare(cond, x86.K(scratchMask), x, y)
	b.Emit(x86.Vpmovm2d, b.v(dst), x86.K(scratchMask))
}

func (b *avx) Select(cond Cond, dst, x V, y, yes Source, no V) {
	if !b.evex {
		b.Compare(cond, b.tmp1, x, y)
		b.Blend(dst, b.tmp1, yes, no)
		return
	}
	b.compare(cond, x86.K(scratchMask), x, y)
	b.Emit(x86.Vblendmps, b.v(dst).Masked(scratchMask), b.v(no), b.source(yes, b.tmp0))
}

func (b *avx) Blend(dst, mask V, yes Source, no V) {
	if !b.evex {
		b.Emit(x86.Vblendvps, b.v(dst), b.v(no), b.source(yes, b.tmp0), b.v(mask))
		return
	}
	b.Emit(x86.Vptestmd, x86.K(scratchMask), b.v(mask), b.v(mask))
	b.Emit(x86.Vblendmps, b.v(dst).Masked(scratchMask), b.v(no), b.source(yes, b.tmp0))
}
