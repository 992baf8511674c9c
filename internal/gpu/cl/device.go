package cl

import (
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unsafe"

	"github.com/godnn/godnn/internal/base/errs"
)

// A Platform is one vendor's driver.
type Platform struct {
	Name, Vendor, Version string
	Library               string // where it was found

	handle      uintptr
	driver      driver
	installable bool // each of its objects begins with a dispatch table
	resolve     func(platform uintptr, f *functionInfo) uintptr
}

// Handle returns the cl_platform_id.
func (p *Platform) Handle() uintptr { return p.handle }

// load resolves the platform's functions. It returns the devices that answer, and an error for the rest.
func (p *Platform) load() ([]*Device, error) {
	p.driver.address = make([]uintptr, len(functions))
	p.driver.address[clGetPlatformInfo] = p.resolve(p.handle, &functions[clGetPlatformInfo])
	q := &query{driver: &p.driver, function: clGetPlatformInfo, subject: []uintptr{p.handle}}
	p.Version, p.Name, p.Vendor = q.text(platformVersion), q.text(platformName), q.text(platformVendor)
	p.installable = slices.Contains(strings.Fields(q.text(platformExtensions)), "cl_khr_icd")
	if q.err != nil {
		return nil, q.err
	}
	if p.Name == "Oclgrind" {
		p.driver.turns = &oclgrindTurns
	}
	version := parseVersion(p.Version)
	for f := range functions {
		slot := functions[f].slot
		if slot != extension && (slot < firstSlotOf12 || version >= 120) && (slot < firstSlotOf20 || version >= 200) &&
			(slot < firstSlotOf30 || version >= 300) {
			p.driver.address[f] = p.resolve(p.handle, &functions[f])
		}
	}
	handles, err := p.driver.handles(clGetDeviceIDs, p.handle, deviceTypeAll)
	problems := []error{err}
	var devices []*Device
	for _, handle := range handles {
		if device, err := p.describe(handle); err != nil {
			problems = append(problems, err)
		} else {
			devices = append(devices, device)
		}
	}
	if slices.ContainsFunc(devices, (*Device).IsIntelCPU) {
		p.driver.turns = &intelCPUTurns
	}
	if slices.ContainsFunc(devices, func(d *Device) bool { return d.Has(intelUSM) }) {
		p.resolveExtensions()
	}
	for _, device := range devices {
		problems = append(problems, device.findPointerKinds())
	}
	if err := errors.Join(problems...); err != nil {
		return devices, fmt.Errorf("platform %q: %w", p.Name, err)
	}
	return devices, nil
}

// resolveExtensions leaves zero for a function that the platform lacks.
func (p *Platform) resolveExtensions() {
	for f, info := range functions {
		if info.slot == extension {
			p.driver.address[f], _ = p.driver.invokeWithOutput(clGetExtensionFunctionAddressForPlatform,
				[]uintptr{p.handle}, uintptr(unsafe.Pointer(cString(info.name))))
		}
	}
}

// parseVersion turns "OpenCL 1.2 anything" into 120, and anything else into 0.
func parseVersion(text string) int {
	var major, minor int
	if _, err := fmt.Sscanf(text, "OpenCL %d.%d", &major, &minor); err != nil {
		return 0
	}
	return 100*major + 10*minor
}

// A DeviceType is a cl_device_type.
type DeviceType uint64

// The types of device.
const (
	CPU DeviceType = 1 << 1
	GPU DeviceType = 1 << 2
)

// PCI vendor numbers, as in Device.VendorID.
const (
	VendorNVIDIA = 0x10DE
	VendorIntel  = 0x8086
)

// A Device is an OpenCL device and its properties. Sizes are in bytes.
type Device struct {
	Platform *Platform

	Name, Vendor  string
	Version       string // as in "OpenCL 3.0 CUDA"
	DriverVersion string
	Revision      string // the architecture or stepping, where a vendor's extension tells it
	UUID          string // empty without cl_khr_device_uuid
	VendorID      int
	Type          DeviceType
	Extensions    []string
	Unusable      string // why godnn cannot run on the device, or empty

	ComputeUnits      int
	ComputeCapability int // NVIDIA only: 90 for sm_90
	MaxGroupSize      int
	MaxGroupDims      [3]int
	MaxParameterSize  int
	GlobalMemory      int64
	MaxAllocation     int64
	LocalMemory       int64
	BaseAlignment     int64 // of a sub-buffer's offset
	UnifiedMemory     bool  // the device works in the host's memory
	OutOfOrder        bool  // queues may be out of order
	PointerKinds      []PointerKind

	handle   uintptr
	pointers *pointerFunctions
}

// Handle returns the cl_device_id.
func (d *Device) Handle() uintptr { return d.handle }

// Has reports whether the device lists an extension.
func (d *Device) Has(extension string) bool { return slices.Contains(d.Extensions, extension) }

