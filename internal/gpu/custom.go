package gpu

import (
	"fmt"
	"runtime"
	"slices"

	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/engine/backend"
	"github.com/godnn/godnn/internal/gpu/cl"
)

// An Arg is an argument of a caller's kernel: a value if there is one, local memory if there is any, or else global.
type Arg struct {
	Value []byte
	Local int

	Region backend.Region // the zero Region is a null pointer
	Size   int            // the bytes of the region that the kernel may use
	Align  int            // what its address must be a multiple of
	Writes bool           // the kernel may write to it
}

// Enqueue launches a caller's kernel. A range without work items succeeds, and queues nothing.
func (s *Stream) Enqueue(name string, f *Function, extent cl.Range, args []Arg) error {
	defer runtime.KeepAlive(args)
	if err := s.join(); err != nil {
		return err
	}
	places := make([]place, len(args))
	for i, arg := range args {
		var err error
		if places[i], err = s.placeOf(arg); err != nil {
			return fmt.Errorf("argument %d: %w", i, err)
		}
	}
	if slices.Contains(extent.Global[:extent.Dims], 0) {
		return nil
	}
	var subBuffers []cl.Buffer
	defer func() {
		for _, sub := range subBuffers {
			sub.Release()
		}
	}()
	bind := func(k *cl.Kernel, i int) error {
		switch p := places[i]; {
		case args[i].Value != nil:
			return k.SetBytes(i, args[i].Value)
		case args[i].Local > 0:
			return k.SetLocal(i, args[i].Local)
		case p.offset == 0:
			return p.Buffer.bind(k, i)
		case p.kind != backend.BufferMemory:
			return k.SetPointer(i, p.address())
		}
		sub, err := places[i].subBuffer(args[i].Size)
		if err != nil {
			return err
		}
		subBuffers = append(subBuffers, sub)
		return k.SetBuffer(i, sub)
	}
	return s.launch(name, f, extent, func(k *cl.Kernel) error {
		for i := range args {
			if err := bind(k, i); err != nil {
				return err
			}
		}
		return nil
	})
}

// placeOf checks a global argument. For any other, and for an empty one, it returns the zero place.
func (s *Stream) placeOf(arg Arg) (place, error) {
	if arg.Region.Buffer == nil {
		return place{}, nil
	}
	if !s.engine.Reaches(arg.Region.Buffer) {
		return place{}, errForeignMemory
	}
	p, _, err := locate(arg.Region, arg.Size)
	if err != nil || arg.Size == 0 {
		return place{}, err
	}
	if arg.Writes && p.info.Flags&cl.ReadOnly != 0 {
		return place{}, errs.Invalid("the buffer is CL_MEM_READ_ONLY, but the parameter is not const")
	}
	align := arg.Align
	if p.kind == backend.BufferMemory {
		align = int(s.engine.device.BaseAlignment) // a kernel without an offset parameter needs a sub-buffer
	}
	if past := int(p.pointer.Address+uintptr(p.offset)) % align; past != 0 {
		return place{}, errs.Invalid("the memory must start at a multiple of %d bytes, not %d past one", align, past)
	}
	return p, nil
}

// subBuffer cuts from the root, since OpenCL has no sub-buffers of sub-buffers.
func (p place) subBuffer(size int) (cl.Buffer, error) {
	root := p.mem
	if p.info.Parent != 0 {
		var err error
		if root, _, err = p.engine.context.AdoptBuffer(p.info.Parent); err != nil {
			return cl.Buffer{}, err
		}
		defer root.Release()
	}
	return root.Sub(p.info.Offset+int64(p.offset), int64(size))
}

// GroupLimit returns the most work items that a group of the kernel may have. NVIDIA's driver says 256 of kernels
// that run with 1024, so there the launch has the last word.
func GroupLimit(k *cl.Kernel) (int, error) {
	if d := k.Device(); d.VendorID == cl.VendorNVIDIA {
		return d.MaxGroupSize, nil
	}
	limits, err := k.Limits()
	return limits.MaxGroupSize, err
}
