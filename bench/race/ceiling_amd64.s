//go:build linux && amd64

#include "textflag.h"

#define FMA4(a, b, c, d, x) \
	VFMADD231PS x, x, a; VFMADD231PS x, x, b; VFMADD231PS x, x, c; VFMADD231PS x, x, d

// ROUNDS runs CX rounds of twelve independent multiply-adds of x.
#define ROUNDS(a, b, c, d, e, f, g, h, i, j, k, l, x) \
	VZEROALL;            \
loop:                    \
	FMA4(a, b, c, d, x); \
	FMA4(e, f, g, h, x); \
	FMA4(i, j, k, l, x); \
	DECQ CX;             \
	JNZ  loop;           \
	VZEROUPPER

// func fma256(rounds int)
TEXT ·fma256(SB), NOSPLIT, $0-8
	MOVQ rounds+0(FP), CX
	ROUNDS(Y0, Y1, Y2, Y3, Y4, Y5, Y6, Y7, Y8, Y9, Y10, Y11, Y12)
	RET

// func fma512(rounds int)
TEXT ·fma512(SB), NOSPLIT, $0-8
	MOVQ rounds+0(FP), CX
	ROUNDS(Z0, Z1, Z2, Z3, Z4, Z5, Z6, Z7, Z8, Z9, Z10, Z11, Z12)
	RET
