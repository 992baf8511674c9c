package onnx

import (
	"github.com/godnn/godnn"
	"github.com/godnn/godnn/internal/base/hostmem"
	"github.com/godnn/godnn/internal/engine"
	"github.com/godnn/godnn/internal/engine/backend"
	"github.com/godnn/godnn/tensor"
)

// buffer is storage on the engine, with a view of what lies in it.
type buffer struct{ storage, view *godnn.Memory }

func (b *buffer) desc() tensor.Desc {
	if b.view == nil {
		return tensor.Desc{}
	}
	return b.view.Desc()
}

// arrange makes the view a desc, and reports whether its elements are known to be zeros. If the storage is too small, it
// takes room bytes.
func (b *buffer) arrange(e *godnn.Engine, desc tensor.Desc, room int) (isZero bool, err error) {
	if err := desc.Err(); err != nil || desc == b.desc() {
		return false, err
	}
	if b.storage == nil || b.storage.Desc().Size() < desc.Size() {
		if err := b.free(); err != nil {
			return false, err
		}
		if b.storage, isZero, err = allocate(e, room); err != nil {
			return false, err
		}
	}
	b.view, err = b.storage.View(desc)
	return isZero, err
}

// allocate maps large storage on the host, so that rows to spare take no room, and an outgrown cache is given back at once.
func allocate(e *godnn.Engine, bytes int) (_ *godnn.Memory, isZero bool, _ error) {
	const leastMapped = 256 << 10 // a process has only so many mappings
	desc := tensor.Dense(tensor.U8, bytes)
	if isDevice(e) || bytes < leastMapped {
		memory, err := e.Alloc(desc)
		return memory, false, err
	}
	pages, err := hostmem.MapSparse(bytes)
	if err != nil {
		return nil, false, err
	}
	region := backend.Region{Buffer: backend.HostBuffer(pages.Bytes)}
	return (*godnn.Memory)(engine.NewMemory((*engine.Engine)(e), desc, region, pages.Close)), true, nil
}

func isDevice(e *godnn.Engine) bool {
	_, ok := (*engine.Engine)(e).Backend().(backend.Device)
	return ok
}

func (b *buffer) free() error {
	storage := b.storage
	*b = buffer{}
	return storage.Close()
}
