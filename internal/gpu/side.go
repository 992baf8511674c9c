package gpu

import (
	"sync/atomic"

	"github.com/godnn/godnn/internal/gpu/cl"
)

// A sideDriver is a second driver of an engine's device, which can record launches where OpenCL cannot.
// It is safe for concurrent use.
type sideDriver interface {
	// granule returns the size that memory is shared in multiples of.
	granule() int
	// share allocates memory that both drivers reach. The side's work must have ended before free is called.
	share(bytes int) (mem cl.Buffer, address uintptr, free func(), err error)
	newLane() (lane, error)
	close()
}

// A lane is a stream of a side driver. Host memory is read or written by the time a call returns.
type lane interface {
	Upload(to uintptr, src []byte) error
	Download(dst []byte, from uintptr) error
	Copy(to, from uintptr, bytes int) error
	Fill(to uintptr, value byte, bytes int) error
	Wait() error
	// Mark returns a function that waits for the work so far. It is called once, by any goroutine.
	Mark() (wait func() error, err error)
	Close()
	// record takes two arguments for each region of each step: the address of a buffer, and an offset.
	record(steps []heldStep, args []uint64) (recording, error)
	// badIndexAddress returns where recordings leave a bad index, which takeBadIndex reads and clears after a wait.
	badIndexAddress() uintptr
	takeBadIndex() indexRecord
}

// A recording is launches that a lane runs as one command.
type recording interface {
	// run queues the launches. Arguments that differ from the last run's cost a little time.
	run(args []uint64) error
	// close must not be called while a run is queued.
	close()
}

// side is an engine's state for its side driver.
//
// Each driver has a context of its own on the device, and to change between them and back takes as long as some
// hundred launches. So work goes to the side only if it comes again with no other kernel between, or is that long.
type side struct {
	sideDriver
	others  atomic.Int64 // counts the launches that could not have been replayed
	current atomic.Bool  // a replay was the latest launch, so transfers should stay on the side too
	replays atomic.Int64
	unused  atomic.Int64 // the bytes by which small buffers fall short of a granule
}

// noteOther records a launch that only OpenCL can make. The side may be nil.
func (s *side) noteOther() {
	if s != nil {
		s.others.Add(1)
		s.current.Store(false)
	}
}

// OnRecord implements [backend.Device].
func (e *Engine) OnRecord(note func(string)) {
	if e.note = note; e.sideErr != nil {
		note("no launches are replayed: " + e.sideErr.Error())
	}
}

// Replays implements [backend.Device].
func (e *Engine) Replays() int {
	if e.side == nil {
		return 0
	}
	return int(e.side.replays.Load())
}

// allocate gives a buffer shared memory. If there is none, the buffer can do with OpenCL's, and its launches without replay.
//
// Even a small buffer takes a whole granule, as long as all such leave only a little of the device unused. Sub-buffers of
// one granule would wait for each other's commands, in whatever queue.
func (s *side) allocate(b *Buffer) bool {
	const unusedShare = 32
	unused := int64(max(s.granule()-b.size, 0))
	if total := s.unused.Add(unused); unused == 0 || total <= b.engine.device.GlobalMemory/unusedShare {
		if mem, address, free, err := s.share(b.size); err == nil {
			b.mem, b.sideAddress = mem, address
			b.freeOnSide = func() {
				free()
				s.unused.Add(-unused)
			}
			return true
		}
	}
	s.unused.Add(-unused)
	return false
}
