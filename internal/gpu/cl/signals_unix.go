//go:build unix

package cl

import (
	"runtime"
	"sync"
	"syscall"
	"time"
	"unsafe"

	"github.com/ebitengine/purego"
)

// An action has room for any system's struct sigaction, all of which begin with the handler.
type action struct {
	handler uintptr
	_       [31]uintptr
}

// A signalStack is a stack_t.
type signalStack [3]uintptr

const (
	handlerIgnore = 1 // SIG_IGN; SIG_DFL is 0
	patrolPeriod  = 2 * time.Millisecond
)

var (
	sigaction   = sync.OnceValue(func() uintptr { return library(purego.RTLD_DEFAULT).symbol("sigaction") })
	sigaltstack = sync.OnceValue(func() uintptr { return library(purego.RTLD_DEFAULT).symbol("sigaltstack") })
)

// guard holds the process's own handlers while any call that may replace them is under way.
var guard struct {
	sync.Mutex
	calls  int
	saved  [32]action
	patrol *time.Timer
}

// GuardSignals notes the signal handlers and this thread's alternate stack, and returns a function that puts them
// back. Call that on the same goroutine.
//
// Drivers built on LLVM replace both, after which a nil dereference or an interrupt kills a Go program.
func GuardSignals() (restore func()) {
	runtime.LockOSThread()
	stack := currentStack()

	guard.Lock()
	defer guard.Unlock()
	guard.calls++
	if guard.calls == 1 {
		for signal := 1; signal < len(guard.saved); signal++ {
			readAction(signal, &guard.saved[signal])
		}
		guard.patrol = time.AfterFunc(patrolPeriod, patrol)
	}

	return func() {
		defer runtime.UnlockOSThread()
		if *currentStack() != *stack {
			_, _, _ = purego.SyscallN(sigaltstack(), uintptr(unsafe.Pointer(stack)), 0)
		}
		guard.Lock()
		defer guard.Unlock()
		restoreHandlers()
		guard.calls--
		if guard.calls == 0 {
			guard.patrol.Stop()
		}
	}
}

// patrol protects the other goroutines during a long call: a build can take seconds.
func patrol() {
	guard.Lock()
	defer guard.Unlock()
	if guard.calls == 0 {
		return
	}
	var current action
	readAction(int(syscall.SIGSEGV), &current)
	if current.handler != guard.saved[syscall.SIGSEGV].handler {
		restoreHandlers()
	}
	guard.patrol.Reset(patrolPeriod)
}

// restoreHandlers undoes what drivers did, but not what package os/signal did meanwhile.
func restoreHandlers() {
	goHandler := guard.saved[syscall.SIGSEGV].handler
	var current action
	for signal := 1; signal < len(guard.saved); signal++ {
		// CPU drivers need SIGFPE, since a kernel may divide by zero. Go checks its divisors itself.
		if signal == int(syscall.SIGFPE) {
			continue
		}
		saved := &guard.saved[signal]
		readAction(signal, &current)
		if h := current.handler; h > handlerIgnore && h != saved.handler && h != goHandler {
			_, _, _ = purego.SyscallN(sigaction(), uintptr(signal), uintptr(unsafe.Pointer(saved)), 0)
		}
	}
}

func readAction(signal int, into *action) {
	into.handler = 0
	_, _, _ = purego.SyscallN(sigaction(), uintptr(signal), 0, uintptr(unsafe.Pointer(into)))
}

func currentStack() *signalStack {
	stack := new(signalStack)
	_, _, _ = purego.SyscallN(sigaltstack(), 0, uintptr(unsafe.Pointer(stack)))
	return stack
}
