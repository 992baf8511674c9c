package jit

import "unsafe"

const returnInstruction = "\xc3"

//go:noescape
func call(entry, args unsafe.Pointer)
