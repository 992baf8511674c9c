package gpu

import (
	"bytes"
	"errors"
	"slices"

	"github.com/godnn/godnn/internal/engine/backend"
	"github.com/godnn/godnn/internal/gpu/cl"
)

const uploadName = "upload"

// upload has read src when it returns, unless that would mean reading it too early or to no advantage.
func (s *Stream) upload(to place, src []byte) error {
	if err := to.allowsHost(backend.Write); err != nil {
		return err
	}
	host := holdHost(src)
	unwritten := s.follows&download != 0 ||
		slices.ContainsFunc(s.held, func(h heldMemory) bool { return h.written && overlap(h.bytes, src) })
	block := false
	switch {
	case len(src) <= s.engine.staging.laneLimit(host.isPinnedFor(s.engine), s.side.long) && s.takesLane(to):
		defer host.release()
		return s.side.Upload(to.onSide(), src)
	case host.isPinnedFor(s.engine):
	case unwritten:
		return s.uploadLater(to, host)
	case s.follows&callersEvent != 0:
	case len(src) <= s.engine.staging.directUpload:
		clone := holdHost(bytes.Clone(src))
		host.release()
		host = clone
	case len(src) <= s.engine.staging.oneCore && !s.busy.Load() && !s.exposed.Load() && !s.side.long:
		block = true // with nothing to wait for, the driver's own staging is the fastest
	default:
		defer host.release()
		return s.stageAhead(len(src), s.engine.hostReader(src), s.writer(to))
	}
	return s.direct(uploadName, heldMemory{hostMemory: host}, func(sync cl.Sync) error {
		sync.Block = block
		return to.write(s.queue, host.bytes, to.offset, sync)
	})
}

// uploadLater reads the source only when earlier work has ended. NVIDIA's driver would read it at once.
func (s *Stream) uploadLater(to place, host *hostMemory) error {
	return s.inBackground(func() error {
		earlier, err := s.submitForEvent("", nil, s.queue.Marker)
		if err != nil {
			return err
		}
		defer earlier.drop()
		if err := earlier.Wait(); err != nil {
			return err
		}
		return s.stage(len(host.bytes), s.engine.hostReader(host.bytes), s.writer(to))
	}, host, to)
}

func (s *Stream) download(dst []byte, from place) error {
	if err := from.allowsHost(backend.Read); err != nil {
		return err
	}
	e, d := s.engine, postponedDownload{holdHost(dst), from}
	isPinned, simple := d.to.isPinnedFor(e), !s.outOfOrder && !s.profiling && !s.exposed.Load()
	isSmall := !isPinned && len(dst) <= min(e.staging.directDownload, e.staging.oneCore) ||
		s.side.ahead && len(dst) <= e.staging.directUpload
	if simple && isSmall && from.hold() == nil {
		s.postponed = append(s.postponed, d)
		return nil
	}
	if err := s.queuePostponed(false); err != nil {
		d.to.release()
		return err
	}
	if s.follows&callersEvent != 0 || isPinned || len(dst) <= e.staging.directDownload {
		return s.queueDownload(d, false)
	}
	return s.inBackground(func() error { return s.stage(len(dst), s.reader(from), e.hostWriter(dst)) }, d.to, from)
}

// A postponedDownload is queued by the stream's next call. That is usually Wait, which can afford to block, and a
// blocking read of Go memory spares NVIDIA's driver a hand-over between threads that takes longer than the read.
type postponedDownload struct {
	to   *hostMemory
	from place
}

func (s *Stream) queuePostponed(block bool) (err error) {
	for i, d := range s.postponed {
		err = errors.Join(err, s.queueDownload(d, block))
		d.from.drop()
		s.postponed[i] = postponedDownload{}
	}
	if len(s.postponed) > 0 {
		s.postponed = s.postponed[:0]
	}
	return err
}

func (s *Stream) queueDownload(d postponedDownload, block bool) error {
	if block && s.takesLane(d.from) {
		defer d.to.release()
		err := s.side.Download(d.to.bytes, d.from.onSide())
		s.side.pending = err != nil // it has waited for all earlier work
		return err
	}
	return s.direct("download", heldMemory{hostMemory: d.to, written: true}, func(sync cl.Sync) error {
		sync.Block = block
		return d.from.read(s.queue, d.to.bytes, d.from.offset, sync)
	})
}

// direct lets the driver reach host memory itself.
func (s *Stream) direct(name string, host heldMemory, command func(cl.Sync) error) (err error) {
	if host.until, err = s.submitForEvent(name, nil, command); err != nil {
		host.release()
		return err
	}
	s.keep(host)
	return nil
}
