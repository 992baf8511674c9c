// Package cl is the raw OpenCL binding. It loads drivers at run time, without cgo, and names their errors.
//
// Its objects are plain handles with OpenCL's own reference counting: the caller releases what it creates or
// retains. Each belongs to one device, whose driver it calls directly.
package cl

import (
	"sync/atomic"
	"unsafe"

	"github.com/ebitengine/purego"

	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/base/ints"
)

// An Observer sees every call into a driver. It is the seam through which tests inject faults and count handles.
type Observer interface {
	// Call is asked before each call but a release. A status other than Success is returned in the driver's place.
	Call(function string) Status
	// Reference reports that function took (+1) or dropped (-1) a reference to a handle or an allocation.
	Reference(function string, handle uintptr, delta int)
}

// Ignored is what an Observer answers to make a call succeed without doing anything.
const Ignored Status = 1

var observer atomic.Pointer[Observer]

// Observe installs o for the whole process, until the returned function is called.
func Observe(o Observer) (stop func()) {
	previous := observer.Swap(&o)
	return func() { observer.Store(previous) }
}

// A driver is the functions of one platform.
type driver struct {
	address []uintptr // by function; zero where the platform lacks the function
	turns   *turns    // set if the driver is not safe for concurrent use
}

// invoke is the only way into a driver. Pointers among args must be to memory that stays alive and in place. It
// allocates nothing if args is already on the heap.
func (d *driver) invoke(f function, args []uintptr) (uintptr, error) {
	info := &functions[f]
	if d.address[f] == 0 {
		return 0, errs.Unsupported("the OpenCL driver has no %s", info.name)
	}
	if d.turns.include(info) {
		d.turns.Lock()
		defer d.turns.Unlock()
	}
	o := observer.Load()
	if o != nil {
		switch status := info.before(*o, args); status {
		case Success:
		case Ignored:
			return 0, nil
		default:
			return 0, &Error{Function: info.name, Status: status}
		}
	}
	if info.traits&takesSignals != 0 {
		defer GuardSignals()()
	}
	result, _, _ := purego.SyscallN(d.address[f], args...)
	if status := info.status(result, args); status != Success {
		return 0, &Error{Function: info.name, Status: status}
	}
	if o != nil {
		info.after(*o, result, args)
	}
	return result, nil
}

// call invokes a function that returns a status.
//
//go:uintptrescapes
func (d *driver) call(f function, args ...uintptr) error {
	_, err := d.invoke(f, args)
	return err
}

// create invokes a function that returns a value, and supplies the last argument, which receives the status.
//
//go:uintptrescapes
func (d *driver) create(f function, args ...uintptr) (uintptr, error) {
	return d.invokeWithOutput(f, args, uintptr(unsafe.Pointer(new(Status))))
}

//go:uintptrescapes
func (d *driver) invokeWithOutput(f function, args []uintptr, output ...uintptr) (uintptr, error) {
	return d.invoke(f, append(args, output...))
}

// status extracts the outcome of a call.
func (f *functionInfo) status(result uintptr, args []uintptr) Status {
	switch {
	case f.traits&returnsNothing != 0:
		return Success
	case f.traits&returnsValue != 0:
		if status := *(*Status)(pointer(args[len(args)-1])); status != Success {
			return status
		}
		fallthrough
	case f.traits&returnsAddress != 0:
		if result == 0 {
			return MemObjectAllocationFailure
		}
		return Success
	}
	return Status(int32(result))
}

// before reports a release ahead of the call, after which another thread may be given the same handle.
func (f *functionInfo) before(o Observer, args []uintptr) Status {
	if f.traits&releases != 0 {
		o.Reference(f.name, args[len(args)-1], -1)
		return Success
	}
	return o.Call(f.name)
}

func (f *functionInfo) after(o Observer, result uintptr, args []uintptr) {
	last := args[len(args)-1]
	switch {
	case f.traits&creates != 0:
		o.Reference(f.name, result, +1)
	case f.traits&retains != 0:
		o.Reference(f.name, last, +1)
	case f.traits&enqueues != 0 && last != 0:
		o.Reference(f.name, wordAt(last), +1)
	}
}

// pointer converts an address that the collector does not move or free.
func pointer(address uintptr) unsafe.Pointer {
	return *(*unsafe.Pointer)(unsafe.Pointer(&address))
}

func wordAt(address uintptr) uintptr { return *(*uintptr)(pointer(address)) }

// Bytes views n bytes of a driver's memory as a slice.
func Bytes(address uintptr, n int64) []byte {
	return unsafe.Slice((*byte)(pointer(address)), n)
}

func cString(s string) *byte {
	return &append([]byte(s), 0)[0]
}

func cBool(b bool) uintptr { return uintptr(ints.Bit(b)) }

// An object is a handle and the device that it was made for. The zero object is the null handle.
type object struct {
	device *Device
	handle uintptr
}

// Handle returns the OpenCL handle, without retaining it.
func (o object) Handle() uintptr { return o.handle }

// Device returns the device that the object was made for.
func (o object) Device() *Device { return o.device }

func (o object) driver() *driver { return &o.device.Platform.driver }

func (o object) retain(f function) error { return o.driver().call(f, o.handle) }

// release ignores the status: a release fails only for a handle that is already gone.
func (o object) release(f function) {
	if o.handle != 0 {
		_ = o.driver().call(f, o.handle)
	}
}

// child creates an object on the same device.
//
//go:uintptrescapes
func (o object) child(f function, args ...uintptr) (object, error) {
	handle, err := o.driver().create(f, args...)
	return object{o.device, handle}, err
}

// query starts reading properties with a clGet*Info function, whose leading arguments are the handle and more.
func (o object) query(f function, more ...uintptr) *query {
	return &query{driver: o.driver(), function: f, subject: append([]uintptr{o.handle}, more...)}
}
