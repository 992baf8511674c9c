// Package shared has the CPU engine of callers who name none, so that they do not compete with a pool of threads each.
package shared

import (
	"sync"

	"github.com/godnn/godnn/internal/cpu"
	"github.com/godnn/godnn/internal/engine"
)

// Engine opens the engine at its first call. It is never closed.
var Engine = sync.OnceValues(func() (*engine.Engine, error) { return engine.Defaults().New(cpu.New(cpu.Options{})) })
