package gpu

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/base/lists"
	"github.com/godnn/godnn/internal/engine/backend"
	"github.com/godnn/godnn/internal/gpu/cl"
	"github.com/godnn/godnn/internal/gpu/clgen"
	"github.com/godnn/godnn/internal/gpu/progcache"
	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/internal/testing/cltest"
	"github.com/godnn/godnn/internal/testing/testenv"
)

// lazySide stands in for CUDA on any device. Its lanes do nothing until somebody waits, so work that is not ordered after
// them goes first, and they fail on memory or a recording that has been freed.
type lazySide struct {
	*Engine
	mu      sync.Mutex
	blocks  map[uintptr]cl.Buffer // by the upper half of their addresses
	count   uintptr
	refuses bool // to record
}

func (*lazySide) granule() int { return 64 << 10 }
func (*lazySide) close()       {}

func (d *lazySide) share(bytes int) (cl.Buffer, uintptr, func(), error) {
	mem, err := d.context.NewBuffer(cl.ReadWrite, int64(bytes))
	d.mu.Lock()
	defer d.mu.Unlock()
	d.count++
	number := d.count
	d.blocks[number] = mem
	return mem, number << 32, func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		delete(d.blocks, number)
	}, err
}

func (d *lazySide) find(address uintptr) (cl.Buffer, int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	mem, ok := d.blocks[address>>32]
	if !ok {
		panic("a lane uses memory that has been freed")
	}
	return mem, int64(uint32(address))
}

func (d *lazySide) newLane() (lane, error) {
	queue, err := d.context.NewQueue(0)
	if err != nil {
		return nil, err
	}
	l := &lazyLane{side: d, queue: queue}
	_, l.badIndex, _, err = d.share(clgen.BadIndexBytes)
	l.takeBadIndex()
	return l, err
}

type lazyLane struct {
	side  *lazySide
	queue cl.Queue
	mu    sync.Mutex
	work  []func() error
	done  int

	badIndex uintptr
}

func (l *lazyLane) later(work func() error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.work = append(l.work, work)
	return nil
}

func (l *lazyLane) Mark() (func() error, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	end := len(l.work)
	return func() (err error) {
		time.Sleep(200 * time.Microsecond)
		l.mu.Lock()
		defer l.mu.Unlock()
		for ; l.done < end; l.done++ {
			err = errors.Join(err, l.work[l.done](), l.queue.Finish())
		}
		return err
	}, nil
}

func (l *lazyLane) Wait() error              { return testenv.Must(l.Mark())() }
func (l *lazyLane) badIndexAddress() uintptr { return l.badIndex }

func (l *lazyLane) Close() {
	mem, _ := l.side.find(l.badIndex)
	mem.Release()
	l.queue.Release()
}

func (l *lazyLane) takeBadIndex() (record indexRecord) {
	if err := errors.Join(l.Download(record[:], l.badIndex), l.Fill(l.badIndex, 0, len(record)), l.Wait()); err != nil {
		panic(err)
	}
	return record
}

func (l *lazyLane) Upload(to uintptr, src []byte) error {
	src = bytes.Clone(src)
	return l.later(func() error {
		mem, at := l.side.find(to)
		return l.queue.Write(mem, at, src, cl.Sync{Block: true})
	})
}

func (l *lazyLane) Download(dst []byte, from uintptr) error {
	mem, at := l.side.find(from)
	return errors.Join(l.Wait(), l.queue.Read(dst, mem, at, cl.Sync{Block: true}))
}

func (l *lazyLane) Copy(to, from uintptr, n int) error {
	return l.later(func() error {
		dst, dstAt := l.side.find(to)
		src, srcAt := l.side.find(from)
		return l.queue.Copy(dst, dstAt, src, srcAt, int64(n), cl.Sync{})
	})
}

func (l *lazyLane) Fill(to uintptr, value byte, n int) error {
	return l.later(func() error {
		mem, at := l.side.find(to)
		return l.queue.Fill(mem, at, int64(n), value, cl.Sync{})
	})
}

type lazyRecording struct {
	*lazyLane
	steps  []heldStep
	closed bool
}

func (l *lazyLane) record(steps []heldStep, _ []uint64) (recording, error) {
	if l.side.refuses {
		return nil, errors.New("not today")
	}
	return &lazyRecording{lazyLane: l, steps: slices.Clone(steps)}, nil
}

func (r *lazyRecording) close() { r.closed = true }

