package gpu

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/engine/backend"
	"github.com/godnn/godnn/internal/gpu/cl"
	"github.com/godnn/godnn/internal/gpu/clgen"
	"github.com/godnn/godnn/internal/gpu/ocl"
	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/internal/testing/cltest"
	"github.com/godnn/godnn/internal/testing/testenv"
	"github.com/godnn/godnn/tensor"
)

// probeSource counts its launches in byte 0, tells in byte 1 which dispatch ran, and fails the run if byte 2 is set.
const probeSource = `
__kernel void probe(__global uchar *x, long offset, uchar aligned, __global int *bad, long unused) {
    x[offset]++;
    x[offset + 1] = aligned;
    if (x[offset + 2]) *bad = 1;
}`

func probe(name, source string) clgen.Generator {
	return clgen.Generator{Name: name, Generate: func(r clgen.Request) (clgen.Dispatch, error) {
		aligned := []byte{0}
		if r.Aligned {
			aligned[0] = 1
		}
		return clgen.Dispatch{Name: name, Launches: []clgen.Launch{{
			Program: clgen.Program{Source: source}, Entry: "probe", Global: [3]int{1, 1, 1}, Local: [3]int{1, 1, 1},
			Args: []clgen.Arg{{Buffer: 0}, {Value: aligned}, {Buffer: clgen.BadIndex}},
		}}}, nil
	}}
}

func compileProbe(t *testing.T, ahead ...clgen.Generator) (*Engine, backend.Queue, backend.Kernel) {
	e := openEngine(t)
	e.generators = slices.Concat(ahead, []clgen.Generator{probe("probe", probeSource)})
	return e, openQueue(t, e, backend.QueueOptions{}), testenv.Must(e.Compile(&kernel.Loop{}))
}

func TestTheFirstPlanThatBuildsServes(t *testing.T) {
	picky := clgen.Generator{Name: "picky", Generate: func(clgen.Request) (clgen.Dispatch, error) {
		return clgen.Dispatch{}, errors.New("not today")
	}}
	_, _, k := compileProbe(t, picky, probe("broken", "__kernel void probe() { no_such_name; }"))
	why := k.Declined()
	if k.Name() != "probe" || len(why) != 2 || why[0] != "picky: not today" || !strings.Contains(why[1], "no_such_name") {
		t.Errorf("got %s after %q", k.Name(), why)
	}
}

func TestLaunchFollowsItsRegions(t *testing.T) {
	e, q, k := compileProbe(t)
	for _, kind := range e.info.MemoryKinds {
		x, got := alloc(t, e, 32, kind), make([]byte, 32)
		launch := func(offset int) error { return q.Launch(k, []backend.Region{x.At(offset)}, backend.Region{}) }
		testenv.Check(t, q.Fill(x, 0, 32), launch(0), launch(16), launch(16), launch(4), q.Copy(host(got), x, 32), q.Wait(t.Context()))
		if want := [32]byte{0: 1, 1: 1, 4: 1, 5: 0, 16: 2, 17: 1}; [32]byte(got) != want {
			t.Errorf("kind %d: got %v", kind, got)
		}
		testenv.Check(t, q.Fill(x.At(2), 1, 1), launch(0))
		if err := q.Wait(t.Context()); !errors.Is(err, errs.ErrInvalid) {
			t.Errorf("a bad index gave %v", err)
		}
		testenv.Check(t, launch(16), q.Wait(t.Context()))
	}
}

