package vec

import (
	"runtime"
	"testing"
	"unsafe"

	"github.com/godnn/godnn/internal/cpu/jit"
)

func TestSharedAllBuildsOnlyWhatIsNew(t *testing.T) {
	if err := jit.Probe(); err != nil || Best(AVX2) != AVX2 {
		t.Skip("this host runs no generated code")
	}
	Forget()
	var codes [3]*jit.Code
	builds := 0
	request := func(i int) Request {
		return Request{Key: []byte{byte(i)}, Code: &codes[i], Generate: func(b Builder) {
			builds++
			b.Move(0, Const(100+i))
			b.ExtractScalar(1, 0)
			b.StoreScalar(At(Args, 0), 1)
		}}
	}
	for _, requests := range [][]Request{{request(1)}, {request(0), request(1), request(2)}} {
		if err := SharedAll(AVX2, requests); err != nil {
			t.Fatal(err)
		}
	}
	if builds != len(codes) {
		t.Errorf("%d builds of %d functions", builds, len(codes))
	}
	Forget()
	runtime.GC()
	for i, code := range codes {
		var got int
		if code.Call(unsafe.Pointer(&got)); got != 100+i {
			t.Errorf("function %d gave %d", i, got)
		}
	}
}
