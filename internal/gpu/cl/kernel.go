package cl

import (
	"errors"
	"fmt"
	"runtime"
	"unsafe"

	"github.com/godnn/godnn/internal/base/errs"
)

// A Kernel is a cl_kernel and the arguments that it holds. It has one user at a time.
//
// Setting arguments and launching allocate nothing, and an argument that has not changed costs no call.
type Kernel struct {
	object
	program Program
	name    string
	bound   []binding
	values  [][]byte // of SetBytes, for Renew

	// What the driver reads and writes during a call lives here, on the heap, where it does not move.
	frame  [9]uintptr
	value  uint64
	extent Range
	after  []uintptr
	done   uintptr
}

// A binding identifies an argument's value. The zero binding equals none.
type binding struct {
	bits, serial uint64
	size         int // or one of the following
}

const pointerBinding, localBinding = -1, -2

// NewKernel creates an instance of one of the program's kernels.
func (p Program) NewKernel(name string) (*Kernel, error) {
	o, err := p.child(clCreateKernel, p.handle, uintptr(unsafe.Pointer(cString(name))))
	if err != nil {
		return nil, fmt.Errorf("finding kernel %q in its program: %w", name, err)
	}
	q := o.query(clGetKernelInfo)
	n := q.uint32(kernelNumArgs)
	k := &Kernel{object: o, program: p, name: name, bound: make([]binding, n), values: make([][]byte, n)}
	if q.err != nil {
		k.Release()
		return nil, q.err
	}
	return k, nil
}

// Release drops the kernel. Queued launches still run.
func (k *Kernel) Release() { k.release(clReleaseKernel) }

// NumArgs returns the number of parameters.
func (k *Kernel) NumArgs() int { return len(k.bound) }

// ErrRenew is SetBuffer's answer for a parameter that has held an SVM pointer. NVIDIA's driver takes the buffer, but
// then refuses every launch.
var ErrRenew = errors.New("the kernel must be renewed")

// Renew returns a new instance of the kernel, which has only the arguments of SetBytes. The program is still held.
func (k *Kernel) Renew() (*Kernel, error) {
	fresh, err := k.program.NewKernel(k.name)
	if err != nil {
		return nil, err
	}
	for i, value := range k.values {
		if len(value) == 0 {
			continue
		}
		if err := fresh.SetBytes(i, value); err != nil {
			fresh.Release()
			return nil, err
		}
	}
	return fresh, nil
}

// SetBuffer binds a buffer, which may be null.
func (k *Kernel) SetBuffer(index int, b Buffer) error {
	if k.has(index) && k.bound[index].size == pointerBinding && k.device.pointers == &svmFunctions {
		return ErrRenew
	}
	return k.setValue(index, binding{uint64(b.handle), b.serial, int(unsafe.Sizeof(b.handle))})
}

// SetScalar binds the low size bytes of bits.
func (k *Kernel) SetScalar(index, size int, bits uint64) error {
	return k.setValue(index, binding{bits: bits, size: size})
}

// SetPointer binds unified shared memory.
func (k *Kernel) SetPointer(index int, p Pointer) error {
	k.frame[2] = p.Address
	return k.set(k.device.pointers.setArg, 3, index, binding{uint64(p.Address), p.serial, pointerBinding})
}

// SetLocal gives a __local parameter size bytes.
func (k *Kernel) SetLocal(index, size int) error {
	k.frame[2], k.frame[3] = uintptr(size), 0
	return k.set(clSetKernelArg, 4, index, binding{bits: uint64(size), size: localBinding})
}

// SetBytes binds a vector or a struct. The value is not empty.
func (k *Kernel) SetBytes(index int, value []byte) error {
	err := k.driver().call(clSetKernelArg, k.handle, uintptr(index), uintptr(len(value)), uintptr(unsafe.Pointer(&value[0])))
	if err == nil && k.has(index) {
		k.bound[index], k.values[index] = binding{}, append(k.values[index][:0], value...)
	}
	return err
}

func (k *Kernel) has(index int) bool { return uint(index) < uint(len(k.bound)) }

