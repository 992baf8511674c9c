package gpu

import (
	"errors"

	"github.com/godnn/godnn/internal/backend"
	"github.com/godnn/godnn/internal/errs"
	"github.com/godnn/godnn/internal/gpu/cl"
)

// An indexFlag is the int behind clgen.BadIndex, through which a stream's kernels report an index out of range.
type indexFlag struct {
	buffer *Buffer
	armed  bool // a kernel that may set it was launched since the last report
}

// arm returns the buffer for such a kernel.
func (f *indexFlag) arm(e *Engine) (*Buffer, error) {
	if f.buffer == nil {
		buffer, err := e.AllocKind(4, backend.BufferMemory)
		if err != nil {
			return nil, err
		}
		if err := buffer.(*Buffer).store(make([]byte, 4), 0); err != nil {
			return nil, errors.Join(err, buffer.Close())
		}
		f.buffer = buffer.(*Buffer)
	}
	f.armed = true
	return f.buffer, nil
}

// report returns an error if the flag was set, and clears it.
func (f *indexFlag) report(q cl.Queue) error {
	if !f.armed {
		return nil
	}
	f.armed = false
	var value [4]byte
	if err := f.buffer.read(q, value[:], 0, cl.Sync{Block: true}); err != nil || value == [4]byte{} {
		return err
	}
	f.release()
	return errs.Invalid("an index is out of range")
}

func (f *indexFlag) release() {
	if f.buffer != nil {
		_ = f.buffer.Close()
		f.buffer = nil
	}
}
