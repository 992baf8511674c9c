package exec

import (
	"context"

	"github.com/godnn/godnn/internal/engine/backend"
	"github.com/godnn/godnn/internal/reference/interpret"
	"github.com/godnn/godnn/internal/reference/oracle"
	"github.com/godnn/godnn/tensor"
)

// onHost runs a step in Go. On a device, it is the one kind of step that waits for those before it.
func (r *run) onHost(ctx context.Context, s *step) error {
	count := len(s.in) + len(s.out)
	memory, tensors := make([][]byte, count), make([]*tensor.Tensor, count)
	for i := range count {
		var err error
		// An output with gaps shares its bytes with other values.
		if memory[i], err = r.fetch(s.operand(i), i < len(s.in) || !s.operand(i).isPlain()); err != nil {
			return err
		}
	}
	if err := r.Stream.Wait(ctx); err != nil {
		return err
	}
	for i := range count {
		var err error
		if tensors[i], err = s.operand(i).load(memory[i]); err != nil {
			return err
		}
	}
	if err := s.compute(ctx, r.symbols, tensors[:len(s.in):len(s.in)], tensors[len(s.in):]); err != nil {
		return err
	}
	for i := len(s.in); i < count; i++ {
		s.operand(i).store(memory[i], tensors[i])
		if !r.program.onHost && len(memory[i]) > 0 {
			from := backend.Region{Buffer: backend.HostBuffer(memory[i])}
			if err := r.Stream.Copy(r.regionOf(s.operand(i)), from, len(memory[i])); err != nil {
				return err
			}
		}
	}
	return nil
}

// fetch returns the bytes of a place, or of a device's place a copy that is ready after the next Wait.
func (r *run) fetch(p place, contents bool) ([]byte, error) {
	region := r.regionOf(p)
	_, size := p.bytes()
	if size == 0 {
		return nil, nil
	}
	if host, ok := region.Buffer.(backend.HostBuffer); ok {
		return host[region.Offset:][:size:size], nil
	}
	copied, err := tensor.New(tensor.U8, size)
	if err != nil {
		return nil, err
	}
	if contents {
		err = r.Stream.Copy(backend.Region{Buffer: backend.HostBuffer(copied.Bytes())}, region, size)
	}
	return copied.Bytes(), err
}

// isPlain reports whether the place's bytes are those of a host tensor, and no other value's.
func (p place) isPlain() bool {
	return p.blocked.IsZero() && p.isRowMajor() && p.offset == p.base() && p.fillsBytes()
}

func (p place) view(memory []byte) interpret.View {
	all, _ := tensor.FromBytes(p.dtype, memory, len(memory)*8/p.dtype.Bits())
	return interpret.View{Tensor: all, Offset: p.offset - p.base(), Strides: p.strides}
}

// load returns the elements in a place's bytes, which it shares if it can.
func (p place) load(memory []byte) (*tensor.Tensor, error) {
	if p.isPlain() {
		return tensor.FromBytes(p.dtype, memory, p.dims...)
	}
	t, err := tensor.New(p.dtype, p.dims...)
	switch {
	case err != nil:
	case p.blocked.IsZero():
		interpret.Copy(interpret.Whole(t), p.view(memory), p.dims)
	default:
		oracle.Encode(t.Desc(), oracle.Decode(p.blocked, memory), t.Bytes())
	}
	return t, err
}

// store writes back what load returned.
func (p place) store(memory []byte, t *tensor.Tensor) {
	switch {
	case p.isPlain():
	case p.blocked.IsZero():
		interpret.Copy(p.view(memory), interpret.Whole(t), p.dims)
	default:
		oracle.Encode(p.blocked, oracle.Decode(t.Desc(), t.Bytes()), memory)
	}
}
