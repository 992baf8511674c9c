// Package godnn runs deep-learning primitives on the CPU and on OpenCL devices.
//
// Open an [Engine], compile an operation of package op into a [Primitive], and run that on [Memory] through a
// [Stream]. Package graph does the same for whole networks, and package onnx for model files.
package godnn

import (
	"github.com/godnn/godnn/internal/backend"
	"github.com/godnn/godnn/internal/bridge"
	"github.com/godnn/godnn/internal/errs"
	"github.com/godnn/godnn/internal/primitive"
	"github.com/godnn/godnn/tensor"
)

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

func init() {
	bridge.Engine = func(engine any) (backend.Engine, *primitive.Cache) {
		e := engine.(*Engine)
		return e.backend, e.primitives
	}
	bridge.Stream = func(stream any) backend.Stream { return stream.(*Stream).backend }
	bridge.Region = func(memory any) (backend.Region, error) {
		m := memory.(*Memory)
		return m.region, m.usable()
	}
	bridge.NewMemory = func(engine any, desc tensor.Desc, region backend.Region, release func() error) any {
		return &Memory{engine: engine.(*Engine), desc: desc, region: region, release: release}
	}
}
