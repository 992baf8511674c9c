package godnn

import (
	"errors"
	"os"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/cpu"
	"github.com/godnn/godnn/internal/engine/backend"
	"github.com/godnn/godnn/internal/engine/bridge"
	"github.com/godnn/godnn/internal/engine/primitive"
	"github.com/godnn/godnn/internal/engine/verbose"
)

// Engine is a device that runs primitives. It is safe for concurrent use.
type Engine struct {
	backend    backend.Engine
	device     backend.Device // the same, or nil for the CPU
	primitives *primitive.Cache
	log        *verbose.Log
	closed     atomic.Bool
}

// Open returns an engine by name: "cpu"; "gpu" or "gpu:N"; "ocl" or "ocl:N", which count every OpenCL device; or
// "auto", the best GPU if there is one and otherwise the CPU. Only programs that import package opencl see devices
// other than the CPU.
func Open(name string, options ...Option) (*Engine, error) {
	s, err := settingsOf(options)
	if err != nil {
		return nil, err
	}
	if name == "auto" && bridge.OpenCL != nil {
		// A GPU that does not work is no reason to fail, but options that do not suit it are.
		device, err := bridge.OpenCL.Open("gpu", 0, s.device)
		if err == nil || errors.Is(err, ErrInvalid) || errors.Is(err, ErrUnsupported) {
			return s.engine(device, err)
		}
	}
	if name == "cpu" || name == "auto" {
		return s.engine(cpu.New(s.cpu))
	}
	kind, index, ok := parseEngine(name)
	if !ok {
		return nil, errs.Invalid("unknown engine %q: use auto, cpu, gpu[:N] or ocl[:N]", name)
	}
	if bridge.OpenCL == nil {
		return nil, errs.New(ErrNoDevice, `engine %q needs import _ "github.com/godnn/godnn/opencl"`, name)
	}
	return s.engine(bridge.OpenCL.Open(kind, index, s.device))
}

func parseEngine(name string) (kind string, index int, ok bool) {
	kind, number, indexed := strings.Cut(name, ":")
	if !indexed {
		number = "0"
	}
	n, err := strconv.ParseUint(number, 10, 31)
	return kind, int(n), err == nil && (kind == "gpu" || kind == "ocl")
}

func (s *settings) engine(opened backend.Engine, err error) (*Engine, error) {
	if err != nil {
		return nil, err
	}
	e := &Engine{backend: opened, primitives: primitive.NewCache(opened, s.cacheCapacity)}
	e.device, _ = opened.(backend.Device)
	if e.log, err = verbose.New(e.String(), s.verbose, os.Stderr, s.logger); err != nil {
		return nil, errors.Join(err, opened.Close())
	}
	return e, nil
}

// String returns the name that opens this engine, such as "cpu" or "gpu:0".
func (e *Engine) String() string { return e.backend.Info().Engine }

// Close releases the engine. Work already queued still finishes. Closing twice does nothing.
func (e *Engine) Close() error {
	if e == nil || e.backend == nil || e.closed.Swap(true) {
		return nil
	}
	return e.backend.Close()
}

func (e *Engine) usable() error {
	switch {
	case e == nil || e.backend == nil:
		return errs.Invalid("no engine was given")
	case e.closed.Load():
		return errs.New(ErrClosed, "engine %v is closed", e)
	}
	return nil
}

// reaches reports whether the engine's kernels can use a buffer.
func (e *Engine) reaches(buffer backend.Buffer) bool {
	if e.device != nil {
		return e.device.Reaches(buffer)
	}
	_, onHost := buffer.(backend.HostBuffer)
	return onHost
}
