package gpu

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"

	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/engine/backend"
	"github.com/godnn/godnn/internal/gpu/cl"
)

// Driver implements [backend.Driver] with OpenCL.
type Driver struct{}

func discover(library string) *cl.System {
	if library == "" {
		return cl.Default()
	}
	return cl.Discover(library)
}

// Devices implements [backend.Driver].
func (Driver) Devices(options backend.DeviceOptions) ([]backend.DeviceInfo, []error) {
	system := discover(options.Library)
	var devices []backend.DeviceInfo
	for i, device := range system.Devices {
		devices = append(devices, describe(device, engineName(system, i)))
	}
	problems := slices.Clone(system.Problems)
	if len(devices) == 0 {
		problems = append(problems, errs.New(errs.ErrNoDevice, "no OpenCL device was found: %s", installAdvice()))
	}
	return devices, problems
}

// Open implements [backend.Driver].
func (Driver) Open(kind string, index int, options backend.DeviceOptions) (backend.Device, error) {
	system := discover(options.Library)
	devices := system.Devices
	if kind == "gpu" {
		devices = system.GPUs()
	}
	if index < 0 || index >= len(devices) {
		return nil, noDevice(system, kind, index, len(devices))
	}
	engine, err := Open(devices[index], fmt.Sprintf("%s:%d", kind, index), options)
	if err != nil {
		return nil, err
	}
	return engine, nil
}

// Adopt opens an engine on a caller's cl_device_id and cl_context, and retains both.
func Adopt(device, context uintptr, options backend.DeviceOptions) (*Engine, error) {
	system := discover(options.Library)
	adopted, index, err := system.Adopt(device)
	if err != nil {
		return nil, err
	}
	return open(adopted, engineName(system, index), options, func() (cl.Context, error) { return adopted.AdoptContext(context) })
}

// engineName prefers "gpu:N" to "ocl:N".
func engineName(system *cl.System, index int) string {
	if i := slices.Index(system.GPUs(), system.Devices[index]); i >= 0 {
		return fmt.Sprintf("gpu:%d", i)
	}
	return fmt.Sprintf("ocl:%d", index)
}

func describe(d *cl.Device, engine string) backend.DeviceInfo {
	info := backend.DeviceInfo{
		Info:     backend.Info{Engine: engine, Name: d.Name, Kind: "cpu", MaxBuffer: int(d.MaxAllocation)},
		Platform: d.Platform.Name, Driver: d.DriverVersion, ComputeUnits: d.ComputeUnits, Memory: d.GlobalMemory,
		MemoryKinds: []backend.MemoryKind{backend.BufferMemory},
	}
	if d.Type&cl.CPU == 0 {
		info.Kind = "gpu"
	}
	for _, kind := range d.PointerKinds {
		info.MemoryKinds = append(info.MemoryKinds, memoryKind(kind))
	}
	if d.Unusable != "" {
		info.Unusable = d.Unusable + "; install the latest OpenCL driver from " + cmp.Or(d.Vendor, "its maker")
	}
	return info
}

// noDevice says what there is instead, and what kept anything else from being found.
func noDevice(system *cl.System, kind string, index, count int) error {
	noun := map[string]string{"gpu": "GPU", "ocl": "OpenCL device"}[kind]
	if count > 0 {
		return errs.New(errs.ErrNoDevice, "there is no %s:%d: the last %s is %s:%d", kind, index, noun, kind, count-1)
	}
	notes := []string{installAdvice()}
	for i, d := range system.Devices {
		notes = append(notes, fmt.Sprintf("ocl:%d is %s, but %s", i, d.Name, cmp.Or(d.Unusable, "that is no GPU")))
	}
	if err := errors.Join(system.Problems...); err != nil {
		notes = append(notes, strings.Split(err.Error(), "\n")...)
	}
	return errs.New(errs.ErrNoDevice, "no %s was found: %s", noun, strings.Join(notes, "; "))
}

func installAdvice() string {
	advice := "install the GPU maker's driver"
	switch runtime.GOOS {
	case "darwin":
		advice = "macOS provides OpenCL only outside of virtual machines"
	case "linux":
		advice += " (Debian: nvidia-opencl-icd, intel-opencl-icd or mesa-opencl-icd; pocl-opencl-icd runs on the CPU)"
	}
	return advice + ", or name a driver in " + cl.LibraryVariable
}
