package godnn

import (
	"sync/atomic"

	"github.com/godnn/godnn/internal/backend"
	"github.com/godnn/godnn/internal/cpu"
	"github.com/godnn/godnn/internal/errs"
	"github.com/godnn/godnn/internal/primitive"
)

// Engine is a device that runs primitives. It is safe for concurrent use.
type Engine struct {
	backend    backend.Engine
	primitives *primitive.Cache
	closed     atomic.Bool
}

// Option is a setting for [Open].
type Option func(*settings)

type settings struct {
	cpu           cpu.Options
	cacheCapacity int
}

// WithThreads bounds the threads of the CPU engine. The default is GOMAXPROCS.
func WithThreads(n int) Option { return func(s *settings) { s.cpu.Threads = n } }

// WithMaxCPUISA caps the instruction set of the CPU engine: "portable", "avx2", "avx512" or "avx512_vnni".
// The default is $GODNN_MAX_CPU_ISA, or else the best that the processor has.
func WithMaxCPUISA(isa string) Option { return func(s *settings) { s.cpu.MaxISA = isa } }

// WithPrimitiveCache sets how many compiled primitives the engine keeps for reuse. The default is 1024.
func WithPrimitiveCache(capacity int) Option { return func(s *settings) { s.cacheCapacity = capacity } }

// Open returns an engine by name: "cpu"; "gpu" or "gpu:N"; "ocl" or "ocl:N", which count every OpenCL device; or
// "auto", the best GPU if there is one and otherwise the CPU. Only programs that import package opencl see devices
// other than the CPU.
func Open(name string, options ...Option) (*Engine, error) {
	s := settings{cacheCapacity: 1024}
	for _, option := range options {
		option(&s)
	}
	if name != "cpu" && name != "auto" {
		return nil, errs.New(ErrNoDevice, `engine %q needs import _ "github.com/godnn/godnn/opencl"`, name)
	}
	opened, err := cpu.New(s.cpu)
	if err != nil {
		return nil, err
	}
	return &Engine{backend: opened, primitives: primitive.NewCache(opened, s.cacheCapacity)}, nil
}

// String returns the name that opens this engine, such as "cpu" or "gpu:0".
func (e *Engine) String() string { return e.backend.Info().Engine }

// DeviceName returns what the device's maker calls it.
func (e *Engine) DeviceName() string { return e.backend.Info().Name }

// Close releases the engine. Work already queued still finishes. Closing twice does nothing.
func (e *Engine) Close() error {
	if e.closed.Swap(true) {
		return nil
	}
	return e.backend.Close()
}

func (e *Engine) usable() error {
	if e.closed.Load() {
		return errs.New(ErrClosed, "engine %v is closed", e)
	}
	return nil
}
