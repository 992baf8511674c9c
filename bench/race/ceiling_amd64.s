//go:build linux && amd64

#include "textflag.h"

#define FMA4(a, b, c, d, x) \
	VFMADD231PS x, x, a; VFMADD231PS x, x, b; VFMADD231PS x, x, c; VFMADD231PS x, x, d

// func fma256(rounds int)
TEXT ·fma256(SB), NOSPLIT, $0-8
	MOVQ rounds+0(FP), CX
	VZEROALL

loop:
	FMA4(Y0, Y1, Y2, Y3, Y12)
	FMA4(Y4, Y5, Y6, Y7, Y12)
	FMA4(Y8, Y9, Y10, Y11, Y12)
	DECQ CX
	JNZ  loop
	VZEROUPPER
	RET

// func fma512(rounds int)
TEXT ·fma512(SB), NOSPLIT, $0-8
	MOVQ rounds+0(FP), CX
	VZEROALL

loop:
	FMA4(Z0, Z1, Z2, Z3, Z12)
	FMA4(Z4, Z5, Z6, Z7, Z12)
	FMA4(Z8, Z9, Z10, Z11, Z12)
	DECQ CX
	JNZ  loop
	VZEROUPPER
	RET
