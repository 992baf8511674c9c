package cl

import (
	"errors"
	"slices"
	"strings"
	"unsafe"

	"github.com/godnn/godnn/internal/base/errs"
)

// A Program is a cl_program that has been built for one device.
type Program struct{ object }

// Build compiles OpenCL C. The error of a failed build holds the compiler's log.
func (c Context) Build(source, options string) (Program, error) {
	text, length := cString(source), len(source)
	o, err := c.child(clCreateProgramWithSource, c.handle, 1, uintptr(unsafe.Pointer(&text)), uintptr(unsafe.Pointer(&length)))
	if err != nil {
		return Program{}, err
	}
	return Program{o}.build(options)
}

// Load builds a program from what Binary returned. Drivers trust a binary: a damaged one may crash them.
func (c Context) Load(binary []byte, options string) (Program, error) {
	if len(binary) == 0 {
		return Program{}, errs.Invalid("the program binary is empty")
	}
	// NVIDIA's binaries are text, and its driver reads them up to a NUL.
	data, length, device := &append(slices.Clip(binary), 0)[0], len(binary), c.device.handle
	o, err := c.child(clCreateProgramWithBinary, c.handle, 1, uintptr(unsafe.Pointer(&device)),
		uintptr(unsafe.Pointer(&length)), uintptr(unsafe.Pointer(&data)), 0)
	if err != nil {
		return Program{}, err
	}
	return Program{o}.build(options)
}

// build releases the program if it fails.
func (p Program) build(options string) (Program, error) {
	device := p.device.handle
	err := p.driver().call(clBuildProgram,
		p.handle, 1, uintptr(unsafe.Pointer(&device)), uintptr(unsafe.Pointer(cString(options))), 0, 0)
	if err == nil {
		return p, nil
	}
	if failure, ok := errors.AsType[*Error](err); ok {
		failure.Log = p.Log()
	}
	p.Release()
	return Program{}, err
}

// Log returns what the compiler printed, or nothing if the driver will not say.
func (p Program) Log() string {
	return p.query(clGetProgramBuildInfo, p.device.handle).text(programBuildLog)
}

// Binary returns the built program in the driver's format: PTX text on NVIDIA.
func (p Program) Binary() ([]byte, error) {
	q := p.query(clGetProgramInfo)
	index := slices.Index(list[uintptr](q, programDevices), p.device.handle)
	sizes := list[int](q, programBinarySizes)
	if q.err != nil {
		return nil, q.err
	}
	if index < 0 || index >= len(sizes) || sizes[index] == 0 {
		return nil, errs.Unsupported("the driver of %s gives no program binary", p.device.Name)
	}
	// Every device gets room, because not every driver skips a null entry.
	binaries := make([]*byte, len(sizes))
	for i, size := range sizes {
		binaries[i] = &make([]byte, size+1)[0]
	}
	q.read(programBinaries, uintptr(len(binaries))*unsafe.Sizeof(binaries[0]), uintptr(unsafe.Pointer(&binaries[0])), 0)
	if q.err != nil {
		return nil, q.err
	}
	return unsafe.Slice(binaries[index], sizes[index]), nil
}

// KernelNames lists the program's kernels.
func (p Program) KernelNames() ([]string, error) {
	q := p.query(clGetProgramInfo)
	names := strings.FieldsFunc(q.text(programKernelNames), func(r rune) bool { return r == ';' })
	return names, q.err
}

// Release drops a reference. The program's kernels stay valid.
func (p Program) Release() { p.release(clReleaseProgram) }
