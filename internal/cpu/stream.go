package cpu

import (
	"cmp"
	"context"
	"math"
	"runtime"
	"sync"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/cpu"

	"github.com/godnn/godnn/internal/base/hostmem"
	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/cpu/pool"
	"github.com/godnn/godnn/internal/cpu/sched"
	"github.com/godnn/godnn/internal/engine/backend"
)

const cacheLine = 64

// stream finishes each piece of work before it returns.
type stream struct {
	threads int
	launch  *launch
	ctx     context.Context //nolint:containedctx // see EndWith
}

// EndWith makes the launches on a stream stop between two tasks once ctx has ended, and return its error. What they were to
// write is then undefined. It returns the context that the stream had, which at first is nil. Other engines' streams ignore it.
func EndWith(ctx context.Context, on backend.Stream) (before context.Context) {
	if s, ok := on.(*stream); ok {
		before, s.ctx = s.ctx, ctx
	}
	return before
}

// launch is the job that the pool runs. Its memory passes from closed streams to new ones.
type launch struct {
	parallel pool.ParallelFor
	workers  []worker         // by thread
	buffers  []unsafe.Pointer // by number; nil unless the running kernel uses it
	rows     [][]unsafe.Pointer
	shared   unsafe.Pointer
	private  int    // the bytes that each thread needs to itself
	own      []byte // those of the caller's thread
	loan     loan   // where the other threads find theirs
	run      func(*sched.Worker, int)
	phases   uint64 // how many have begun
	badIndex atomic.Bool
	history  lookahead

	runRegions []backend.Region // of one run of a ragged loop
	runScratch backend.Buffer

	ctx      context.Context //nolint:containedctx // that of the running launch, or nil
	cutShort atomic.Bool     // some work was left out
	ended    func() bool     // hasEnded, which would be allocated each time
}

// A loan is one of the equal parts of the memory that the threads of a job borrow from the pool.
type loan struct {
	from        *pool.ParallelFor
	part, parts int
}

type worker struct {
	sched.Worker
	phase uint64 // the last that it was set up for
	_     cpu.CacheLinePad
}

var launches = sync.Pool{New: func() any {
	l := new(launch)
	l.ended = l.hasEnded
	return l
}}

// hasEnded stays true once it is, and thus no task meets the gaps that an earlier phase left.
func (l *launch) hasEnded() bool {
	if l.ctx == nil || l.ctx.Err() == nil {
		return false
	}
	l.cutShort.Store(true)
	return true
}

// Do implements [pool.Job].
func (l *launch) Do(thread, task int) {
	if l.hasEnded() {
		return
	}
	w := &l.workers[thread]
	if w.phase != l.phases {
		w.phase = l.phases
		w.Worker = sched.Worker{
			Buffers: l.buffers, Shared: l.shared, Private: unsafe.Pointer(unsafe.SliceData(l.privateOf(thread))),
			BadIndex: &l.badIndex, Rows: l.rows, Ended: l.ended,
		}
	}
	l.run(&w.Worker, task)
}

func (l *launch) privateOf(thread int) []byte {
	if thread > 0 {
		size := ints.RoundUp(l.private, cacheLine)
		return l.loan.from.Borrow(thread, l.loan.parts*size)[l.loan.part*size:]
	}
	if len(l.own) < l.private {
		l.own = hostmem.Aligned(l.private, backend.Alignment)
	}
	return l.own
}

func bytesOf(r backend.Region) []byte {
	host, _ := r.Buffer.(backend.HostBuffer)
	return host[min(r.Offset, len(host)):]
}

func addressOf(r backend.Region) unsafe.Pointer { return unsafe.Pointer(unsafe.SliceData(bytesOf(r))) }

// begin binds the arguments of a launch.
func (s *stream) begin(c *compiled, buffers []backend.Region, scratch backend.Region) *launch {
	if s.launch == nil {
		s.launch = launches.Get().(*launch)
	}
	l, p := s.launch, c.Job
	l.private, l.rows = p.Private, nil
	for _, number := range c.buffers {
		l.bind(number, buffers[number])
	}
	if p.Shared > 0 || len(p.Temporaries) > 0 {
		l.bindScratch(p, scratch.At(int(-uintptr(addressOf(scratch))&(cacheLine-1))))
	}
	return l
}

// width returns the most threads that some tasks may take.
func (s *stream) width(tasks int) int {
	if tasks <= 1 || s.threads == 1 {
		return 1
	}
	return min(cmp.Or(s.threads, math.MaxInt), runtime.GOMAXPROCS(0))
}

func (l *launch) beginPhase(phase *sched.Phase, width int, memory loan) {
	if len(l.workers) < width {
		l.workers = append(l.workers, make([]worker, width-len(l.workers))...)
	}
	l.run, l.loan = phase.Run, memory
	l.phases++
}

// run takes some phases of the launch that has begun.
func (s *stream) run(phases []sched.Phase) {
	l := s.launch
	for i := range phases {
		phase := &phases[i]
		if phase.When == nil || phase.When(l.buffers) {
			width := s.width(phase.Tasks)
			l.beginPhase(phase, width, loan{&l.parallel, 0, 1})
			l.parallel.Ahead = l.history.afterPhase(phase, l.buffers, width)
			l.parallel.Run(l, phase.Tasks, width)
		}
	}
}

func (s *stream) Launch(k backend.Kernel, buffers []backend.Region, scratch backend.Region) error {
	c := k.(*compiled)
	l := s.begin(c, buffers, scratch)
	l.ctx = s.ctx
	s.run(c.Phases)
	l.ctx = nil
	l.forget(c)
	if l.cutShort.Load() {
		l.cutShort.Store(false)
		l.badIndex.Store(false)
		return s.ctx.Err()
	}
	if l.badIndex.Load() {
		l.badIndex.Store(false)
		return badIndexError(c.checks, buffers)
	}
	if c.runs != nil {
		return s.launchRuns(c.runs, buffers)
	}
	return nil
}

func (l *launch) bind(number int, r backend.Region) {
	for len(l.buffers) <= number {
		l.buffers = append(l.buffers, nil)
	}
	l.buffers[number] = addressOf(r)
}

func (l *launch) bindScratch(p *sched.Job, scratch backend.Region) {
	l.shared = addressOf(scratch)
	used := p.Shared
	for _, t := range p.Temporaries {
		used = ints.RoundUp(used, cacheLine)
		l.bind(t.Buffer, scratch.At(used))
		used += t.Bytes
	}
}

// forget lets the collector have the caller's memory and the kernel.
func (l *launch) forget(c *compiled) {
	for _, number := range c.buffers {
		l.buffers[number] = nil
	}
	for _, t := range c.Temporaries {
		l.buffers[t.Buffer] = nil
	}
	if l.shared != nil {
		for i := range l.workers {
			l.workers[i].Shared = nil
		}
	}
	l.shared, l.run = nil, nil
}

func (*stream) Copy(dst, src backend.Region, bytes int) error {
	copy(bytesOf(dst)[:bytes], bytesOf(src)[:bytes])
	return nil
}

func (*stream) Fill(dst backend.Region, value byte, bytes int) error {
	to := bytesOf(dst)[:bytes]
	if value == 0 || bytes == 0 {
		clear(to)
		return nil
	}
	to[0] = value
	for done := 1; done < bytes; done *= 2 {
		copy(to[done:], to[:done])
	}
	return nil
}

func (*stream) Wait(context.Context) error { return nil }

func (s *stream) Close() error {
	if s.launch != nil {
		launches.Put(s.launch)
		s.launch = nil
	}
	return nil
}
