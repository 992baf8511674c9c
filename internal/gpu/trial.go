package gpu

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/godnn/godnn/internal/engine/backend"
	"github.com/godnn/godnn/internal/kernel"
)

// Trial is how a choice fared.
type Trial struct {
	Choice
	Name string
	Time time.Duration // the greatest Duration if Err is set
	Err  error         // of the build
}

// measuring keeps trials from disturbing each other.
var measuring sync.Mutex

// Measure builds a kernel in several ways, and times each on the device, on random data.
func (e *Engine) Measure(k kernel.Kernel, choices []Choice) ([]Trial, error) {
	trials, built := make([]Trial, len(choices)), make([]*Kernel, len(choices))
	var builds errgroup.Group
	builds.SetLimit(runtime.GOMAXPROCS(0))
	for i, choice := range choices {
		builds.Go(func() error {
			trials[i] = Trial{Choice: choice, Time: math.MaxInt64}
			built[i], trials[i].Err = e.CompileAs(k, choice)
			return nil
		})
	}
	_ = builds.Wait() // the errors are in the trials

	measuring.Lock()
	defer measuring.Unlock()
	sizes := kernel.Extents(k)
	scratch := 0
	for _, compiled := range built {
		if compiled != nil {
			scratch = max(scratch, compiled.Scratch())
		}
	}
	queue, err := e.NewQueue(backend.QueueOptions{Profiling: true})
	if err != nil {
		return nil, err
	}
	defer queue.Close()
	var regions []backend.Region
	for _, size := range append(sizes, scratch) {
		buffer, err := e.Alloc(size)
		if err != nil {
			return nil, err
		}
		defer buffer.Close()
		regions = append(regions, backend.Region{Buffer: buffer})
		if err := fillWithNoise(queue, regions[len(regions)-1]); err != nil {
			return nil, err
		}
	}
	for i, compiled := range built {
		if compiled == nil {
			continue
		}
		trials[i].Name = compiled.Name()
		if trials[i].Time, err = medianTime(queue, compiled, regions[:len(sizes)], regions[len(sizes)]); err != nil {
			return nil, fmt.Errorf("timing %s: %w", compiled.Name(), err)
		}
	}
	return trials, nil
}

// fillWithNoise writes bytes that are small finite numbers in every type. Zeros would run faster than real data.
func fillWithNoise(stream backend.Stream, region backend.Region) error {
	size := region.Buffer.Size()
	noise := make(backend.HostBuffer, min(size, 1<<16))
	random := rand.New(rand.NewPCG(1, 1))
	for i := range noise {
		noise[i] = byte(random.Uint32())&0x8b | 0x30
	}
	err := stream.Copy(region, backend.Region{Buffer: noise}, len(noise))
	for done := len(noise); done < size && err == nil; done *= 2 {
		err = stream.Copy(region.At(done), region, min(done, size-done))
	}
	return err
}

func medianTime(queue backend.Queue, k *Kernel, buffers []backend.Region, scratch backend.Region) (time.Duration, error) {
	const runs, gapBetweenLaunches = 9, 3 * time.Microsecond
	var err error
	for range runs {
		err = errors.Join(err, queue.Launch(k, buffers, scratch))
	}
	if err = errors.Join(err, queue.Wait(context.Background())); err != nil {
		return 0, err
	}
	timings, err := queue.Timings()
	if err != nil {
		return 0, err
	}
	steps := len(k.steps)
	times := make([]time.Duration, runs)
	for i, t := range timings[len(timings)-runs*steps:] {
		times[i/steps] += t.End - t.Start
	}
	slices.Sort(times)
	return times[runs/2] + time.Duration(steps-1)*gapBetweenLaunches, nil
}