func (r *lazyRecording) run(args []uint64) error {
	args = slices.Clone(args)
	return r.later(func() (err error) {
		if r.closed {
			panic("a lane runs a recording that has been freed")
		}
		for _, s := range r.steps {
			err = errors.Join(err, s.function.Use(func(k *cl.Kernel, _ *progcache.Program) (err error) {
				for _, param := range s.regions {
					mem, _ := r.side.find(uintptr(args[0]))
					err = errors.Join(err, k.SetBuffer(param.index, mem), k.SetScalar(param.index+1, 8, args[1]))
					args = args[2:]
				}
				return errors.Join(err, r.queue.Launch(k, cl.Range{Dims: 3, Global: s.launch.Global, Local: s.launch.Local}, cl.Sync{}))
			}))
		}
		return err
	})
}

// mixSource makes each byte of y depend on a far one of x, so that no group can start before all earlier ones have ended.
const mixSource = `
__kernel void stir(__global uchar *y, long y_start, __global uchar *x, long x_start, uint salt) {
    const int i = get_global_id(0), n = get_num_groups(0) * 32;
    y[y_start + i] = 3 * y[y_start + i] + x[x_start + n - 1 - i] + salt;
}`

const mixBytes = 2048

// A replayRig has kernels and buffers, and does on the host what it asks of a stream.
type replayRig struct {
	*testing.T
	engine  *Engine
	lazy    *lazySide // nil with a real side driver
	queue   backend.Queue
	kernels []backend.Kernel // each adds its index
	regions []backend.Region
	want    [][]byte
	notes   []string
}

func newReplayRig(t *testing.T) *replayRig {
	e := openEngine(t)
	if e.device.Platform.Name == "Oclgrind" {
		t.Skip("Oclgrind takes minutes for so many launches")
	}
	r := &replayRig{T: t, engine: e}
	e.OnRecord(func(note string) { r.notes = append(r.notes, note) })
	if e.side == nil {
		if e.device.VendorID == cl.VendorNVIDIA && os.Getenv("GODNN_REPLAY") != "off" {
			t.Fatalf("there is no side driver: %q", r.notes)
		}
		r.lazy = &lazySide{Engine: e, blocks: map[uintptr]cl.Buffer{}}
		e.side = &side{sideDriver: r.lazy}
	}
	t.Logf("the side driver is %T", e.side.sideDriver)
	for salt := range byte(3) {
		e.generators = []clgen.Generator{{Name: "mix", Generate: func(clgen.Request) (clgen.Dispatch, error) {
			return clgen.Dispatch{Name: "mix", Launches: []clgen.Launch{{
				Program: clgen.Program{Source: mixSource}, Entry: "stir", Global: [3]int{mixBytes, 1, 1}, Local: [3]int{32, 1, 1},
				Args: []clgen.Arg{{Buffer: 0}, {Buffer: 1}, {Value: []byte{salt, 0, 0, 0}}},
			}}}, nil
		}}}
		r.kernels = append(r.kernels, testenv.Must(e.Compile(&kernel.Loop{})))
	}
	r.queue = openQueue(t, e, backend.QueueOptions{})
	for i, spare := range []int{0, 16, 4096, e.side.granule()} {
		r.regions = append(r.regions, alloc(t, e, mixBytes+spare, backend.BufferMemory).At(spare))
		r.want = append(r.want, make([]byte, mixBytes))
		r.upload(i, byte(i))
	}
	r.verify()
	return r
}

func (r *replayRig) upload(to int, seed byte) {
	data := cltest.Random(seed, mixBytes)
	copy(r.want[to], data)
	testenv.Check(r, r.queue.Copy(r.regions[to], host(data), mixBytes))
}

func (r *replayRig) mix(salt, y, x int) {
	for i := range mixBytes {
		r.want[y][i] = 3*r.want[y][i] + r.want[x][mixBytes-1-i] + byte(salt)
	}
	testenv.Check(r, r.queue.Launch(r.kernels[salt], []backend.Region{r.regions[y], r.regions[x]}, backend.Region{}))
}

// sequence launches n kernels in an order that depends on n alone, on regions that start at first.
func (r *replayRig) sequence(n, first int) {
	r.queue.BeginSequence()
	for i := range n {
		r.mix(i*n%len(r.kernels), (first+i+1)%len(r.regions), (first+i)%len(r.regions))
	}
	testenv.Check(r, r.queue.EndSequence())
}

func (r *replayRig) verifyUnder(ctx context.Context) {
	r.Helper()
	got := make([][]byte, len(r.regions))
	for i, region := range r.regions {
		got[i] = testenv.Fenced(r, mixBytes)
		testenv.Check(r, r.queue.Copy(host(got[i]), region, mixBytes))
	}
	testenv.Check(r, r.queue.Wait(ctx))
	if !slices.EqualFunc(got, r.want, bytes.Equal) {
		r.Fatalf("the buffers are wrong, after %d replays", r.engine.Replays())
	}
}