func (k *Kernel) setValue(index int, b binding) error {
	k.value = b.bits
	k.frame[2], k.frame[3] = uintptr(b.size), uintptr(unsafe.Pointer(&k.value))
	return k.set(clSetKernelArg, 4, index, b)
}

// set calls f with the first n words of the frame, of which the caller has filled all but two.
func (k *Kernel) set(f function, n, index int, b binding) error {
	if !k.has(index) {
		return errs.Invalid("argument %d of a kernel that takes %d", index, len(k.bound))
	}
	if k.bound[index] == b {
		return nil
	}
	k.frame[0], k.frame[1] = k.handle, uintptr(index)
	if _, err := k.driver().invoke(f, k.frame[:n]); err != nil {
		return fmt.Errorf("argument %d: %w", index, err)
	}
	k.bound[index] = b
	return nil
}

// A Range is the work items of a launch, in its first Dims dimensions.
type Range struct {
	Dims   int
	Global [3]int // in work items; none is zero
	Local  [3]int // all zero: the driver chooses
}

// Launch queues the kernel with the arguments that it holds now.
func (q Queue) Launch(k *Kernel, r Range, s Sync) error {
	k.extent = r
	k.frame = [...]uintptr{q.handle, k.handle, uintptr(r.Dims), 0, uintptr(unsafe.Pointer(&k.extent.Global)), 0, 0, 0, 0}
	if r.Local[0] != 0 {
		k.frame[5] = uintptr(unsafe.Pointer(&k.extent.Local))
	}
	if len(s.After) > 0 {
		k.after = k.after[:0]
		for _, e := range s.After {
			k.after = append(k.after, e.handle)
		}
		k.frame[6], k.frame[7] = uintptr(len(k.after)), uintptr(unsafe.Pointer(&k.after[0]))
	}
	if s.Done != nil {
		k.frame[8] = uintptr(unsafe.Pointer(&k.done))
	}
	_, err := k.driver().invoke(clEnqueueNDRangeKernel, k.frame[:])
	if err == nil && s.Done != nil {
		*s.Done = Event{object{k.device, k.done}}
	}
	runtime.KeepAlive(k)
	return err
}

// Limits says how a kernel may be launched on its device.
type Limits struct {
	MaxGroupSize  int
	RequiredGroup [3]int // from reqd_work_group_size, or zero
	LocalMemory   int64  // in use, in bytes
}

// Limits asks the driver for the kernel's limits.
func (k *Kernel) Limits() (Limits, error) {
	q := k.query(clGetKernelWorkGroupInfo, k.device.handle)
	limits := Limits{
		MaxGroupSize:  int(q.uint64(kernelWorkGroupSize)),
		RequiredGroup: value[[3]int](q, kernelCompileWorkGroupSize),
		LocalMemory:   q.uint64(kernelLocalMemSize),
	}
	return limits, q.err
}

// An AddressSpace is a cl_kernel_arg_address_qualifier.
type AddressSpace uint32

// The address spaces of parameters. Private is that of a value.
const (
	Global AddressSpace = 0x119B + iota
	Local
	Constant
	Private
)

// A Param is a kernel's parameter as declared.
type Param struct {
	Name  string
	Type  string // without qualifiers: "float*", "uint"
	Space AddressSpace
	Const bool // it points to const
}

// Params returns the kernel's parameters. Drivers need only know them for a program that was built from source with
// -cl-kernel-arg-info; otherwise the error may be ErrUnsupported.
func (k *Kernel) Params() ([]Param, error) {
	params := make([]Param, len(k.bound))
	for i := range params {
		q := k.query(clGetKernelArgInfo, uintptr(i))
		params[i] = Param{
			Name: q.text(kernelArgName), Type: q.text(kernelArgTypeName),
			Space: value[AddressSpace](q, kernelArgAddressQualifier), Const: q.uint64(kernelArgTypeQualifier)&1 != 0,
		}
		if q.err != nil {
			return nil, q.err
		}
	}
	return params, nil
}