// IsGPU reports whether the device is a GPU and nothing else: simulators claim every type.
func (d *Device) IsGPU() bool { return d.Type&(CPU|GPU) == GPU }

// IsIntelCPU reports whether the device is a CPU, of any make, under Intel's runtime.
func (d *Device) IsIntelCPU() bool {
	return d.Type&CPU != 0 && strings.HasPrefix(d.Platform.Vendor, "Intel")
}

// Identity is equal for two devices only if a program binary of one is valid on the other.
func (d *Device) Identity() string {
	return fmt.Sprintf("%q", []string{
		d.Platform.Name, d.Platform.Version, d.Vendor, d.Name, d.Version, d.DriverVersion, d.Revision,
	})
}

func (d *Device) object() object { return object{d, d.handle} }

func (p *Platform) describe(handle uintptr) (*Device, error) {
	d := &Device{Platform: p, handle: handle}
	q := d.object().query(clGetDeviceInfo)
	d.Name, d.Vendor = q.text(deviceName), q.text(deviceVendor)
	d.Version, d.DriverVersion = q.text(deviceVersion), q.text(driverVersion)
	d.VendorID, d.Type = q.uint32(deviceVendorID), value[DeviceType](q, deviceType)
	d.Extensions = strings.Fields(q.text(deviceExtensions))
	d.ComputeUnits = q.uint32(deviceMaxComputeUnits)
	d.MaxGroupSize = int(q.uint64(deviceMaxWorkGroupSize))
	copy(d.MaxGroupDims[:], list[int](q, deviceMaxWorkItemSizes))
	d.MaxParameterSize = int(q.uint64(deviceMaxParameterSize))
	d.GlobalMemory, d.MaxAllocation = q.uint64(deviceGlobalMemSize), q.uint64(deviceMaxMemAllocSize)
	d.LocalMemory = q.uint64(deviceLocalMemSize)
	d.BaseAlignment = int64(max(q.uint32(deviceMemBaseAddrAlign)/8, 1))
	d.UnifiedMemory = q.uint32(deviceHostUnifiedMemory) != 0
	d.OutOfOrder = QueueFlags(q.uint64(deviceQueueProperties))&OutOfOrder != 0
	switch {
	case q.uint32(deviceAvailable) == 0:
		d.Unusable = "the driver reports it as unavailable"
	case q.uint32(deviceCompilerAvailable) == 0:
		d.Unusable = "its driver has no OpenCL C compiler"
	case min(parseVersion(d.Version), parseVersion(p.Version)) < 120:
		d.Unusable = fmt.Sprintf("it has %s, and OpenCL 1.2 or later is needed", d.Version)
	case q.uint32(deviceEndianLittle) == 0:
		d.Unusable = "it is big-endian"
	}
	d.describeExtensions(q)
	if q.err != nil {
		return nil, fmt.Errorf("device %q: %w", d.Name, q.err)
	}
	return d, nil
}

func (d *Device) describeExtensions(q *query) {
	if d.Has("cl_nv_device_attribute_query") {
		d.ComputeCapability = 10*q.uint32(deviceComputeCapabilityMajorNV) + q.uint32(deviceComputeCapabilityMinorNV)
		d.Revision = fmt.Sprintf("sm_%d", d.ComputeCapability)
	}
	if d.Has("cl_intel_device_attribute_query") && d.IsGPU() {
		d.Revision = fmt.Sprintf("%#x", q.uint32(deviceIPVersionIntel))
	}
	if d.Has("cl_khr_device_uuid") {
		uuid := value[[16]byte](q, deviceUUID)
		d.UUID = hex.EncodeToString(uuid[:])
	}
}

// Adopt describes a caller's cl_device_id, which may be a sub-device. It also returns the index in s.Devices of the
// device, or of its top parent. The handle must be valid.
func (s *System) Adopt(handle uintptr) (device *Device, index int, err error) {
	if handle == 0 {
		return nil, 0, errs.Invalid("the OpenCL device is null")
	}
	if i := slices.IndexFunc(s.Devices, func(d *Device) bool { return d.handle == handle }); i >= 0 {
		return s.Devices[i], i, nil
	}
	for i, root := range s.Devices {
		if !root.sameDriver(handle) || root.topParent(handle) != root.handle {
			continue
		}
		if device, err = root.Platform.describe(handle); err != nil {
			return nil, 0, err
		}
		return device, i, device.findPointerKinds()
	}
	return nil, 0, errs.Invalid("device %#x belongs to no OpenCL platform that was found (set %s to its driver)",
		handle, LibraryVariable)
}

// topParent follows a device of the same driver up to the one that it was partitioned from.
func (d *Device) topParent(handle uintptr) uintptr {
	for {
		parent := object{d, handle}.query(clGetDeviceInfo).handle(deviceParentDevice)
		if parent == 0 {
			return handle
		}
		handle = parent
	}
}
