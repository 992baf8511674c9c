package main

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/godnn/godnn"
	"github.com/godnn/godnn/internal/cpu"
	"github.com/godnn/godnn/internal/engine"
	"github.com/godnn/godnn/internal/engine/backend"
	"github.com/godnn/godnn/internal/gpu/clgen"
	"github.com/godnn/godnn/internal/gpu/ocl"
	"github.com/godnn/godnn/internal/gpu/tensorcore"
	"github.com/godnn/godnn/internal/kernel"
)

// deviceTargets has a device for each tier. Generators are pure functions, so none has to exist.
func deviceTargets() (all []target) {
	for name, facts := range map[string]clgen.Device{
		"ocl_cpu": {ComputeUnits: 2, MaxGroupSize: 4096, LocalBytes: 512 << 10, IsCPU: true, Doubles: true},
		"ocl_gpu": {ComputeUnits: 64, MaxGroupSize: 256, LocalBytes: 64 << 10, Doubles: true},
		"sm_80":   {ComputeUnits: 108, MaxGroupSize: 1024, LocalBytes: 48 << 10, Doubles: true, CostlyBuffers: true, SM: 80},
		"sm_90":   {ComputeUnits: 132, MaxGroupSize: 1024, LocalBytes: 48 << 10, Doubles: true, CostlyBuffers: true, SM: 90},
	} {
		all = append(all, target{name, func(dir string) (*godnn.Engine, error) {
			host, err := cpu.New(cpu.Options{})
			e, err := engine.Defaults().New(&device{Engine: host, facts: facts, dir: dir}, err)
			return (*godnn.Engine)(e), err
		}})
	}
	return all
}

// device writes down the source and the launches of each kernel. Its memory is the host's, and it runs nothing.
type device struct {
	backend.Engine
	unused
	facts clgen.Device
	dir   string
}

// unused supplies the methods that planning never calls. Those of device.Engine lie less deep, and so come first.
type unused struct{ backend.Device }

func (d *device) Describe() backend.DeviceInfo { return backend.DeviceInfo{Info: d.Info()} }

func (d *device) Packing(w kernel.Weights) kernel.Packing { return ocl.Packing(w) }

func (d *device) Compile(k kernel.Kernel) (backend.Kernel, error) {
	var reasons []error
	for _, generator := range slices.Concat(tensorcore.Generators, ocl.Generators) {
		generated, err := generator.Generate(clgen.Request{Device: d.facts, Kernel: k, Aligned: true})
		if reasons = append(reasons, err); err != nil {
			continue
		}
		launches, text := generated.Name, ""
		for _, l := range generated.Launches {
			launches += fmt.Sprintln(l.Program.Options, l.Global, l.Local, l.Args)
			text += l.Program.Source
		}
		// The name holds all that a renaming leaves alone, so that the same kernel has the same file in both records.
		name := sha256.Sum256(fmt.Append(nil, launches, numbered(tokenize(text))))
		return idle{}, os.WriteFile(filepath.Join(d.dir, fmt.Sprintf("%.8x.cl", name)), []byte(text), 0o666)
	}
	return nil, errors.Join(reasons...)
}

type idle struct{}

func (idle) Name() string                   { return "idle" }
func (idle) Declined() []string             { return nil }
func (idle) Scratch() int                   { return 0 }
func (idle) Clone() (backend.Kernel, error) { return idle{}, nil }
