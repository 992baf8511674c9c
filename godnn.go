// Package godnn runs deep-learning primitives on the CPU and on OpenCL devices.
//
// Open an [Engine], compile an operation of package op into a [Primitive], and run that on [Memory] through a
// [Stream]. Package graph does the same for whole networks, and package onnx for model files.
package godnn

import "github.com/godnn/godnn/internal/base/errs"

// The kinds of error that godnn's packages return, for [errors.Is].
var (
	// ErrInvalid is a request that can never be right, such as shapes that do not fit.
	ErrInvalid = errs.ErrInvalid
	// ErrUnsupported is a valid request that godnn, or this engine, cannot serve.
	ErrUnsupported = errs.ErrUnsupported
	// ErrOutOfMemory is a failed allocation. The engine stays usable.
	ErrOutOfMemory = errs.ErrOutOfMemory
	// ErrNoDevice is an engine that this machine does not have.
	ErrNoDevice = errs.ErrNoDevice
	// ErrClosed is the use of something after its Close.
	ErrClosed = errs.ErrClosed
)