func (r *replayRig) verify() { r.Helper(); r.verifyUnder(context.Background()) }

// replays returns how many there are in some rounds of work.
func (r *replayRig) replays(rounds int, work func(round int)) int {
	r.Helper()
	before := r.engine.Replays()
	for round := range rounds {
		work(round)
		r.verify()
	}
	return r.engine.Replays() - before
}

func TestWhatIsReplayed(t *testing.T) {
	for _, c := range []struct {
		name string
		want int // of five rounds
		work func(r *replayRig, round int)
	}{
		{"a sequence", 4, func(r *replayRig, _ int) { r.sequence(10, 0) }},
		{"on other memory", 4, func(r *replayRig, round int) { r.sequence(10, round) }},
		{"with a head and a tail", 4, func(r *replayRig, round int) { r.sequence(headLength+5, round) }},
		{"after an upload", 4, func(r *replayRig, round int) { r.upload(0, byte(round)); r.sequence(10, 0) }},
		{"a short one", 0, func(r *replayRig, _ int) { r.sequence(leastToEnter-1, 0) }},
		{"a short one after a longer", 8, func(r *replayRig, _ int) { r.sequence(10, 0); r.sequence(2, 1) }},
		{"always new", 0, func(r *replayRig, round int) { r.sequence(10+round, 0) }},
		{"between other kernels", 0, func(r *replayRig, _ int) { r.sequence(10, 0); r.mix(0, 0, 1) }},
		{"a long one between other kernels", 4, func(r *replayRig, _ int) { r.sequence(worthSwitch, 0); r.mix(0, 0, 1) }},
		{"behind a kernel", 0, func(r *replayRig, _ int) { r.mix(0, 0, 1); r.sequence(worthSwitch, 0) }},
		{"between events", 8, func(r *replayRig, _ int) {
			r.sequence(10, 0)
			event := testenv.Must(r.queue.Record())
			testenv.Check(r, r.queue.After(event), event.Close())
			r.sequence(10, 1)
		}},
		{"in a queue that a caller has", 0, func(r *replayRig, _ int) {
			testenv.Must(r.queue.(*Stream).Handle())
			r.sequence(10, 0)
		}},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := newReplayRig(t)
			if got := r.replays(5, func(round int) { c.work(r, round) }); got != c.want {
				t.Errorf("%d replays, not %d: %q", got, c.want, r.notes)
			}
		})
	}
}

// Whichever driver a command goes to, it comes after those before it.
func TestReplaysKeepTheirPlace(t *testing.T) {
	r, random := newReplayRig(t), rand.New(rand.NewPCG(1, 2))
	r.engine.staging.directUpload = mixBytes - 1 // so that uploads take either driver
	other := openQueue(t, r.engine, backend.QueueOptions{})
	for range 600 {
		a := random.IntN(len(r.regions))
		b := (a + 1 + random.IntN(len(r.regions)-1)) % len(r.regions)
		switch random.IntN(20) {
		case 0:
			r.mix(0, a, b)
		case 1, 2:
			r.upload(a, byte(random.Uint32()))
		case 3:
			r.want[a] = bytes.Repeat([]byte{byte(b)}, mixBytes)
			testenv.Check(t, r.queue.Fill(r.regions[a], byte(b), mixBytes))
		case 4:
			copy(r.want[a], r.want[b])
			testenv.Check(t, r.queue.Copy(r.regions[a], r.regions[b], mixBytes))
		case 5:
			event := testenv.Must(r.queue.Record())
			testenv.Check(t, other.After(event), event.Close())
			r.queue, other = other, r.queue
		case 6: // memory that is closed while work on it is queued
			old := r.regions[a]
			r.regions[a] = alloc(t, r.engine, old.Buffer.Size(), backend.BufferMemory).At(old.Offset)
			testenv.Check(t, r.queue.Copy(r.regions[a], old, mixBytes), old.Buffer.Close())
		case 7, 8, 9:
			r.verifyUnder(t.Context())
		case 10, 11, 12:
			r.verify()
		default:
			r.sequence([]int{leastToEnter, headLength, headLength + 3, headLength + 6}[random.IntN(4)], a)
		}
	}
	if r.verify(); r.engine.Replays() < 50 {
		t.Errorf("only %d replays: %q", r.engine.Replays(), r.notes)
	}
	testenv.Check(t, other.Wait(t.Context()))
}

