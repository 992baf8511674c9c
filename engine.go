package godnn

import (
	"errors"
	"strconv"
	"strings"

	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/cpu"
	"github.com/godnn/godnn/internal/engine"
)

// Engine is a device that runs primitives. It is safe for concurrent use.
type Engine engine.Engine

func (e *Engine) impl() *engine.Engine { return (*engine.Engine)(e) }

func asEngine(e *engine.Engine, err error) (*Engine, error) { return (*Engine)(e), err }

// Open returns an engine by name: "cpu"; "gpu" or "gpu:N"; "ocl" or "ocl:N", which count every OpenCL device; or
// "auto", the best GPU if there is one and otherwise the CPU. Only programs that import package opencl see devices
// other than the CPU.
func Open(name string, options ...Option) (*Engine, error) {
	s, err := engine.Configure(options)
	if err != nil {
		return nil, err
	}
	if name == "auto" && engine.OpenCL != nil {
		// A GPU that does not work is no reason to fail, but options that do not suit it are.
		device, err := engine.OpenCL.Open("gpu", 0, s.Device)
		if err == nil || errors.Is(err, ErrInvalid) || errors.Is(err, ErrUnsupported) {
			return asEngine(s.New(device, err))
		}
	}
	if name == "cpu" || name == "auto" {
		return openCPU(s)
	}
	kind, index, ok := parseEngine(name)
	if !ok {
		return nil, errs.Invalid("unknown engine %q: use auto, cpu, gpu[:N] or ocl[:N]", name)
	}
	if engine.OpenCL == nil {
		return nil, errs.New(ErrNoDevice, `engine %q needs import _ "github.com/godnn/godnn/opencl"`, name)
	}
	return asEngine(s.New(engine.OpenCL.Open(kind, index, s.Device)))
}

func openCPU(s engine.Settings) (*Engine, error) {
	return asEngine(s.New(cpu.New(cpu.Options{Threads: s.Threads, MaxISA: s.MaxISA})))
}

func parseEngine(name string) (kind string, index int, ok bool) {
	kind, number, indexed := strings.Cut(name, ":")
	if !indexed {
		number = "0"
	}
	n, err := strconv.ParseUint(number, 10, 31)
	return kind, int(n), err == nil && (kind == "gpu" || kind == "ocl")
}

// String returns the name that opens this engine, such as "cpu" or "gpu:0".
func (e *Engine) String() string { return e.impl().String() }

// Close releases the engine. Work already queued still finishes. Closing twice does nothing.
func (e *Engine) Close() error { return e.impl().Close() }
