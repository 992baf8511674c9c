// Package opencl gives a program the OpenCL engines. Importing it is enough for [godnn.Open] to find them:
//
//	import _ "github.com/godnn/godnn/opencl"
//
// The driver is loaded at run time, without cgo. The package also runs the caller's own kernels, and exchanges
// contexts, queues, buffers, pointers and events with other users of OpenCL.
//
// A handle that is given to this package must be valid or zero. It is retained for as long as it is needed, so the
// caller may release its own reference. A handle that this package returns is not retained: it lasts until its owner
// is closed or collected.
package opencl

import (
	"github.com/godnn/godnn"
	"github.com/godnn/godnn/internal/base/errs"
	core "github.com/godnn/godnn/internal/engine"
	"github.com/godnn/godnn/internal/engine/backend"
	"github.com/godnn/godnn/internal/gpu"
	"github.com/godnn/godnn/tensor"
)

func init() { core.OpenCL = gpu.Driver{} }

type (
	// DeviceID is a cl_device_id.
	DeviceID uintptr
	// Context is a cl_context.
	Context uintptr
	// Queue is a cl_command_queue.
	Queue uintptr
	// Buffer is a cl_mem.
	Buffer uintptr
	// Event is a cl_event.
	Event uintptr
)

// NewEngine opens an engine on the caller's device, which may be a sub-device, in the caller's context. Engines on
// one context can use each other's memory and events.
func NewEngine(device DeviceID, context Context, options ...godnn.Option) (*godnn.Engine, error) {
	s, err := core.Configure(options)
	if err != nil {
		return nil, err
	}
	e, err := s.New(gpu.Adopt(uintptr(device), uintptr(context), s.Device))
	return (*godnn.Engine)(e), err
}

// EngineHandles returns an engine's device and context.
func EngineHandles(engine *godnn.Engine) (DeviceID, Context, error) {
	e, err := engineOf(engine)
	if err != nil {
		return 0, 0, err
	}
	return DeviceID(e.Context().Device().Handle()), Context(e.Context().Handle()), nil
}

func engineOf(engine *godnn.Engine) (*gpu.Engine, error) {
	if engine == nil {
		return nil, errs.Invalid("no engine was given")
	}
	e, ok := (*core.Engine)(engine).Backend().(*gpu.Engine)
	if !ok {
		return nil, errs.Invalid("the engine is not an OpenCL engine")
	}
	return e, e.Err()
}

// NewStream returns a stream on the caller's queue, which must be of the engine's device and context. The queue
// decides whether the stream is out of order, and must allow profiling if the options ask for that.
func NewStream(engine *godnn.Engine, queue Queue, options ...godnn.StreamOption) (*godnn.Stream, error) {
	e, err := engineOf(engine)
	if err != nil {
		return nil, err
	}
	stream, err := core.NewStream((*core.Engine)(engine), options, func(o backend.QueueOptions) (backend.Stream, error) {
		return e.AdoptQueue(uintptr(queue), o.Profiling)
	})
	return (*godnn.Stream)(stream), err
}

// QueueHandle returns a stream's queue. Commands that the caller puts there follow a large transfer only after
// [godnn.Stream.Record] or another call of QueueHandle, since such a transfer is queued bit by bit.
func QueueHandle(stream *godnn.Stream) (Queue, error) {
	s, _, err := streamOf(stream)
	if err != nil {
		return 0, err
	}
	handle, err := s.Handle()
	return Queue(handle), err
}

func streamOf(stream *godnn.Stream) (*gpu.Stream, *gpu.Engine, error) {
	s := (*core.Stream)(stream)
	if err := s.Usable(); err != nil {
		return nil, nil, err
	}
	e, err := engineOf((*godnn.Engine)(s.Engine()))
	if err != nil {
		return nil, nil, err
	}
	return s.Backend().(*gpu.Stream), e, nil
}

// NewEvent returns the caller's event, which must be of the engine's context, for a stream to wait for.
func NewEvent(engine *godnn.Engine, event Event) (*godnn.Event, error) {
	e, err := engineOf(engine)
	if err != nil {
		return nil, err
	}
	adopted, err := e.AdoptEvent(uintptr(event))
	if err != nil {
		return nil, err
	}
	return (*godnn.Event)(core.NewEvent(adopted)), nil
}

