package cl

import (
	"time"
	"unsafe"
)

// An Event is a cl_event. The zero Event is null.
type Event struct{ object }

// NewUserEvent creates an event that stays pending until Signal.
func (c Context) NewUserEvent() (Event, error) {
	o, err := c.child(clCreateUserEvent, c.handle)
	return Event{o}, err
}

// AdoptEvent retains a caller's event, which must be in the context.
func (c Context) AdoptEvent(handle uintptr) (Event, error) {
	o, q, err := c.member("event", handle, clGetEventInfo, eventContext)
	if err == nil {
		o, err = o.adopt(q, clRetainEvent)
	}
	return Event{o}, err
}

// Signal ends a user event with Success or a failure.
func (e Event) Signal(status Status) error {
	return e.driver().call(clSetUserEventStatus, e.handle, uintptr(status))
}

// Retain adds a reference.
func (e Event) Retain() error { return e.retain(clRetainEvent) }

// Release drops a reference.
func (e Event) Release() { e.release(clReleaseEvent) }

// Wait flushes the command's queue and waits for the command.
func (e Event) Wait() error {
	return e.driver().call(clWaitForEvents, 1, uintptr(unsafe.Pointer(&e.handle)))
}

// Done reports whether the command has ended. If it ended in failure, there is an error too.
func (e Event) Done() (bool, error) {
	q := e.query(clGetEventInfo)
	status := value[Status](q, eventCommandExecutionStatus)
	if status < 0 {
		return true, &Error{Function: "a queued OpenCL command", Status: status}
	}
	return q.err == nil && status == Success, q.err
}

// Times returns when a finished command of a profiling queue started and ended, on the device's clock.
func (e Event) Times() (start, end time.Duration, err error) {
	q := e.query(clGetEventProfilingInfo)
	start, end = value[time.Duration](q, profilingCommandStart), value[time.Duration](q, profilingCommandEnd)
	return start, end, q.err
}
