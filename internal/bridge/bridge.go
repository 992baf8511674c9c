// Package bridge lets godnn's public packages reach what lies behind each other's handles, without exporting it.
// The root package sets these functions when it is loaded.
package bridge

import (
	"github.com/godnn/godnn/internal/backend"
	"github.com/godnn/godnn/internal/primitive"
	"github.com/godnn/godnn/tensor"
)

var (
	// Engine returns what is behind a *godnn.Engine.
	Engine func(engine any) (backend.Engine, *primitive.Cache)
	// Stream returns what is behind a *godnn.Stream.
	Stream func(stream any) backend.Stream
	// Region returns where a *godnn.Memory lies, or an error if it is closed.
	Region func(memory any) (backend.Region, error)
	// NewMemory returns a *godnn.Memory of a *godnn.Engine. Closing it calls release, unless that is nil.
	NewMemory func(engine any, desc tensor.Desc, region backend.Region, release func() error) any
)
