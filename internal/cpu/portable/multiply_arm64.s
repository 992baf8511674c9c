#include "textflag.h"

// The assembler has no FADDP Vd.4S, Vn.4S, Vm.4S.
#define FADDP(m, n, d) WORD $(0x6e20d400 | m<<16 | n<<5 | d)

#define CLEAR(s0, s1, s2, s3) \
	VEOR s0.B16, s0.B16, s0.B16 \
	VEOR s1.B16, s1.B16, s1.B16 \
	VEOR s2.B16, s2.B16, s2.B16 \
	VEOR s3.B16, s3.B16, s3.B16

// ROW multiplies the next vector of a row by those of the four columns.
#define ROW(pointer, s0, s1, s2, s3) \
	VLD1.P 16(pointer), [V20.S4] \
	VFMLA  V16.S4, V20.S4, s0.S4 \
	VFMLA  V17.S4, V20.S4, s1.S4 \
	VFMLA  V18.S4, V20.S4, s2.S4 \
	VFMLA  V19.S4, V20.S4, s3.S4

// TOTALS leaves in the lanes of register d the totals of four registers.
#define TOTALS(s0, s1, s2, s3, d) \
	FADDP(s1, s0, s0) \
	FADDP(s3, s2, s2) \
	FADDP(s2, s0, d)

// func dots(sums *[4][4]float32, rows, columns *[4]*float32, vectors int)
TEXT ·dots(SB), NOSPLIT, $0-32
	MOVD rows+8(FP), R8
	LDP  (R8), (R0, R1)
	LDP  16(R8), (R2, R3)
	MOVD columns+16(FP), R8
	LDP  (R8), (R4, R5)
	LDP  16(R8), (R6, R7)
	MOVD vectors+24(FP), R8
	CLEAR(V0, V1, V2, V3)
	CLEAR(V4, V5, V6, V7)
	CLEAR(V8, V9, V10, V11)
	CLEAR(V12, V13, V14, V15)

loop:
	VLD1.P 16(R4), [V16.S4]
	VLD1.P 16(R5), [V17.S4]
	VLD1.P 16(R6), [V18.S4]
	VLD1.P 16(R7), [V19.S4]
	ROW(R0, V0, V1, V2, V3)
	ROW(R1, V4, V5, V6, V7)
	ROW(R2, V8, V9, V10, V11)
	ROW(R3, V12, V13, V14, V15)
	SUBS   $1, R8
	BNE    loop

	TOTALS(0, 1, 2, 3, 16)
	TOTALS(4, 5, 6, 7, 17)
	TOTALS(8, 9, 10, 11, 18)
	TOTALS(12, 13, 14, 15, 19)
	MOVD sums+0(FP), R8
	VST1 [V16.S4, V17.S4, V18.S4, V19.S4], (R8)
	RET
