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

// portable is the CPU engine without generated code or threads, which cost more than a few elements do.
var portable, _ = cpu.New(cpu.Options{Threads: 1, MaxISA: "portable"})

// fold computes constant values into host memory, by planning and running their own graph on a CPU engine.
func fold(ctx context.Context, host backend.Engine, memoryLimit int, values []*ir.Value, results []*engine.Memory) error {
	var g ir.Graph
	var descs []tensor.Desc
	for i, v := range values {
		g.Outputs, descs = append(g.Outputs, ir.Port{Value: v}), append(descs, results[i].Desc())
	}
	p := newProgram(host, Options{MemoryLimit: memoryLimit})
	p.runsOnce = true
	p.analysis = analyze(&g, nil)
	plan, err := p.newPlan(ir.NewSymbols(nil), nil, descs)
	if err != nil {
		return err
	}
	return errors.Join(plan.Run(ctx, Call{Out: results}), p.contexts.close())
}

// Evaluate folds one small constant, which has no [ir.Pad].
func Evaluate(ctx context.Context, v *ir.Value) (*tensor.Tensor, error) {
	dims, err := ir.Eval(v.Dims, nil)
	if err != nil {
		return nil, err
	}
	t, err := tensor.New(v.DType, dims...)
	if err != nil {
		return nil, err
	}
	// Most are given, or are a number that a rule wrote, and need no plan.
	for v.Node.Op == (ir.Reshape{}) {
		v = v.Node.In[0]
	}
	if c, ok := v.Node.Op.(ir.Constant); ok {
		copy(t.Bytes(), c.Tensor.Bytes())
		return t, nil
	}
	if c, ok := v.Uniform(); ok && t.Len() == 1 && v.DType.IsFloat() {
		t.Set(0, c.Float())
		return t, nil
	}
	if dims, err = ir.Eval(v.Dims, nil); err != nil {
		return nil, err
	}
	result := engine.NewMemory(nil, tensor.Dense(v.DType, dims...), backend.Region{Buffer: backend.HostBuffer(t.Bytes())}, nil)
	if err := fold(ctx, portable, 0, []*ir.Value{v}, []*engine.Memory{result}); err != nil {
		return nil, err
	}
	return t, nil
}

// pendingConstant is a constant that has no memory yet, and the value that it is to hold.
type pendingConstant struct {
	*constant
	value *ir.Value
}

// foldAll gives constants their memory. It computes them on the CPU for any engine: a device would take longer to
// build one of these kernels than the CPU takes to run them all.
func (p *Program) foldAll(ctx context.Context, all []pendingConstant) error {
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
	batches.SetLimit(cpu.Threads(p.host))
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
		batches.Go(func() error { return p.foldBatch(ctx, batch, bytes) })
		all = all[count:]
	}
	return batches.Wait()
}

// foldBatch computes constants into one slab of some bytes.
func (p *Program) foldBatch(ctx context.Context, batch []pendingConstant, bytes int) error {
	memory, err := backend.Own(p.host, bytes)
	if err != nil {
		return err
	}
	var values []*ir.Value
	var results []*engine.Memory
	offset := 0
	for _, c := range batch {
		values = append(values, c.value)
		results = append(results, engine.NewMemory(nil, c.desc, backend.Region{Buffer: memory.Buffer, Offset: offset}, nil))
		c.offset = offset
		offset += primitive.Align(c.desc.Size())
	}
	if err := fold(ctx, p.host, p.options.MemoryLimit, values, results); err != nil {
		return errors.Join(err, memory.Close())
	}
	if !p.onHost {
		onHost := memory
		memory, err = p.upload(ctx, onHost.Buffer)
		if err != nil && len(batch) == 1 {
			err = nodeError(batch[0].value.Node, err)
		}
		if err = errors.Join(err, onHost.Close()); err != nil {
			return err
		}
	}
	shared := &slab{memory: memory}
	shared.constants.Store(int32(len(batch)))
	for _, c := range batch {
		c.slab = shared
	}
	return nil
}

// upload returns a copy of a buffer on the program's device.
func (p *Program) upload(ctx context.Context, onHost backend.Buffer) (backend.Owned, error) {
	memory, err := backend.Own(p.engine, onHost.Size())
	if err != nil {
		return backend.Owned{}, err
	}
	stream, err := p.engine.NewStream()
	if err == nil {
		err = stream.Copy(backend.Region{Buffer: memory.Buffer}, backend.Region{Buffer: onHost}, onHost.Size())
		// The caller frees the source, so the copy has to end even if ctx does.
		err = errors.Join(err, stream.Wait(context.WithoutCancel(ctx)), stream.Close())
	}
	if err != nil {
		return backend.Owned{}, errors.Join(err, memory.Close())
	}
	return memory, nil
}
