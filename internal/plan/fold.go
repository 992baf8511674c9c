package plan

import (
	"context"
	"errors"
	"math"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/godnn/godnn"
	"github.com/godnn/godnn/internal/backend"
	"github.com/godnn/godnn/internal/bridge"
	"github.com/godnn/godnn/internal/cpu"
	"github.com/godnn/godnn/internal/hostmem"
	"github.com/godnn/godnn/internal/ir"
	"github.com/godnn/godnn/internal/primitive"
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
			bytes += primitive.Align(all[count].desc.Size())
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
	folder.setGraph(&g)
	plan, err := folder.newPlan(nil, nil, descs)
	if err != nil {
		return err
	}
	slab, err := host.Alloc(bytes)
	if err != nil {
		return err
	}
	var call Call
	var results []backend.Region
	rest := slab.(backend.HostBuffer)
	for _, d := range descs {
		result := backend.Region{Buffer: slices.Clip(rest[:d.Size()])}
		results, rest = append(results, result), rest[primitive.Align(d.Size()):]
		call.Out = append(call.Out, bridge.NewMemory((*godnn.Engine)(nil), d, result, nil).(*godnn.Memory))
	}
	if err := plan.Run(ctx, call); err != nil {
		return err
	}
	if !p.onHost {
		return p.upload(ctx, batch, results)
	}
	for i, c := range batch {
		c.buffer = results[i].Buffer
	}
	return nil
}

func (p *Program) upload(ctx context.Context, batch []missing, results []backend.Region) (err error) {
	stream, err := p.engine.NewStream()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, stream.Close()) }()
	for i, c := range batch {
		buffer, err := p.engine.Alloc(c.desc.Size())
		if err != nil {
			return err
		}
		if c.buffer = buffer; c.desc.Size() > 0 {
			if err := stream.Copy(c.region(), results[i], c.desc.Size()); err != nil {
				return err
			}
		}
	}
	return stream.Wait(ctx)
}