// The operands outnumber those that may be shared, and move among a few buffers from launch to launch.
func TestRegionsMayShareTheirBuffers(t *testing.T) {
	const operands, length = clgen.MostSharing + 3, 16
	e := openEngine(t)
	e.generators = []clgen.Generator{{Name: "sharing", Generate: func(r clgen.Request) (clgen.Dispatch, error) {
		r.Device.CostlyBuffers = true
		return ocl.Generate(r)
	}}}
	l := &kernel.Loop{Axes: []kernel.Axis{{Size: length}}}
	view := func(buffer int) kernel.View { return kernel.View{Buffer: buffer, Type: tensor.U8, Strides: []int{1}} }
	greatest := l.Load(view(1))
	for i := 2; i < operands; i++ {
		greatest = greatest.Max(l.Load(view(i)))
	}
	l.Store(view(0), greatest)
	q, k := openQueue(t, e, backend.QueueOptions{}), testenv.Must(e.Compile(l))
	if sharing := k.(*Kernel).steps[0].launch.Sharing; sharing != clgen.MostSharing {
		t.Fatalf("%d regions may be shared", sharing)
	}
	random := rand.New(rand.NewPCG(1, 1))
	for round := range 30 {
		var buffers, regions []backend.Region
		var want [][]byte
		for i := range 1 + round%4 {
			kind := e.info.MemoryKinds[round/20*random.IntN(len(e.info.MemoryKinds))]
			buffers = append(buffers, alloc(t, e, operands*length, kind))
			want = append(want, cltest.Random(byte(4*round+i), operands*length))
			testenv.Check(t, q.Copy(buffers[i], host(want[i]), operands*length))
		}
		var values [][]byte
		for _, slot := range random.Perm(operands) {
			i := random.IntN(len(buffers))
			regions, values = append(regions, buffers[i].At(slot*length)), append(values, want[i][slot*length:])
		}
		for j := range length {
			values[0][j] = 0
			for _, input := range values[1:] {
				values[0][j] = max(values[0][j], input[j])
			}
		}
		testenv.Check(t, q.Launch(k, regions, backend.Region{}))
		for i, buffer := range buffers {
			got := testenv.Fenced(t, operands*length)
			if testenv.Check(t, q.Copy(host(got), buffer, len(got)), q.Wait(t.Context())); !bytes.Equal(got, want[i]) {
				t.Fatalf("round %d left %v in buffer %d, want %v", round, got, i, want[i])
			}
		}
	}
}

func TestARepeatedLaunchIsOneCallAndAllocatesNothing(t *testing.T) {
	e, q, k := compileProbe(t)
	regions := []backend.Region{alloc(t, e, 4, backend.BufferMemory)}
	launch := func() {
		if err := q.Launch(k, regions, backend.Region{}); err != nil {
			t.Error(err)
		}
	}
	testenv.Check(t, q.Fill(regions[0], 0, 4))
	if n := testing.AllocsPerRun(100, launch); n != 0 {
		t.Errorf("a launch allocates %v times", n)
	}
	layer := cltest.Watch(t)
	if launch(); layer.Count("clSetKernelArg") != 0 || layer.Count("clEnqueueNDRangeKernel") != 1 {
		t.Errorf("it set %d arguments", layer.Count("clSetKernelArg"))
	}
	testenv.Check(t, q.Wait(t.Context()))
}

func TestARetiringKernelOutlastsItsLaunches(t *testing.T) {
	e, q, k := compileProbe(t)
	if e.device.Platform.Name == "Oclgrind" {
		t.Skip("Oclgrind cannot leave work pending")
	}
	if e.device.VendorID != cl.VendorNVIDIA && !strings.Contains(e.device.Platform.Library, "intelocl") {
		e.retirement.grace = time.Millisecond
	}
	x, user := alloc(t, e, 4, backend.BufferMemory), testenv.Must(e.context.NewUserEvent())
	defer user.Release()
	gate := testenv.Must(e.AdoptEvent(user.Handle()))
	layer := cltest.Watch(t)
	clone := testenv.Must(k.Clone())
	testenv.Check(t, q.After(gate), gate.Close(), q.Fill(x, 0, 4), q.Launch(clone, []backend.Region{x}, x))
	clone.(*Kernel).release()
	time.Sleep(30 * time.Millisecond)
	kept := func() bool { return strings.Contains(strings.Join(layer.Live(), " "), "clCreateKernel") }
	if !kept() {
		t.Error("the kernel was released under its launch")
	}
	testenv.Check(t, user.Signal(cl.Success), q.Wait(t.Context()), q.Close())
	if leaked := layer.Leaked(); len(leaked) > 0 {
		t.Errorf("%v leaked", leaked)
	}
}

func TestWhatIsNotClosedIsCollected(t *testing.T) {
	device, layer := cltest.Device(t), cltest.Watch(t)
	func() {
		e := testenv.Must(Open(device, "test", backend.DeviceOptions{}))
		e.generators = []clgen.Generator{probe("probe", probeSource)}
		q := testenv.Must(e.NewQueue(backend.QueueOptions{OutOfOrder: true, Profiling: true}))
		k := testenv.Must(e.Compile(&kernel.Loop{}))
		for _, kind := range e.info.MemoryKinds {
			x := backend.Region{Buffer: testenv.Must(e.AllocKind(1<<17, kind))}
			testenv.Check(t, q.Copy(x, host(make([]byte, 1<<17)), 1<<17), q.Launch(testenv.Must(k.Clone()), []backend.Region{x}, x))
		}
		testenv.Must(q.Record())
	}()
	for deadline := time.Now().Add(20 * time.Second); len(layer.Live()) > 0; time.Sleep(time.Millisecond) {
		if runtime.GC(); time.Now().After(deadline) {
			t.Fatalf("%v leaked", layer.Live())
		}
	}
}
