package exec

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/godnn/godnn/internal/compiler/ir"
	"github.com/godnn/godnn/internal/cpu"
	"github.com/godnn/godnn/internal/engine"
	"github.com/godnn/godnn/internal/engine/backend"
	"github.com/godnn/godnn/tensor"
)

// Plan is a program's steps for one shape. It never changes.
type Plan struct {
	Inputs, Outputs []tensor.Desc
	ArenaSizes      []int

	program       *Program
	symbols       *ir.Symbols
	steps         []*step // the hoisted ones first
	hoistedChecks []*step
	portSizes     []int // of the inputs, and then the outputs
	kernelBytes   int   // as a kernelBudget counts them
	inPlace       []portPair

	batch    *batch // nil if runs share no steps
	products []int  // the steps that they share
}

// ArenaBytes returns the size of all arenas.
func (p *Plan) ArenaBytes() (bytes int) {
	for _, size := range p.ArenaSizes {
		bytes += size
	}
	return bytes
}

// Call is one run of a plan.
type Call struct {
	In, Out []*engine.Memory
	// Stream, if set, takes the work, and Run does not wait for it.
	Stream backend.Stream
	// Arenas, if set, are used instead of pooled ones.
	Arenas []backend.Region
	// after, if set, is called when a step has been queued, or with -1 before the first. All steps run then.
	after func(step int)
}

// run is a call in progress.
type run struct {
	*Plan
	*runContext
	Call
	// mayAbandon says that the work is queued on a device, and uses no stream or arena of the caller's.
	mayAbandon bool
}

// Run carries out a call. On a stream of its own it waits for the work, unless ctx ends and it can leave that behind.
func (p *Plan) Run(ctx context.Context, call Call) (err error) {
	c, err := p.program.contexts.take(p)
	if err != nil {
		return err
	}
	defer p.program.contexts.put(c)
	r := run{Plan: p, runContext: c, Call: call, mayAbandon: call.Stream == nil && call.Arenas == nil && !p.program.onHost}
	var start time.Time
	if !p.program.onHost { // the clock would cost a small graph a tenth of its time
		start = time.Now()
	}
	if err := r.prepare(); err != nil {
		c.plan = nil
		return err
	}
	runs := c.runs
	c.runs = 0 // if the run fails, or a host function panics, the hoisted values may be missing
	err = r.queue(ctx, runs == 0 || call.after != nil || p.mayHideBadIndex())
	if queue, ok := call.Stream.(backend.Queue); ok {
		var recordErr error
		c.lastRun, recordErr = queue.Record()
		err = cmp.Or(err, recordErr)
	} else {
		err = cmp.Or(err, r.finish(ctx))
	}
	if err == nil {
		c.runs, c.wasShort = runs+1, !p.program.onHost && time.Since(start) < shortRun
		r.noteUse(call.Arenas == nil)
	}
	return err
}

func (r *run) prepare() error {
	if err := cmp.Or(r.findPorts(), r.chooseStream()); err != nil {
		return err
	}
	if r.Arenas != nil {
		r.bind(r.Plan, r.Arenas)
		r.plan = nil
		return r.checkArenas()
	}
	if r.plan != r.Plan {
		var err error
		if r.arenas, err = r.arena.Carve(r.arenas[:0], r.program.engine, r.ArenaSizes, r.program.growthLimit()); err != nil {
			return r.ArenaError(len(r.arenas), err)
		}
		r.bind(r.Plan, r.arenas)
	}
	r.Arenas = r.arenas
	if r.runs == 1 && !r.program.onHost {
		return r.cloneKernels()
	}
	return nil
}

func (r *run) chooseStream() (err error) {
	if r.Stream == nil && r.stream == nil {
		stream, err := r.program.engine.NewStream()
		if err != nil {
			return err
		}
		r.stream = stream
	}
	if r.Stream == nil {
		r.Stream = r.stream
	}
	if err := r.program.cancelled.orderBefore(r.Stream); err != nil {
		return err
	}
	if lastRun := r.lastRun; lastRun != nil {
		if err := r.Stream.(backend.Queue).After(lastRun); err != nil {
			return err
		}
		r.lastRun = nil
		return lastRun.Close()
	}
	return nil
}

