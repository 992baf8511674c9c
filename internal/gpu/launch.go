package gpu

import (
	"fmt"
	"runtime"
	"slices"

	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/engine/backend"
	"github.com/godnn/godnn/internal/gpu/cl"
	"github.com/godnn/godnn/internal/gpu/clgen"
)

// Launch implements [backend.Stream].
func (s *Stream) Launch(compiled backend.Kernel, buffers []backend.Region, scratch backend.Region) error {
	k := compiled.(*Kernel)
	aligned, err := s.check(k, buffers, scratch)
	if err != nil {
		return err
	}
	if !aligned {
		return s.launchUnaligned(k, buffers, scratch)
	}
	return s.launchSteps(k, buffers, scratch)
}

// check refuses memory that the kernel must not be given, and reports whether all of it is aligned for vectors.
func (s *Stream) check(k *Kernel, buffers []backend.Region, scratch backend.Region) (aligned bool, err error) {
	var addressBits uintptr
	for i := range k.steps {
		for _, param := range k.steps[i].regions {
			r := param.region(buffers, scratch)
			b, onDevice := r.Buffer.(*Buffer)
			switch {
			case r.Buffer == nil || r.Buffer.Size() == 0:
				continue
			case !onDevice || b.engine != s.engine && !s.engine.Reaches(b):
				return false, errForeignMemory
			case b.closed.Load():
				return false, errBufferClosed
			case b.info.Flags&cl.ReadOnly != 0 && slices.Contains(k.written, param.buffer):
				return false, errs.Invalid("an output is in a buffer that was created with CL_MEM_READ_ONLY")
			}
			addressBits |= b.pointer.Address + uintptr(r.Offset)
		}
	}
	return addressBits%clgen.VectorBytes == 0, nil
}

func (p regionParam) region(buffers []backend.Region, scratch backend.Region) backend.Region {
	switch p.buffer {
	case clgen.Scratch:
		return scratch
	case clgen.BadIndex:
		return backend.Region{}
	}
	return buffers[p.buffer]
}

// launchUnaligned finds working memory of its own, since the caller's was sized for another dispatch.
func (s *Stream) launchUnaligned(k *Kernel, buffers []backend.Region, scratch backend.Region) error {
	k, err := k.forUnaligned()
	if err != nil {
		return err
	}
	if k.Scratch() > 0 {
		own, err := s.engine.Alloc(k.Scratch())
		if err != nil {
			return err
		}
		defer own.Close()
		scratch = backend.Region{Buffer: own}
	}
	return s.launchSteps(k, buffers, scratch)
}

func (s *Stream) launchSteps(k *Kernel, buffers []backend.Region, scratch backend.Region) (err error) {
	if s.isHolding() {
		return s.hold(k, buffers, scratch)
	}
	if err := s.join(); err != nil {
		return err
	}
	s.engine.side.noteOther()
	for i := 0; i < len(k.steps) && err == nil; i++ {
		if s.places, err = s.appendPlaces(s.places[:0], &k.steps[i], buffers, scratch); err == nil {
			err = s.launchStep(k, &k.steps[i], s.places)
		}
		clear(s.places)
	}
	runtime.KeepAlive(buffers)
	runtime.KeepAlive(scratch.Buffer)
	return err
}

// appendPlaces appends where each region of a step lies.
func (s *Stream) appendPlaces(
	places []place, step *step, buffers []backend.Region, scratch backend.Region,
) (_ []place, err error) {
	for _, param := range step.regions {
		r := param.region(buffers, scratch)
		p := place{offset: r.Offset}
		p.Buffer, _ = r.Buffer.(*Buffer)
		if param.buffer == clgen.BadIndex {
			if p, err = s.badIndex.arm(s.engine, step.loop); err != nil {
				return places, err
			}
		}
		places = append(places, p)
	}
	return places, nil
}

func (s *Stream) launchStep(k *Kernel, step *step, places []place) error {
	defer runtime.KeepAlive(k)
	s.badIndex.launched = true
	extent := cl.Range{Dims: 3, Global: step.launch.Global, Local: step.launch.Local}
	bind := func(function *cl.Kernel) error { return step.bind(function, places) }
	if err := s.launchNow(k.dispatch.Name, step.function, extent, bind); err != nil {
		return fmt.Errorf("%s: %w", k.dispatch.Name, err)
	}
	return nil
}

// bind passes each buffer only once, as far as the kernel allows. A network's operands lie in very few.
func (s *step) bind(function *cl.Kernel, places []place) error {
	var passed [clgen.MostSharing]*Buffer
	for i, p := range places {
		// USM is left alone, since a parameter cannot go from a pointer to a null buffer: see cl.ErrRenew.
		if i < s.launch.Sharing && p.Buffer != nil && p.kind == backend.BufferMemory {
			if first := slices.Index(passed[:i], p.Buffer); first >= 0 {
				p = place{offset: clgen.SharedOffset(p.offset, i-first)}
			}
			passed[i] = p.Buffer
		}
		if err := p.bind(function, s.regions[i].index); err != nil {
			return err
		}
	}
	return nil
}
