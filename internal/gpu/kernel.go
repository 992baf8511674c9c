package gpu

import (
	"bytes"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/godnn/godnn/internal/backend"
	"github.com/godnn/godnn/internal/errs"
	"github.com/godnn/godnn/internal/gpu/cl"
	"github.com/godnn/godnn/internal/gpu/clgen"
	"github.com/godnn/godnn/internal/gpu/progcache"
	"github.com/godnn/godnn/internal/kernel"
)

// Kernel is a generator's plan, built. It implements [backend.Kernel].
type Kernel struct {
	engine   *Engine
	request  clgen.Request
	plan     clgen.Plan
	declined []string
	steps    []step
	written  []int // the buffers that it stores to

	mu        sync.Mutex
	unaligned *Kernel // built when first needed
}

// A step is a launch whose values are bound for good.
type step struct {
	function *Function
	extent   cl.Range
	regions  []regionParam
}

// A regionParam is a pair of parameters: a buffer, and an offset in it.
type regionParam struct{ index, buffer int }

// Compile implements [backend.Engine].
func (e *Engine) Compile(k kernel.Kernel) (backend.Kernel, error) {
	compiled, err := e.compile(clgen.Request{Device: target(e.device), Kernel: k, Aligned: true})
	if err != nil {
		return nil, err
	}
	return compiled, nil
}

// compile takes the first plan that builds: a compiler may refuse what a generator thought it would accept.
func (e *Engine) compile(request clgen.Request) (*Kernel, error) {
	var declined []string
	for _, generator := range e.generators {
		k, reason, err := e.try(generator, request)
		if err != nil {
			return nil, err
		}
		if k != nil {
			k, err = e.tuned(generator, k)
			k.declined = declined
			return k, err
		}
		declined = append(declined, fmt.Sprintf("%s: %v", generator.Name, reason))
	}
	return nil, errs.Unsupported("no implementation on %s: %s", e.info.Engine, strings.Join(declined, "; "))
}

// try returns a kernel, the reason why the generator does not serve, or an error that no other would avoid.
func (e *Engine) try(generator clgen.Generator, request clgen.Request) (k *Kernel, reason, err error) {
	plan, reason := generator.Generate(request)
	if reason != nil {
		return nil, reason, nil
	}
	k, err = e.build(request, plan)
	if limit, ok := errors.AsType[groupLimitError](err); ok {
		if int(limit) >= request.Device.MaxGroupSize {
			return nil, err, nil
		}
		request.Device.MaxGroupSize = int(limit)
		return e.try(generator, request)
	}
	if errors.Is(err, errs.ErrInvalid) {
		return nil, err, nil
	}
	return k, nil, err
}

// A groupLimitError is the size of group, smaller than planned, that a kernel's registers leave room for.
type groupLimitError int

func (n groupLimitError) Error() string {
	return fmt.Sprintf("the kernel's groups hold only %d work items", int(n))
}

func (e *Engine) build(request clgen.Request, plan clgen.Plan) (*Kernel, error) {
	k := &Kernel{engine: e, request: request, plan: plan}
	_, k.written = request.Kernel.Buffers()
	for _, launch := range plan.Launches {
		if err := k.addStep(launch); err != nil {
			k.release()
			return nil, fmt.Errorf("%s: %w", plan.Name, err)
		}
	}
	runtime.SetFinalizer(k, (*Kernel).release)
	return k, nil
}

func (k *Kernel) addStep(launch clgen.Launch) error {
	f, err := k.engine.BuildFunction(specOf(launch.Program), launch.Entry)
	if err != nil {
		return err
	}
	k.steps = append(k.steps, step{function: f, extent: cl.Range{Dims: 3, Global: launch.Global, Local: launch.Local}})
	s := &k.steps[len(k.steps)-1]
	return f.Use(func(function *cl.Kernel, _ *progcache.Program) error {
		index := 0
		for _, arg := range launch.Args {
			if arg.Value == nil {
				s.regions = append(s.regions, regionParam{index, arg.Buffer})
				index++
			} else if err := function.SetBytes(index, arg.Value); err != nil {
				return fmt.Errorf("argument %d of %s: %w", index, launch.Entry, err)
			}
			index++
		}
		if index != function.NumArgs() {
			return errs.Invalid("%s takes %d arguments, but was given %d", launch.Entry, function.NumArgs(), index)
		}
		limit, err := GroupLimit(function)
		if err == nil && launch.Local[0]*launch.Local[1]*launch.Local[2] > limit {
			return groupLimitError(limit)
		}
		return err
	})
}

func specOf(p clgen.Program) progcache.Spec {
	spec := progcache.Spec{Source: p.Source, Options: p.Options}
	if p.Patch != nil {
		spec.Rewrite = func(binary []byte) ([]byte, error) { return p.Patch(bytes.TrimRight(binary, "\x00")), nil }
	}
	return spec
}

func (k *Kernel) release() {
	for _, s := range k.steps {
		k.engine.ReleaseFunction(s.function)
	}
}

// Name implements [backend.Kernel].
func (k *Kernel) Name() string { return k.plan.Name }

// Declined implements [backend.Kernel].
func (k *Kernel) Declined() []string { return k.declined }

// Scratch implements [backend.Kernel].
func (k *Kernel) Scratch() int { return k.plan.Scratch }

// Clone implements [backend.Kernel]. The clone shares the programs.
func (k *Kernel) Clone() (backend.Kernel, error) {
	defer runtime.KeepAlive(k)
	clone, err := k.engine.build(k.request, k.plan)
	if err != nil {
		return nil, err
	}
	clone.declined = k.declined
	return clone, nil
}

func (k *Kernel) forUnaligned() (_ *Kernel, err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.unaligned == nil {
		request := k.request
		request.Aligned, request.Variant = false, 0
		k.unaligned, err = k.engine.compile(request)
	}
	return k.unaligned, err
}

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

// launchUnaligned finds working memory of its own, since the caller's was sized for another plan.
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

func (s *Stream) launchSteps(k *Kernel, buffers []backend.Region, scratch backend.Region) error {
	for i := range k.steps {
		step := &k.steps[i]
		err := s.launch(k.plan.Name, step.function, step.extent, func(function *cl.Kernel) (err error) {
			for _, param := range step.regions {
				r := param.region(buffers, scratch)
				b, _ := r.Buffer.(*Buffer)
				if param.buffer == clgen.BadIndex {
					if b, err = s.badIndex.arm(s.engine); err != nil {
						return err
					}
				}
				if err := (place{b, r.Offset}).bind(function, param.index); err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil {
			return fmt.Errorf("%s: %w", k.plan.Name, err)
		}
	}
	runtime.KeepAlive(k)
	runtime.KeepAlive(buffers)
	runtime.KeepAlive(scratch.Buffer)
	return nil
}