// EventHandle returns the cl_event behind an event of an OpenCL stream.
func EventHandle(event *godnn.Event) (Event, error) {
	if e, ok := (*core.Event)(event).Backend().(*gpu.Event); ok {
		handle, err := e.Handle()
		return Event(handle), err
	}
	return 0, errs.Invalid("the event is not of an OpenCL stream")
}

// WrapBuffer returns memory that lies in the caller's buffer, which must be of the engine's context and large
// enough. With a zero buffer, the memory cannot be used until [SetBuffer] or [SetPointer].
func WrapBuffer(engine *godnn.Engine, desc tensor.Desc, buffer Buffer) (*godnn.Memory, error) {
	return wrap(engine, desc, func(m *godnn.Memory) error { return SetBuffer(m, buffer) })
}

// WrapPointer returns memory that lies in the caller's unified shared memory. The memory only borrows it: free it
// after the work that uses it has finished. Intel's USM is checked, and tells its own kind. SVM cannot be asked, so
// there the kind must be right: [godnn.DeviceUSM] for coarse-grained memory, and either other for fine-grained.
func WrapPointer(engine *godnn.Engine, desc tensor.Desc, address uintptr, kind godnn.MemoryKind) (*godnn.Memory, error) {
	return wrap(engine, desc, func(m *godnn.Memory) error { return SetPointer(m, address, kind) })
}

func wrap(engine *godnn.Engine, desc tensor.Desc, set func(*godnn.Memory) error) (*godnn.Memory, error) {
	if _, err := engineOf(engine); err != nil {
		return nil, err
	}
	m := (*godnn.Memory)(core.NewMemory((*core.Engine)(engine), desc, backend.Region{}, nil))
	if err := set(m); err != nil {
		return nil, err
	}
	return m, nil
}

// SetBuffer moves memory to another buffer, as [WrapBuffer] takes, and lets go of its old storage. Queued work,
// slices and shares keep the old one, and views are closed. Nothing else may use m during the call.
func SetBuffer(m *godnn.Memory, buffer Buffer) error {
	return setStorage(m, func(e *gpu.Engine) (*gpu.Buffer, error) { return e.AdoptBuffer(uintptr(buffer)) })
}

// SetPointer is [SetBuffer] for what [WrapPointer] takes.
func SetPointer(m *godnn.Memory, address uintptr, kind godnn.MemoryKind) error {
	return setStorage(m, func(e *gpu.Engine) (*gpu.Buffer, error) {
		return e.AdoptPointer(address, m.Desc().Size(), backend.MemoryKind(kind))
	})
}

func setStorage(m *godnn.Memory, adopt func(*gpu.Engine) (*gpu.Buffer, error)) error {
	return (*core.Memory)(m).SetBuffer(func(engine *core.Engine) (backend.Buffer, error) {
		e, err := engineOf((*godnn.Engine)(engine))
		if err != nil {
			return nil, err
		}
		return adopt(e)
	})
}

// BufferHandle returns the buffer that memory lies in, and how many bytes into it. Empty memory has the zero buffer.
func BufferHandle(m *godnn.Memory) (buffer Buffer, offset int, err error) {
	b, offset, err := storageOf(m)
	if err != nil {
		return 0, 0, err
	}
	if b.Kind() != backend.BufferMemory {
		return 0, 0, errs.Invalid("the memory is %v, not a buffer", m.Kind())
	}
	return Buffer(b.Handle()), offset, nil
}

// Pointer returns the address of unified shared memory, which is zero if that is empty.
func Pointer(m *godnn.Memory) (uintptr, error) {
	b, offset, err := storageOf(m)
	if err != nil {
		return 0, err
	}
	if b.Kind() == backend.BufferMemory {
		return 0, errs.Invalid("the memory is a buffer, which has no address")
	}
	return b.Handle() + uintptr(offset), nil
}

func storageOf(m *godnn.Memory) (*gpu.Buffer, int, error) {
	if err := (*core.Memory)(m).Usable(); err != nil {
		return nil, 0, err
	}
	region := (*core.Memory)(m).Region()
	b, ok := region.Buffer.(*gpu.Buffer)
	if !ok {
		return nil, 0, errs.Invalid("the memory is not of an OpenCL engine")
	}
	return b, region.Offset, nil
}

// SubBufferAlignment returns the multiple of bytes at which a slice of a buffer must start to be given to a [Kernel].
// Primitives take a slice at any offset.
func SubBufferAlignment(engine *godnn.Engine) (int, error) {
	e, err := engineOf(engine)
	if err != nil {
		return 0, err
	}
	return int(e.Context().Device().BaseAlignment), nil
}
