package cl_test

import (
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/godnn/godnn/internal/gpu/cl"
	"github.com/godnn/godnn/internal/testing/cltest"
	"github.com/godnn/godnn/internal/testing/testenv"
)

// An intruder starts other calls at the start of a build, and notes those that reach the driver meanwhile.
type intruder struct {
	calls   []func()
	running sync.WaitGroup
	reached chan string
	during  []string
}

func (in *intruder) Call(function string) cl.Status {
	if function != "clBuildProgram" {
		in.reached <- function
		return cl.Success
	}
	for len(in.reached) > 0 {
		<-in.reached
	}
	for _, call := range in.calls {
		in.running.Go(call)
	}
	time.Sleep(50 * time.Millisecond)
	for len(in.reached) > 0 {
		in.during = append(in.during, <-in.reached)
	}
	return cl.Success
}

func (in *intruder) Reference(function string, _ uintptr, _ int) { in.reached <- function }

// Each of these calls can be the one that frees a program, which corrupts the state of a build.
func TestIntelsCPURuntimeFreesNothingDuringABuild(t *testing.T) {
	context, queue := cltest.Open(t)
	if !strings.Contains(context.Device().Platform.Library, "intelocl") {
		t.Skip("needs Intel's CPU runtime")
	}
	program, other := testenv.Must(context.Build(addSource, "")), testenv.Must(context.Device().NewContext())
	var event cl.Event
	testenv.Check(t, queue.Marker(cl.Sync{Done: &event}), queue.Finish())
	in := &intruder{
		calls:   []func(){testenv.Must(program.NewKernel("add")).Release, program.Release, event.Release, other.Release},
		reached: make(chan string, 100),
	}
	defer cl.Observe(in)()
	built := testenv.Must(context.Build(addSource, ""))
	in.running.Wait()
	built.Release()
	if len(in.during) > 0 {
		t.Errorf("%v ran during a build", in.during)
	}
}
