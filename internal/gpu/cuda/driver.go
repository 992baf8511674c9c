// Package cuda binds as much of NVIDIA's driver API as it takes to replay OpenCL's kernels as CUDA graphs: memory that
// OpenCL can import, modules made from OpenCL's PTX, streams and graphs.
package cuda

import (
	"encoding/hex"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"unsafe"

	"github.com/ebitengine/purego"
)

// A function is an entry point of the driver.
type function struct {
	name    string
	address uintptr
}

var functions []*function

func declare(name string) *function {
	functions = append(functions, &function{name: name})
	return functions[len(functions)-1]
}

// The newest of these, cuGraphAddDependencies_v2, came with CUDA 12.3.
var (
	cuInit                         = declare("cuInit")
	cuDeviceGetCount               = declare("cuDeviceGetCount")
	cuDeviceGet                    = declare("cuDeviceGet")
	cuDeviceGetUuid                = declare("cuDeviceGetUuid_v2")
	cuDevicePrimaryCtxRetain       = declare("cuDevicePrimaryCtxRetain")
	cuDevicePrimaryCtxRelease      = declare("cuDevicePrimaryCtxRelease_v2")
	cuCtxPushCurrent               = declare("cuCtxPushCurrent_v2")
	cuCtxPopCurrent                = declare("cuCtxPopCurrent_v2")
	cuMemGetAllocationGranularity  = declare("cuMemGetAllocationGranularity")
	cuMemCreate                    = declare("cuMemCreate")
	cuMemRelease                   = declare("cuMemRelease")
	cuMemExportToShareableHandle   = declare("cuMemExportToShareableHandle")
	cuMemAddressReserve            = declare("cuMemAddressReserve")
	cuMemAddressFree               = declare("cuMemAddressFree")
	cuMemMap                       = declare("cuMemMap")
	cuMemUnmap                     = declare("cuMemUnmap")
	cuMemSetAccess                 = declare("cuMemSetAccess")
	cuMemHostAlloc                 = declare("cuMemHostAlloc")
	cuMemFreeHost                  = declare("cuMemFreeHost")
	cuModuleLoadDataEx             = declare("cuModuleLoadDataEx")
	cuModuleUnload                 = declare("cuModuleUnload")
	cuModuleGetFunction            = declare("cuModuleGetFunction")
	cuFuncSetAttribute             = declare("cuFuncSetAttribute")
	cuStreamCreate                 = declare("cuStreamCreate")
	cuStreamDestroy                = declare("cuStreamDestroy_v2")
	cuStreamSynchronize            = declare("cuStreamSynchronize")
	cuEventCreate                  = declare("cuEventCreate")
	cuEventRecord                  = declare("cuEventRecord")
	cuEventSynchronize             = declare("cuEventSynchronize")
	cuEventDestroy                 = declare("cuEventDestroy_v2")
	cuMemcpyHtoDAsync              = declare("cuMemcpyHtoDAsync_v2")
	cuMemcpyDtoHAsync              = declare("cuMemcpyDtoHAsync_v2")
	cuMemcpyDtoDAsync              = declare("cuMemcpyDtoDAsync_v2")
	cuMemsetD8Async                = declare("cuMemsetD8Async")
	cuGraphCreate                  = declare("cuGraphCreate")
	cuGraphDestroy                 = declare("cuGraphDestroy")
	cuGraphAddKernelNode           = declare("cuGraphAddKernelNode_v2")
	cuGraphAddDependencies         = declare("cuGraphAddDependencies_v2")
	cuGraphInstantiate             = declare("cuGraphInstantiateWithFlags")
	cuGraphExecKernelNodeSetParams = declare("cuGraphExecKernelNodeSetParams_v2")
	cuGraphExecDestroy             = declare("cuGraphExecDestroy")
	cuGraphLaunch                  = declare("cuGraphLaunch")
)

// load starts the driver. It is never unloaded, because it leaves threads behind.
var load = sync.OnceValue(func() error {
	symbol, err := openLibrary()
	if err != nil {
		return err
	}
	for _, f := range functions {
		if f.address = symbol(f.name); f.address == 0 {
			return fmt.Errorf("the CUDA driver has no %s", f.name)
		}
	}
	return cuInit.call(0)
})

// invoke allocates nothing if args is already on the heap. Pointers among them must stay alive and in place.
func (f *function) invoke(args []uintptr) error {
	if status, _, _ := purego.SyscallN(f.address, args...); int32(status) != 0 {
		return fmt.Errorf("%s failed with CUDA error %d", f.name, int32(status))
	}
	return nil
}

//go:uintptrescapes
func (f *function) call(args ...uintptr) error { return f.invoke(args) }

// create calls a function whose first argument receives a handle or a number.
//
//go:uintptrescapes
func (f *function) create(args ...uintptr) (uintptr, error) {
	result := new(uintptr)
	err := f.callWith(args, uintptr(unsafe.Pointer(result)))
	return *result, err
}

//go:uintptrescapes
func (f *function) callWith(rest []uintptr, first ...uintptr) error {
	return f.invoke(append(first, rest...))
}

// Device is a GPU. Its memory needs no context.
type Device struct {
	handle uintptr
	// Granule is what the size of a [Block] is a multiple of.
	Granule int
}

// FindDevice returns the device that has a UUID, given in hexadecimal.
func FindDevice(uuid string) (Device, error) {
	if err := load(); err != nil {
		return Device{}, err
	}
	count, err := cuDeviceGetCount.create()
	for i := uintptr(0); i < count && err == nil; i++ {
		var d Device
		var id [16]byte
		if d.handle, err = cuDeviceGet.create(i); err == nil {
			err = cuDeviceGetUuid.call(uintptr(unsafe.Pointer(&id)), d.handle)
		}
		if err == nil && hex.EncodeToString(id[:]) == uuid {
			granule, err := cuMemGetAllocationGranularity.create(uintptr(unsafe.Pointer(d.shareable())), 0)
			d.Granule = int(granule)
			return d, err
		}
	}
	return Device{}, errors.Join(errors.New("CUDA does not list the device"), err)
}

// Context is a device's primary context, which any other CUDA code in the process shares. It is safe for concurrent use.
type Context struct {
	device Device
	push   []uintptr // the arguments of cuCtxPushCurrent
}

// Retain returns the context, and creates it if need be. That takes a tenth of a second, and some 500 MiB on an H100.
func (d Device) Retain() (Context, error) {
	handle, err := cuDevicePrimaryCtxRetain.create(d.handle)
	return Context{d, []uintptr{handle}}, err
}

// Release undoes Retain.
func (c Context) Release() { _ = cuDevicePrimaryCtxRelease.call(c.device.handle) }

// forgetContext is the arguments of cuCtxPopCurrent, if its result is not wanted.
var forgetContext = []uintptr{0}

// do calls work with the context current, which is a property of a thread.
func (c Context) do(work func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := cuCtxPushCurrent.invoke(c.push); err != nil {
		return err
	}
	return errors.Join(work(), cuCtxPopCurrent.invoke(forgetContext))
}

// destroy ignores the status: only a context that has failed refuses, and its work has reported that.
func (c Context) destroy(f *function, handle uintptr) {
	if handle != 0 {
		_ = c.do(func() error { return f.call(handle) })
	}
}
