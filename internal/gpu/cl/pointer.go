package cl

import (
	"slices"
	"unsafe"

	"github.com/godnn/godnn/internal/base/errs"
)

const intelUSM = "cl_intel_unified_shared_memory"

// A PointerKind says where unified shared memory lives.
type PointerKind int

// The kinds of unified shared memory. With SVM, coarse-grained memory serves as DevicePointer, and fine-grained
// memory as the other two.
const (
	HostPointer   PointerKind = iota + 1 // in the host's memory, which the device reaches
	SharedPointer                        // migrates between the two
	DevicePointer                        // out of the host's reach
)

func (k PointerKind) String() string { return [...]string{"unknown", "host", "shared", "device"}[k] }

// pointerFunctions holds the functions that Intel's extension and SVM define alike.
type pointerFunctions struct{ free, setArg, copy, fill function }

var (
	intelFunctions = pointerFunctions{
		clMemBlockingFreeINTEL, clSetKernelArgMemPointerINTEL, clEnqueueMemcpyINTEL, clEnqueueMemFillINTEL,
	}
	svmFunctions = pointerFunctions{clSVMFree, clSetKernelArgSVMPointer, clEnqueueSVMMemcpy, clEnqueueSVMMemFill}
)

func (d *Device) findPointerKinds() error {
	const access, coarseGrained, fineGrained = 1, 1, 2
	q := d.object().query(clGetDeviceInfo)
	var host, shared, device bool
	d.pointers = &svmFunctions
	switch {
	case d.Has(intelUSM) && d.Platform.driver.hasExtensions():
		d.pointers = &intelFunctions
		host = q.uint64(deviceHostMemCapabilitiesIntel)&access != 0
		shared = q.uint64(deviceSingleDeviceSharedMemCapabilitiesIntel)&access != 0
		device = q.uint64(deviceDeviceMemCapabilitiesIntel)&access != 0
	case parseVersion(d.Version) >= 200 && d.Platform.driver.address[clSVMAlloc] != 0:
		svm := q.uint64(deviceSVMCapabilities)
		host, shared, device = svm&fineGrained != 0, svm&fineGrained != 0, svm&coarseGrained != 0
	}
	for i, has := range []bool{host, shared, device} {
		if has {
			d.PointerKinds = append(d.PointerKinds, HostPointer+PointerKind(i))
		}
	}
	return q.err
}

func (d *driver) hasExtensions() bool {
	return !slices.Contains(d.address[clHostMemAllocINTEL:], 0)
}

// A Pointer is an address in unified shared memory. The zero Pointer is null.
type Pointer struct {
	Address uintptr
	Kind    PointerKind
	serial  uint64
}

// Add returns the pointer offset bytes further on.
func (p Pointer) Add(offset int64) Pointer {
	p.Address += uintptr(offset)
	return p
}

// Alloc allocates size bytes, which is not zero, at the driver's default alignment.
func (c Context) Alloc(kind PointerKind, size int64) (Pointer, error) {
	d := c.device
	if !slices.Contains(d.PointerKinds, kind) {
		return Pointer{}, errs.Unsupported("%s has no %v USM (it has %v)", d.Name, kind, d.PointerKinds)
	}
	const memFlagsIntel, defaultAlignment = 0x10001, 0
	var properties *[3]MemFlags
	if flags := d.sizeFlags(size); flags != 0 {
		properties = &[3]MemFlags{memFlagsIntel, flags}
	}
	p := Pointer{Kind: kind, serial: serials.Add(1)}
	var err error
	switch {
	case d.pointers == &svmFunctions:
		flags := ReadWrite
		if kind != DevicePointer {
			flags |= svmFineGrainBuffer
		}
		p.Address, err = c.driver().invoke(clSVMAlloc, []uintptr{c.handle, uintptr(flags), uintptr(size), defaultAlignment})
	case kind == HostPointer:
		p.Address, err = c.driver().create(clHostMemAllocINTEL,
			c.handle, uintptr(unsafe.Pointer(properties)), uintptr(size), defaultAlignment)
	default:
		f := clDeviceMemAllocINTEL
		if kind == SharedPointer {
			f = clSharedMemAllocINTEL
		}
		p.Address, err = c.driver().create(f,
			c.handle, d.handle, uintptr(unsafe.Pointer(properties)), uintptr(size), defaultAlignment)
	}
	return p, err
}

// Free frees what Alloc returned. No queued command may still use it: SVM does not wait.
func (c Context) Free(p Pointer) {
	if p.Address != 0 {
		_ = c.driver().call(c.device.pointers.free, c.handle, p.Address)
	}
}

// AdoptPointer borrows size bytes at a caller's address. Intel's extension knows their kind and extent. SVM cannot
// be asked, so the memory is taken to be of the kind assumed.
func (c Context) AdoptPointer(address uintptr, size int64, assumed PointerKind) (Pointer, error) {
	d := c.device
	p := Pointer{Address: address, Kind: assumed, serial: serials.Add(1)}
	if d.pointers == &svmFunctions {
		if !slices.Contains(d.PointerKinds, assumed) {
			return Pointer{}, errs.Unsupported("%s has no %v USM", d.Name, assumed)
		}
		return p, nil
	}
	q := c.query(clGetMemAllocInfoINTEL, address)
	p.Kind = map[int]PointerKind{
		memTypeHostIntel: HostPointer, memTypeSharedIntel: SharedPointer, memTypeDeviceIntel: DevicePointer,
	}[q.uint32(memAllocTypeIntel)]
	if q.err == nil && p.Kind == 0 {
		if d.object().query(clGetDeviceInfo).uint64(deviceSharedSystemMemCapabilitiesIntel) == 0 {
			return Pointer{}, errs.Invalid("address %#x is no USM of this context", address)
		}
		p.Kind = HostPointer
		return p, nil
	}
	room := q.uint64(memAllocSizeIntel) - int64(address-q.handle(memAllocBasePtrIntel))
	if q.err == nil && room < size {
		return Pointer{}, errs.Invalid("the USM at %#x has %d bytes, and %d are needed", address, room, size)
	}
	return p, q.err
}
