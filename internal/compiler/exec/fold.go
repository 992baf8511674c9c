package exec

import (
	"context"
	"errors"
	"math"

	"golang.org/x/sync/errgroup"

	"github.com/godnn/godnn/internal/base/hostmem"
	"github.com/godnn/godnn/internal/compiler/ir"
	"github.com/godnn/godnn/internal/cpu"
	"github.com/godnn/godnn/internal/engine"
	"github.com/godnn/godnn/internal/engine/backend"
	"github.com/godnn/godnn/internal/engine/primitive"
	"github.com/godnn/godnn/tensor"
)

// missing is a constant that has no memory yet, and the value that it is to hold.
type missing struct {
	*constant
	value *ir.Value
}

// fold computes constants by planning and running their own graph. It does so on the CPU for any engine: a device
// would take longer to build one of these kernels than the CPU takes to run them all.
func (p *Program) fold(ctx context.Context, all []missing) error {
	host := p.engine
	if !p.onHost {
		var err error
		if host, err = cpu.New(cpu.Options{}); err != nil {
			return err
		}
	}
	total := 0
	for _, c := range all {
		total = min(total+c.desc.Size(), math.MaxInt/2)
	}
	// Each batch might fit, and only the last fail.
	if err := hostmem.Check(total); err != nil && p.onHost {
		return err
	}
	// Most of the time goes to first touches of memory, which overlap best when each thread has memory of its own.
	var batches errgroup.Group
	batches.SetLimit(cpu.Threads(host))
	for len(all) > 0 {
		const batchBytes = 12 << 20
		count, bytes := 0, 0
		for ; count < len(all) && bytes < batchBytes; count++ {
			end := primitive.Align(bytes) + all[count].desc.Size()
			if count > 0 && !p.engine.Info().Holds(end) {
				break
			}
			bytes = end
		}
		batch := all[:count]
		batches.Go(func() error { return p.foldBatch(ctx, host, batch, bytes) })
		all = all[count:]
	}
	return batches.Wait()
}

func (p *Program) foldBatch(ctx context.Context, host backend.Engine, batch []missing, bytes int) (err error) {
	var g ir.Graph
	var descs []tensor.Desc
	for _, c := range batch {
		g.Outputs, descs = append(g.Outputs, ir.Port{Value: c.value}), append(descs, c.desc)
	}
	folder := newProgram(host, Options{MemoryLimit: p.options.MemoryLimit})
	defer func() { err = errors.Join(err, folder.workers.close()) }()
	folder.runsOnce = true
	folder.outline = newOutline(&g, nil)
	plan, err := folder.newPlan(ir.NewSymbols(nil), nil, descs)
	if err != nil {
		return err
	}
	buffer, err := host.Alloc(bytes)
	if err != nil {
		return err
	}
	var call Call
	offset := 0
	for _, c := range batch {
		c.offset, offset = offset, offset+primitive.Align(c.desc.Size())
		result := backend.Region{Buffer: buffer, Offset: c.offset}
		call.Out = append(call.Out, engine.NewMemory(nil, c.desc, result, nil))
	}
	if err = plan.Run(ctx, call); err == nil && !p.onHost {
		if buffer, err = p.upload(ctx, buffer); err != nil && len(batch) == 1 {
			return nodeError(batch[0].value.Node, err)
		}
	}
	if err != nil {
		return err
	}
	shared := &slab{buffer: buffer}
	shared.constants.Store(int32(len(batch)))
	for _, c := range batch {
		c.slab = shared
	}
	return nil
}

// upload returns a copy of a buffer on the program's device.
func (p *Program) upload(ctx context.Context, onHost backend.Buffer) (backend.Buffer, error) {
	buffer, err := p.engine.Alloc(onHost.Size())
	if err != nil {
		return nil, err
	}
	stream, err := p.engine.NewStream()
	if err == nil {
		err = stream.Copy(backend.Region{Buffer: buffer}, backend.Region{Buffer: onHost}, onHost.Size())
		err = errors.Join(err, stream.Wait(ctx), stream.Close())
	}
	if err != nil {
		return nil, errors.Join(err, buffer.Close())
	}
	return buffer, nil
}
