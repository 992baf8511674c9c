package gpu

import (
	"slices"

	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/engine/backend"
	"github.com/godnn/godnn/internal/gpu/clgen"
)

// A sequence holds a stream's launches back, until a command of another kind or its end. If the same kernels have come
// before in that order, their recording is run. So whoever launches need not know what has changed since: each run is
// compared with the recording, and the arguments that differ are set.
type sequence struct {
	depth int // of BeginSequence

	steps    []heldStep
	owners   []owner   // by step
	places   []place   // by region of each step
	args     []uint64  // the same, for a recording
	checks   []int     // the args that are the address of a record for a bad index
	written  []*Buffer // by the last step
	buffers  []*Buffer // those of the places, each held once
	key      uint64    // a hash of the steps' identities
	unshared bool      // the side driver does not reach all of the buffers
	queued   int       // the steps that a recording has run already

	segments map[uint64]*segment
	clock    int
}

// A heldStep is a step in its place.
type heldStep struct {
	*step
	// waits says that the step before writes a buffer that this one loads early, so that they must not overlap.
	waits bool
}

// identity is the same for steps that one recording can stand for.
func (s heldStep) identity() uint64 { return 2*s.serial + uint64(ints.Bit(s.waits)) }

// An owner is a kernel, and on whose behalf it was launched.
type owner struct {
	*Kernel
	origin backend.Origin
}

const mostHeld = 1024 // launches, after which the device is given work

// BeginSequence implements [backend.Queue].
func (s *Stream) BeginSequence() { s.sequence.depth++ }

// EndSequence implements [backend.Queue].
func (s *Stream) EndSequence() error {
	s.sequence.depth--
	return s.flush()
}

func (s *Stream) isHolding() bool {
	return s.sequence.depth > 0 && s.engine.side != nil && !s.outOfOrder && !s.profiling
}

// hold takes a launch whose regions have been checked.
func (s *Stream) hold(k *Kernel, buffers []backend.Region, scratch backend.Region) (err error) {
	q := &s.sequence
	if len(q.steps) == 0 || len(q.steps) >= mostHeld {
		if err := s.join(); err != nil {
			return err
		}
	}
	for i := range k.steps {
		step, first := &k.steps[i], len(q.places)
		if q.places, err = s.appendPlaces(q.places, step, buffers, scratch); err == nil {
			err = s.holdPlaces(q.places[first:])
		}
		if err != nil {
			q.places, q.args = q.places[:first], q.args[:2*first]
			return err
		}
		q.add(owner{k, s.badIndex.origin}, step, first)
		if len(q.steps) == headLength {
			s.startEarly()
		}
	}
	return nil
}

// add appends a step, which has the places from first on.
func (q *sequence) add(o owner, s *step, first int) {
	const prime = 1099511628211
	held := heldStep{step: s}
	for i, param := range s.regions {
		if slices.Contains(s.launch.Early, param.buffer) && slices.Contains(q.written, q.places[first+i].Buffer) {
			held.waits = true
		}
	}
	clear(q.written)
	q.written = q.written[:0]
	for i, param := range s.regions {
		if param.buffer == clgen.BadIndex {
			q.checks = append(q.checks, 2*(first+i))
		} else if param.buffer == clgen.Scratch || slices.Contains(o.written, param.buffer) {
			q.written = append(q.written, q.places[first+i].Buffer)
		}
	}
	q.steps, q.owners, q.key = append(q.steps, held), append(q.owners, o), (q.key^held.identity())*prime
}

func (s *Stream) holdPlaces(places []place) error {
	q := &s.sequence
	for _, p := range places {
		var address uintptr
		if p.Buffer != nil && p.size > 0 {
			if !slices.Contains(q.buffers, p.Buffer) {
				if err := p.hold(); err != nil {
					return err
				}
				q.buffers, q.unshared = append(q.buffers, p.Buffer), q.unshared || !s.shares(p.Buffer)
			}
			address = p.sideAddress
		}
		q.args = append(q.args, uint64(address), uint64(p.offset))
	}
	return nil
}

// flush queues the launches that are held.
func (s *Stream) flush() (err error) {
	q := &s.sequence
	if len(q.steps) > 0 {
		if err = s.engine.Err(); err == nil && !s.replay() {
			err = s.launchHeld()
		}
	}
	for _, b := range q.buffers {
		b.drop()
	}
	clear(q.steps)
	clear(q.owners)
	clear(q.places)
	clear(q.buffers)
	q.steps, q.owners, q.places, q.args, q.buffers = q.steps[:0], q.owners[:0], q.places[:0], q.args[:0], q.buffers[:0]
	clear(q.written)
	q.checks, q.written, q.key, q.unshared, q.queued = q.checks[:0], q.written[:0], 0, false, 0
	return err
}

func (q *sequence) placesBefore(step int) (count int) {
	for _, s := range q.steps[:step] {
		count += len(s.regions)
	}
	return count
}

func (s *Stream) launchHeld() error {
	q := &s.sequence
	places := q.places[q.placesBefore(q.queued):]
	for i, step := range q.steps[q.queued:] {
		owner := q.owners[q.queued+i]
		if err := s.launchStep(owner.Kernel, step.step, places[:len(step.regions)]); err != nil {
			if owner.origin != nil {
				return owner.origin.Failed(err)
			}
			return err
		}
		places = places[len(step.regions):]
	}
	return nil
}
