package translate

import (
	"runtime"

	"github.com/godnn/godnn/internal/base/errs"
)

func check(err error) {
	if err != nil {
		panic(failure{err})
	}
}

func must[T any](result T, err error) T {
	check(err)
	return result
}

// require fails the node unless ok.
func require(ok bool, format string, args ...any) {
	if !ok {
		check(errs.Invalid(format, args...))
	}
}

func unsupported(format string, args ...any) { check(errs.Unsupported(format, args...)) }

type failure struct{ error }

// protect calls f, and returns the cut or the failure that ended it early.
func (t *translator) protect(f func()) (next cut, err error) {
	defer func() {
		switch r := recover().(type) {
		case nil:
		case cut:
			next = r
		case failure:
			err = r.error
		case runtime.Error:
			err = errs.Internal(r)
		default:
			panic(r)
		}
	}()
	f()
	return nil, t.ctx.Err()
}

// recoverCrash is deferred around an operator that runs in Go, so that a fault in it cannot end the process.
func recoverCrash(err *error) {
	switch r := recover().(type) {
	case nil:
	case runtime.Error:
		*err = errs.Internal(r)
	default:
		panic(r)
	}
}