func (r *run) queue(ctx context.Context, hoistedToo bool) error {
	for _, relocation := range r.relocations {
		*relocation.argument = r.kernelPorts[relocation.port].At(relocation.offset)
	}
	if err := r.stageInputs(); err != nil {
		return err
	}
	if r.after != nil {
		r.after(-1)
	}
	var err error
	if r.batch != nil && r.after == nil {
		err = r.queueInBatch(ctx, hoistedToo)
	} else {
		err = r.queueAll(ctx, hoistedToo)
	}
	if err != nil {
		return err
	}
	// Work that is left behind must not write to host memory, so a download is queued only when the rest has ended.
	if r.isInterruptible(ctx) && slices.Contains(r.staged[len(r.Inputs):], true) {
		if err := r.Stream.Wait(ctx); err != nil {
			return err
		}
		r.mayAbandon = false
	}
	return r.transfer(len(r.Inputs), len(r.ports), r.ports, r.kernelPorts)
}

// queueAll gives a device the hoisted steps and the rest as two sequences, since the second also comes alone.
func (r *run) queueAll(ctx context.Context, hoistedToo bool) error {
	device, isDevice := r.Stream.(backend.Queue)
	if !isDevice {
		return r.queueSteps(ctx, 0, len(r.steps), hoistedToo)
	}
	hoisted := 0
	for hoisted < len(r.steps) && r.steps[hoisted].hoisted {
		hoisted++
	}
	for _, part := range [...][2]int{{0, hoisted}, {hoisted, len(r.steps)}} {
		device.BeginSequence()
		err := r.queueSteps(ctx, part[0], part[1], hoistedToo)
		if err = cmp.Or(err, device.EndSequence()); err != nil {
			return err
		}
	}
	return nil
}

func (r *run) queueSteps(ctx context.Context, first, end int, hoistedToo bool) error {
	device, _ := r.Stream.(backend.Queue)
	if device != nil {
		defer device.SetOrigin(nil)
	}
	defer cpu.EndWith(cpu.EndWith(ctx, r.Stream), r.Stream)
	for i := first; i < end; i++ {
		s := r.steps[i]
		if s.hoisted && !hoistedToo {
			continue
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		if device != nil {
			device.SetOrigin(s)
		}
		if err := r.queueStep(ctx, s, &r.launches[i]); err != nil {
			if _, isOfAnotherStep := errors.AsType[lateError](err); isOfAnotherStep {
				return err
			}
			return nodeError(s.node, err)
		}
		if r.after != nil {
			r.after(i)
		}
	}
	return nil
}

func (r *run) queueStep(ctx context.Context, s *step, l *launch) error {
	switch {
	case s.idleIf != nil && r.kernelPorts[s.idleIf.input].Address() == r.kernelPorts[s.idleIf.output].Address():
		return nil
	case s.upload != nil:
		return r.Stream.Copy(r.regionOf(s.out[0]), backend.Region{Buffer: s.upload}, len(s.upload))
	case s.bodies != nil:
		return r.runControl(ctx, s)
	case s.runsOnHost():
		return r.runOnHost(ctx, s)
	}
	built, log := s.job.built, r.program.options.Log
	if log.Times(built.Op) {
		launch := func() error { return built.LaunchClones(ctx, r.Stream, l.kernels, l.buffers, l.scratch) }
		return log.Execute(built.Described(built.Op), launch, func() error {
			if r.Stream != r.stream {
				return nil // the caller's stream may hold work that waits for the caller
			}
			return r.Stream.Wait(ctx)
		})
	}
	return built.LaunchClones(ctx, r.Stream, l.kernels, l.buffers, l.scratch)
}

func (r *run) startOf(b *buffer) backend.Region {
	if b.storage == external {
		return r.kernelPorts[b.port]
	}
	return b.start(r.Arenas)
}

func (r *run) regionOf(p place) backend.Region {
	offset, _ := p.bytes()
	return r.startOf(p.buffer).At(offset)
}