// Sequences whose lengths differ by the number of kernels start alike.
func TestAHeadRunsOnceWhateverFollows(t *testing.T) {
	r := newReplayRig(t)
	q := &r.queue.(*Stream).sequence
	r.replays(2, func(int) { r.sequence(headLength+3, 0) })
	r.queue.BeginSequence()
	r.sequence(headLength+3, 1)
	r.queue.BeginSequence()
	for i := range headLength + 3 {
		r.mix(i*(headLength+3)%len(r.kernels), 1, 2)
	}
	if q.queued != headLength {
		t.Errorf("%d steps were queued before the end", q.queued)
	}
	testenv.Check(t, r.queue.EndSequence(), r.queue.EndSequence())
	if got := r.replays(6, func(round int) { r.sequence(headLength+round%3*3, round) }); got != 4 {
		t.Errorf("%d replays: %q", got, r.notes)
	}
}

func TestAStepDoesNotOverlapTheWriterOfWhatItLoadsEarly(t *testing.T) {
	r := newReplayRig(t)
	for _, k := range r.kernels {
		k.(*Kernel).written, k.(*Kernel).steps[0].launch.Early = []int{0}, []int{1}
	}
	var got []bool
	for _, first := range []int{1, 1, 2, 2} {
		r.queue.BeginSequence()
		r.mix(0, first, 0)
		for range leastToEnter {
			r.mix(0, 3, 1)
		}
		steps := r.queue.(*Stream).sequence.steps
		got = append(got, steps[1].waits, steps[2].waits)
		testenv.Check(t, r.queue.EndSequence())
		r.verify()
	}
	if want := []bool{true, false, true, false, false, false, false, false}; !slices.Equal(got, want) || len(r.notes) != 2 {
		t.Errorf("the steps wait as %v, with the notes %q", got, r.notes)
	}
}

// A recording that is forgotten lasts until its runs have ended.
func TestOldRecordingsMakeRoom(t *testing.T) {
	r := newReplayRig(t)
	if r.replays(2, func(int) { r.sequence(leastToEnter, 0) }) != 1 {
		t.Fatalf("nothing was replayed: %q", r.notes)
	}
	r.sequence(leastToEnter, 0)
	for n := range mostSegments + 1 {
		r.sequence(leastToEnter+1+n, 0)
	}
	if r.verify(); len(r.queue.(*Stream).sequence.segments) != mostSegments {
		t.Errorf("%d segments are remembered", len(r.queue.(*Stream).sequence.segments))
	}
}

func TestLaunchesServeIfRecordingFails(t *testing.T) {
	r := newReplayRig(t)
	if r.lazy == nil {
		t.Skip("a real driver cannot be told to fail")
	}
	r.lazy.refuses = true
	got := r.replays(4, func(int) { r.sequence(10, 0) })
	if want := []string{"10 launches are not replayed: not today"}; got != 0 || !slices.Equal(r.notes, want) {
		t.Errorf("%d replays, with the notes %q", got, r.notes)
	}
}

func TestAReplayReportsABadIndex(t *testing.T) {
	r := newReplayRig(t)
	r.engine.generators = []clgen.Generator{probe("probe", probeSource)}
	k, x := testenv.Must(r.engine.Compile(&kernel.Loop{})), r.regions[0]
	for round, isBad := range []byte{0, 0, 1, 0} {
		err := r.queue.Copy(x, host([]byte{0, 0, isBad}), 3)
		r.queue.BeginSequence()
		for range leastToEnter {
			err = errors.Join(err, r.queue.Launch(k, []backend.Region{x}, backend.Region{}))
		}
		testenv.Check(t, err, r.queue.EndSequence())
		if err := r.queue.Wait(t.Context()); errors.Is(err, errs.ErrInvalid) != (isBad == 1) || r.engine.Replays() != round {
			t.Errorf("round %d gave %v, with %d replays", round, err, r.engine.Replays())
		}
	}
}

func TestSmallBuffersLeaveLittleUnused(t *testing.T) {
	e := newReplayRig(t).engine
	e.side.unused.Store(e.device.GlobalMemory/32 - int64(e.side.granule()))
	newBuffer := func(bytes int) *Buffer { return alloc(t, e, bytes, backend.BufferMemory).Buffer.(*Buffer) }
	first, second, large := newBuffer(1), newBuffer(1), newBuffer(e.side.granule()+1)
	testenv.Check(t, first.Close())
	got := lists.Map([]*Buffer{first, second, large, newBuffer(1)}, func(b *Buffer) bool { return b.sideAddress != 0 })
	if !slices.Equal(got, []bool{true, false, true, true}) {
		t.Errorf("shared: %v", got)
	}
}
