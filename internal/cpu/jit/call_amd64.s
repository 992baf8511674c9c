// The frame is SpillBytes plus room to align it. The assembler saves and restores BP because there is a frame,
// and Go's wrapper around assembly functions restores R14 and X15.

// func call(entry, args unsafe.Pointer)
TEXT ·call(SB), 0, $8256-16
	MOVQ entry+0(FP), AX
	MOVQ args+8(FP), DI
	LEAQ 63(SP), BP
	ANDQ $-64, BP
	CALL AX
	RET
