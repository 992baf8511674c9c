#include "textflag.h"

// COLUMN multiplies the next vector of a column by those of the two rows.
#define COLUMN(pointer, s0, s1) \
	MOVUPS (pointer)(AX*1), X10 \
	MOVAPS X10, X11             \
	MULPS  X8, X10              \
	MULPS  X9, X11              \
	ADDPS  X10, s0              \
	ADDPS  X11, s1

// PAIRS leaves in x the sums of its neighbouring lanes, and then those of y.
#define PAIRS(x, y) \
	MOVAPS x, X10        \
	SHUFPS $0x88, y, x   \
	SHUFPS $0xdd, y, X10 \
	ADDPS  X10, x

// TOTALS stores the totals of four registers.
#define TOTALS(s0, s1, s2, s3, to) \
	PAIRS(s0, s1) \
	PAIRS(s2, s3) \
	PAIRS(s0, s2) \
	MOVUPS s0, to

// func dots(sums *[4][4]float32, rows, columns *[4]*float32, vectors int)
TEXT ·dots(SB), NOSPLIT, $0-32
	MOVQ sums+0(FP), DI
	MOVQ rows+8(FP), SI
	MOVQ columns+16(FP), AX
	MOVQ 0(AX), R8
	MOVQ 8(AX), R9
	MOVQ 16(AX), R10
	MOVQ 24(AX), R11
	MOVQ vectors+24(FP), CX
	SHLQ $4, CX
	MOVQ $2, R12

twoRows:
	MOVQ  0(SI), BX
	MOVQ  8(SI), DX
	XORQ  AX, AX
	XORPS X0, X0
	XORPS X1, X1
	XORPS X2, X2
	XORPS X3, X3
	XORPS X4, X4
	XORPS X5, X5
	XORPS X6, X6
	XORPS X7, X7

loop:
	MOVUPS (BX)(AX*1), X8
	MOVUPS (DX)(AX*1), X9
	COLUMN(R8, X0, X4)
	COLUMN(R9, X1, X5)
	COLUMN(R10, X2, X6)
	COLUMN(R11, X3, X7)
	ADDQ   $16, AX
	CMPQ   AX, CX
	JLT    loop

	TOTALS(X0, X1, X2, X3, 0(DI))
	TOTALS(X4, X5, X6, X7, 16(DI))
	ADDQ $32, DI
	ADDQ $16, SI
	DECQ R12
	JNZ  twoRows
	RET
