package gpu

import (
	"cmp"
	"encoding/binary"
	"errors"

	"github.com/godnn/godnn/internal/engine/backend"
	"github.com/godnn/godnn/internal/gpu/cl"
	"github.com/godnn/godnn/internal/gpu/clgen"
	"github.com/godnn/godnn/internal/kernel"
)

// An indexReport is the record behind clgen.BadIndex, in which a stream's kernels leave the first index out of range.
// The kernel has to keep it: by the time of a Wait, later work may have overwritten the indices.
type indexReport struct {
	buffer *Buffer
	origin backend.Origin
	// tags numbers, from 1, the checks that were launched since the last report.
	tags map[indexCheck]int
	// launched says that OpenCL has run a kernel since then. Replays use their lane's record instead.
	launched bool
}

type indexRecord [clgen.BadIndexBytes]byte

type indexCheck struct {
	origin backend.Origin
	loop   kernel.Kernel
}

// SetOrigin implements [backend.Queue].
func (s *Stream) SetOrigin(origin backend.Origin) { s.badIndex.origin = origin }

// arm returns the argument for a loop that checks indices.
func (r *indexReport) arm(e *Engine, l kernel.Kernel) (place, error) {
	if r.buffer == nil {
		buffer, err := e.AllocKind(clgen.BadIndexBytes, backend.BufferMemory)
		if err != nil {
			return place{}, err
		}
		if err := buffer.(*Buffer).store(make([]byte, clgen.BadIndexBytes), 0); err != nil {
			return place{}, errors.Join(err, buffer.Close())
		}
		r.buffer, r.tags = buffer.(*Buffer), map[indexCheck]int{}
	}
	check := indexCheck{r.origin, l}
	if r.tags[check] == 0 {
		r.tags[check] = len(r.tags) + 1
	}
	return place{r.buffer, r.tags[check]}, nil
}

// report returns the error that the record holds, if any, and clears it.
func (r *indexReport) report(q cl.Queue, side lane) error {
	if len(r.tags) == 0 {
		return nil
	}
	record, err := r.read(q)
	if err != nil {
		return err
	}
	if side != nil {
		record = cmp.Or(record, side.takeBadIndex())
	}
	defer clear(r.tags)
	failed, index := int(binary.LittleEndian.Uint32(record[:])), int64(binary.LittleEndian.Uint64(record[8:]))
	stage := int(binary.LittleEndian.Uint32(record[4:]))
	for check, tag := range r.tags {
		switch {
		case tag == failed && check.origin == nil:
			r.release()
			return kernel.IndexError(check.loop, stage, index)
		case tag == failed:
			r.release()
			return check.origin.Failed(kernel.IndexError(check.loop, stage, index))
		case failed == 0 && check.origin != nil:
			check.origin.Passed()
		}
	}
	return nil
}

func (r *indexReport) read(q cl.Queue) (indexRecord, error) {
	if !r.launched {
		return indexRecord{}, nil
	}
	var record indexRecord
	err := r.buffer.read(q, record[:], 0, cl.Sync{Block: true})
	r.launched = err != nil
	return record, err
}

func (r *indexReport) release() {
	if r.buffer != nil {
		_ = r.buffer.Close()
		r.buffer = nil
	}
}
