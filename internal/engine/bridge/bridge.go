// Package bridge lets godnn's public packages reach what lies behind each other's handles, without exporting it.
// The root package sets these functions when it is loaded.
package bridge

import (
	"github.com/godnn/godnn/internal/engine/backend"
	"github.com/godnn/godnn/internal/engine/primitive"
	"github.com/godnn/godnn/internal/engine/verbose"
	"github.com/godnn/godnn/tensor"
)

var (
	// Engine returns what is behind a *godnn.Engine.
	Engine func(engine any) (backend.Engine, *primitive.Cache)
	// SharedEngine returns the *godnn.Engine of callers who name none.
	SharedEngine func() (any, error)
	// EngineUsable returns an error if a *godnn.Engine is nil or closed.
	EngineUsable func(engine any) error
	// Log returns the log of a *godnn.Engine.
	Log func(engine any) *verbose.Log
	// Stream returns what is behind a *godnn.Stream.
	Stream func(stream any) backend.Stream
	// Region returns where a *godnn.Memory lies, or an error if it is closed.
	Region func(memory any) (backend.Region, error)
	// NewMemory returns a *godnn.Memory of a *godnn.Engine. Closing it calls release, unless that is nil.
	NewMemory func(engine any, desc tensor.Desc, region backend.Region, release func() error) any
	// UsableBy returns an error unless the kernels of a *godnn.Engine can reach a *godnn.Memory.
	UsableBy func(memory, engine any) error
	// SetBuffer replaces the storage of a *godnn.Memory with what open returns for the memory's engine.
	SetBuffer func(memory any, open func(backend.Engine) (backend.Buffer, error)) error
	// StreamEngine returns the *godnn.Engine of a *godnn.Stream, or an error if either is nil or closed.
	StreamEngine func(stream any) (any, error)
	// Event returns what is behind a *godnn.Event, which on the CPU is nil.
	Event func(event any) backend.Event
	// NewEvent returns a *godnn.Event. With nil, it is one that has happened.
	NewEvent func(backend.Event) any
	// NewEngine returns a *godnn.Engine for what open returns, given a []godnn.Option.
	NewEngine func(options any, open func(backend.DeviceOptions) (backend.Device, error)) (any, error)
	// NewStream returns a *godnn.Stream of a *godnn.Engine for what open returns, given a []godnn.StreamOption.
	NewStream func(engine, options any, open func(backend.QueueOptions) (backend.Stream, error)) (any, error)
)

// OpenCL is set when package opencl is loaded.
var OpenCL backend.Driver
