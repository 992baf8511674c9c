package cl

import (
	"cmp"
	"unsafe"

	"github.com/godnn/godnn/internal/base/errs"
)

// QueueFlags is a cl_command_queue_properties.
type QueueFlags uint64

// The modes of a queue.
const (
	OutOfOrder QueueFlags = 1 << 0
	Profiling  QueueFlags = 1 << 1
)

// A Queue is a cl_command_queue.
type Queue struct {
	object
	Flags QueueFlags
}

// NewQueue creates a queue on the context's device.
func (c Context) NewQueue(flags QueueFlags) (Queue, error) {
	o, err := c.child(clCreateCommandQueue, c.handle, c.device.handle, uintptr(flags))
	return Queue{o, flags}, err
}

// AdoptQueue retains a caller's queue, which must be of this context and device.
func (c Context) AdoptQueue(handle uintptr) (Queue, error) {
	o, q, err := c.member("queue", handle, clGetCommandQueueInfo, queueContext)
	if err != nil {
		return Queue{}, err
	}
	if device := q.handle(queueDevice); q.err == nil && device != c.device.handle {
		return Queue{}, errs.Invalid("the OpenCL queue belongs to another device")
	}
	flags := value[QueueFlags](q, queueProperties)
	o, err = o.adopt(q, clRetainCommandQueue)
	return Queue{o, flags}, err
}

// Release drops a reference. Queued commands still run.
func (q Queue) Release() { q.release(clReleaseCommandQueue) }

// Flush sends the queued commands to the device.
func (q Queue) Flush() error { return q.driver().call(clFlush, q.handle) }

// Finish waits for all queued commands, by the event of a marker: the clFinish of Mesa's rusticl may overlook commands
// that were flushed. It then calls that too: Intel's CPU runtime has crashed in a command that directly followed such a
// marker. After an error, commands may still be running.
func (q Queue) Finish() error {
	var marker Event
	err := q.Marker(Sync{Done: &marker})
	if err == nil {
		err = marker.Wait()
		marker.Release()
	}
	return cmp.Or(err, q.driver().call(clFinish, q.handle))
}

// Sync orders a command. The zero Sync leaves that to the queue.
type Sync struct {
	After []Event // what the command waits for
	Done  *Event  // unless nil, receives the command's event, which the caller releases
	Block bool    // return only when a transfer has finished with the host's memory
}

// enqueue appends the three arguments with which every clEnqueue function ends.
//
//go:uintptrescapes
func (q Queue) enqueue(f function, s Sync, args ...uintptr) error {
	var after []uintptr // nil for no events, since OpenCL refuses an empty list that is not null
	for _, e := range s.After {
		after = append(after, e.handle)
	}
	var done *uintptr
	if s.Done != nil {
		done = new(uintptr)
	}
	_, err := q.driver().invokeWithOutput(f, args,
		uintptr(len(after)), uintptr(unsafe.Pointer(unsafe.SliceData(after))), uintptr(unsafe.Pointer(done)))
	if err == nil && done != nil {
		*s.Done = Event{object{q.device, *done}}
	}
	return err
}

// Write copies src, which is not empty, into a buffer. Unless s.Block, the caller keeps src pinned until it is done.
func (q Queue) Write(dst Buffer, offset int64, src []byte, s Sync) error {
	return q.enqueue(clEnqueueWriteBuffer, s,
		q.handle, dst.handle, cBool(s.Block), uintptr(offset), uintptr(len(src)), uintptr(unsafe.Pointer(&src[0])))
}

// Read is the reverse of Write.
func (q Queue) Read(dst []byte, src Buffer, offset int64, s Sync) error {
	return q.enqueue(clEnqueueReadBuffer, s,
		q.handle, src.handle, cBool(s.Block), uintptr(offset), uintptr(len(dst)), uintptr(unsafe.Pointer(&dst[0])))
}

// Copy copies size bytes between ranges of buffers that do not overlap.
func (q Queue) Copy(dst Buffer, dstOffset int64, src Buffer, srcOffset, size int64, s Sync) error {
	return q.enqueue(clEnqueueCopyBuffer, s,
		q.handle, src.handle, dst.handle, uintptr(srcOffset), uintptr(dstOffset), uintptr(size))
}

// patterns holds each byte at an address that is valid for good.
var patterns = func() (all [256]byte) {
	for i := range all {
		all[i] = byte(i)
	}
	return all
}()

// Fill sets size bytes to a value.
func (q Queue) Fill(dst Buffer, offset, size int64, value byte, s Sync) error {
	return q.enqueue(clEnqueueFillBuffer, s,
		q.handle, dst.handle, uintptr(unsafe.Pointer(&patterns[value])), 1, uintptr(offset), uintptr(size))
}

// Commit makes the driver find device memory for a buffer whose contents do not matter yet.
//
// It avoids clEnqueueMigrateMemObjects, whose list of handles NVIDIA's driver appears to keep, and to release
// whatever that memory holds later on.
func (q Queue) Commit(b Buffer, s Sync) error { return q.Fill(b, 0, 1, 0, s) }

// WritePointer is Write for unified shared memory.
func (q Queue) WritePointer(dst Pointer, src []byte, s Sync) error {
	return q.enqueue(q.device.pointers.copy, s,
		q.handle, cBool(s.Block), dst.Address, uintptr(unsafe.Pointer(&src[0])), uintptr(len(src)))
}

// ReadPointer is Read for unified shared memory.
func (q Queue) ReadPointer(dst []byte, src Pointer, s Sync) error {
	return q.enqueue(q.device.pointers.copy, s,
		q.handle, cBool(s.Block), uintptr(unsafe.Pointer(&dst[0])), src.Address, uintptr(len(dst)))
}

// CopyPointer is Copy for unified shared memory.
func (q Queue) CopyPointer(dst, src Pointer, size int64, s Sync) error {
	return q.enqueue(q.device.pointers.copy, s, q.handle, cBool(s.Block), dst.Address, src.Address, uintptr(size))
}

// FillPointer is Fill for unified shared memory.
func (q Queue) FillPointer(dst Pointer, size int64, value byte, s Sync) error {
	return q.enqueue(q.device.pointers.fill, s,
		q.handle, dst.Address, uintptr(unsafe.Pointer(&patterns[value])), 1, uintptr(size))
}

// MapFlags is a cl_map_flags.
type MapFlags uint64

// What the host does with a mapping.
const (
	MapRead      MapFlags = 1 << 0
	MapWrite     MapFlags = 1 << 1
	MapOverwrite MapFlags = 1 << 2 // the old contents are not needed; excludes the other two
)

// Map waits until the host can reach a range of the buffer.
func (q Queue) Map(b Buffer, flags MapFlags, offset, size int64) ([]byte, error) {
	address, err := q.driver().create(clEnqueueMapBuffer, q.handle, b.handle, cBool(true), uintptr(flags),
		uintptr(offset), uintptr(size), 0, 0, 0)
	if err != nil {
		return nil, err
	}
	return Bytes(address, size), nil
}

// Unmap ends a mapping.
func (q Queue) Unmap(b Buffer, mapped []byte, s Sync) error {
	return q.enqueue(clEnqueueUnmapMemObject, s, q.handle, b.handle, uintptr(unsafe.Pointer(&mapped[0])))
}

// Marker queues a command that ends after s.After or, without any, after all earlier commands.
func (q Queue) Marker(s Sync) error { return q.enqueue(clEnqueueMarkerWithWaitList, s, q.handle) }

// Barrier is a Marker that all later commands wait for.
func (q Queue) Barrier(s Sync) error { return q.enqueue(clEnqueueBarrierWithWaitList, s, q.handle) }
