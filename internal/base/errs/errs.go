// Package errs holds godnn's error kinds, so that every layer can report them. The root package exports them.
package errs

import (
	"errors"
	"fmt"
	"runtime/debug"
)

// The kinds of failure, for errors.Is.
var (
	ErrInvalid     = errors.New("invalid argument")
	ErrUnsupported = errors.New("unsupported")
	ErrOutOfMemory = errors.New("out of memory")
	ErrNoDevice    = errors.New("no such device")
	ErrClosed      = errors.New("already closed")
)

// kinded matches its kind without repeating the kind's text in the message.
type kinded struct{ kind, cause error }

func (e kinded) Error() string   { return e.cause.Error() }
func (e kinded) Unwrap() []error { return []error{e.kind, e.cause} }

// New returns an error of the given kind, with a message formatted as by fmt.Errorf.
func New(kind error, format string, args ...any) error {
	return kinded{kind, fmt.Errorf(format, args...)}
}

// Invalid reports a request that can never be right.
func Invalid(format string, args ...any) error { return New(ErrInvalid, format, args...) }

// Internal reports a fault of godnn's own, such as a crash that is being recovered, with the stack. It has no kind, since
// those describe the request.
func Internal(fault error) error {
	return fmt.Errorf("internal error in godnn, please report it: %w\n%s", fault, debug.Stack())
}

// Unsupported reports a valid request that godnn, or one implementation, cannot serve.
func Unsupported(format string, args ...any) error { return New(ErrUnsupported, format, args...) }

// BadIndex reports an index outside a dimension of some size, where a negative one counts from the end.
func BadIndex(index int64, size int) error {
	if size == 0 {
		return Invalid("index %d is out of range: the dimension is empty", index)
	}
	return Invalid("index %d is out of range [%d, %d] for a dimension of %d", index, -size, size-1, size)
}

// BadStart reports a position from which some rows cannot be written into a dimension of some size.
func BadStart(start int64, size int) error {
	return Invalid("position %d is out of range: the rows from there on do not fit in a dimension of %d", start, size)
}
