package gpu

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/godnn/godnn/internal/base/lists"
)

// A segment is steps that have been held together.
type segment struct {
	steps []uint64 // their identities
	// The first headLength steps have a recording of their own, which the device runs while the host finds the others.
	head, tail recording
	failed     bool // there will be no recording
	// When it last came: the stream's clock, and the side's count of other launches.
	lastSeen int
	others   int64
}

// drop implements user.
func (g *segment) drop() {
	if g.head != nil {
		g.head.close()
	}
	if g.tail != nil {
		g.tail.close()
	}
}

func (g *segment) startsWith(steps []heldStep) bool {
	return len(steps) <= len(g.steps) &&
		slices.EqualFunc(g.steps[:len(steps)], steps, func(identity uint64, s heldStep) bool { return identity == s.identity() })
}

const (
	mostSegments = 32  // that a stream remembers
	leastToEnter = 8   // launches, for which to start on the side driver at all
	headLength   = 16  // launches
	worthSwitch  = 128 // launches, which take longer than a change of driver and back
)

// startEarly runs the held steps if they are the head of a segment that is due. That is right whatever follows them.
func (s *Stream) startEarly() {
	q, side := &s.sequence, s.engine.side
	if q.unshared || !side.current.Load() || !s.mayUseLane() || s.engine.Err() != nil {
		return
	}
	for _, g := range q.segments {
		if g.tail != nil && !g.failed && g.others == side.others.Load() && g.startsWith(q.steps) {
			_ = s.runRecording(g.head, headLength) // replay tries again, and tells of a failure
			return
		}
	}
}

// replay runs the held launches as a recording, if there is one or should be. If it fails, launches do as well.
func (s *Stream) replay() bool {
	q, side := &s.sequence, s.engine.side
	g, isNew := s.segment()
	if q.unshared || g.failed {
		side.noteOther()
		return false
	}
	others, n := side.others.Load(), len(q.steps)
	isAlone := g.others == others && (n >= leastToEnter || side.current.Load())
	g.others = others
	if isNew || !isAlone && n < worthSwitch || s.exposed.Load() {
		return false
	}
	err := s.recordHeld(g)
	if err == nil {
		if side.current.Store(true); !s.mayUseLane() {
			return false
		}
		err = s.runRecording(g.head, min(n, headLength))
	}
	if err == nil {
		err = s.runRecording(g.tail, n)
	}
	if err != nil {
		g.failed = true
		s.engine.note(fmt.Sprintf("%d launches are not replayed: %v", n, err))
		return false
	}
	side.replays.Add(1)
	return true
}

// runRecording queues the steps before end that are not yet queued. If there are any, they are those of the recording.
func (s *Stream) runRecording(r recording, end int) error {
	q := &s.sequence
	if q.queued == end {
		return nil
	}
	if err := s.enterLane(); err != nil {
		return err
	}
	for _, at := range q.checks {
		q.args[at] = uint64(s.side.badIndexAddress())
	}
	s.side.long = true
	if err := r.run(q.args[2*q.placesBefore(q.queued) : 2*q.placesBefore(end)]); err != nil {
		return err
	}
	for _, b := range q.buffers {
		b.users.hold()
		s.side.inUse = append(s.side.inUse, b)
	}
	q.queued = end
	return nil
}

func (s *Stream) recordHeld(g *segment) (err error) {
	if g.head != nil {
		return nil
	}
	if err := s.openLane(); err != nil {
		return err
	}
	q, start := &s.sequence, time.Now()
	n := min(len(q.steps), headLength)
	g.head, err = s.side.record(q.steps[:n], q.args[:2*q.placesBefore(n)])
	if err == nil && n < len(q.steps) {
		g.tail, err = s.side.record(q.steps[n:], q.args[2*q.placesBefore(n):])
	}
	if err == nil {
		s.engine.note(fmt.Sprintf("%d launches were recorded in %v", len(g.steps), time.Since(start).Round(time.Microsecond)))
	}
	return err
}

// segment finds or makes the entry for the held steps. It forgets the one that came longest ago to make room.
func (s *Stream) segment() (g *segment, isNew bool) {
	q := &s.sequence
	q.clock++
	g = q.segments[q.key]
	if g != nil && len(g.steps) == len(q.steps) && g.startsWith(q.steps) {
		g.lastSeen = q.clock
		return g, false
	}
	if q.segments == nil {
		q.segments = map[uint64]*segment{}
	}
	old := q.key
	if g == nil && len(q.segments) >= mostSegments {
		old = slices.MinFunc(slices.Collect(maps.Keys(q.segments)), func(a, b uint64) int {
			return cmp.Compare(q.segments[a].lastSeen, q.segments[b].lastSeen)
		})
	}
	if g = q.segments[old]; g != nil && g.head != nil {
		s.side.inUse = append(s.side.inUse, g)
	}
	delete(q.segments, old)
	g = &segment{lastSeen: q.clock, steps: lists.Map(q.steps, heldStep.identity)}
	q.segments[q.key] = g
	return g, true
}

// closeLane frees the recordings and the lane of a stream that is idle.
func (s *Stream) closeLane() {
	dropUsers(s.side.inUse)
	for _, g := range s.sequence.segments {
		g.drop()
	}
	if s.side.lane != nil {
		s.side.Close()
	}
}
