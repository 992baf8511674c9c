package translate

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"

	"github.com/godnn/godnn"
	"github.com/godnn/godnn/graph"
	"github.com/godnn/godnn/graph/dim"
	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/onnx/hostops"
	"github.com/godnn/godnn/internal/onnx/pb"
	"github.com/godnn/godnn/internal/reference/interpret"
	"github.com/godnn/godnn/tensor"
)

// stage is one step of a program. It returns the next, or nil once it has set the frame's outputs.
type stage interface {
	run(ctx context.Context, f *frame) (stage, error)
}

// frame is the state of one run.
type frame struct {
	program *Program
	slots   []Datum        // the inputs, and then the results of each stage so far
	sizes   map[string]int // the values of symbols
	outputs []Datum
	call    Call // zero in the body of a loop

	collected int    // the bytes that loops have stacked up
	clash     string // how dims of one name differ, if they do
}

func (f *frame) run(ctx context.Context, s stage) ([]Datum, error) {
	for s != nil {
		err := ctx.Err()
		if err == nil {
			s, err = s.run(ctx, f)
		}
		if err != nil {
			return nil, err
		}
	}
	return f.outputs, nil
}

// absent is the slot of an omitted input.
const absent = -1

// tensors returns slots as host tensors, with nil for one that is absent.
func (f *frame) tensors(ctx context.Context, slots ...int) (tensors, error) {
	list := make(tensors, len(slots))
	for i, slot := range slots {
		if slot == absent {
			continue
		}
		if list[i] = f.slots[slot].Tensor; list[i] == nil {
			var err error
			if list[i], err = download(ctx, f.program.config.Engine, f.slots[slot].Memory); err != nil {
				return nil, err
			}
		}
	}
	return list, nil
}

func download(ctx context.Context, engine *godnn.Engine, m *godnn.Memory) (*tensor.Tensor, error) {
	t, err := tensor.New(m.Desc().DType(), m.Desc().Dims()...)
	if err != nil {
		return nil, err
	}
	stream, err := engine.NewStream()
	if err != nil {
		return nil, err
	}
	return t, errors.Join(stream.Reorder(godnn.Wrap(t), m), stream.Wait(ctx), stream.Close())
}

// AppendTensors adds host tensors to a list.
func AppendTensors(data []Datum, list tensors) []Datum {
	for _, t := range list {
		data = append(data, Datum{Tensor: t})
	}
	return data
}

// graphStage runs a graph. Its results are new slots, or the outputs if it is the last stage.
type graphStage struct {
	graph    *graph.Graph // until it is compiled
	compiled *graph.Compiled
	inputs   []int
	next     stage
}

func (s *graphStage) run(ctx context.Context, f *frame) (stage, error) {
	execute := s.execute
	if f.program.config.Reference {
		execute = s.evaluate
	}
	results, err := execute(ctx, f)
	if s.next == nil {
		f.outputs = results
	} else {
		f.slots = append(f.slots, results...)
	}
	return s.next, err
}

func (s *graphStage) evaluate(ctx context.Context, f *frame) ([]Datum, error) {
	inputs, err := f.tensors(ctx, s.inputs...)
	if err != nil {
		return nil, err
	}
	results, err := s.graph.Reference(ctx, inputs, f.sizes)
	return AppendTensors(nil, results), err
}

func (s *graphStage) execute(ctx context.Context, f *frame) ([]Datum, error) {
	defer runtime.KeepAlive(s)
	descs, inputs := make([]tensor.Desc, len(s.inputs)), make([]*godnn.Memory, len(s.inputs))
	for i, slot := range s.inputs {
		descs[i], inputs[i] = f.slots[slot].desc(), f.slots[slot].memory()
	}
	plan, err := s.compiled.Plan(descs, f.sizes)
	if err == nil && f.call.Admit != nil {
		err = f.call.Admit(plan)
	}
	if err != nil {
		return nil, err
	}
	place := f.call.Place
	if place == nil || s.next != nil {
		place = OnHost
	}
	descs = plan.Outputs()
	results, outputs := make([]Datum, len(descs)), make([]*godnn.Memory, len(descs))
	for i, desc := range descs {
		if results[i], err = place(i, desc); err != nil {
			return nil, err
		}
		outputs[i] = results[i].memory()
	}
	if f.call.Steps == nil {
		return results, plan.Run(ctx, inputs, outputs)
	}
	steps, err := plan.Profile(ctx, inputs, outputs)
	*f.call.Steps = append(*f.call.Steps, steps...)
	return results, err
}

// OnHost places an output in a new host tensor.
func OnHost(_ int, desc tensor.Desc) (Datum, error) {
	t, err := tensor.New(desc.DType(), desc.Dims()...)
	return Datum{Tensor: t}, err
}

// hostFunc computes a node between two graphs. An omitted input is nil.
type hostFunc func(ctx context.Context, f *frame, in tensors) (tensors, error)

// hostStage runs a node whose results have shapes that depend on data.
type hostStage struct {
	node    pb.Node
	inputs  []int
	compute hostFunc
	results int
	next    stage
}

func (s *hostStage) run(ctx context.Context, f *frame) (stage, error) {
	in, err := f.tensors(ctx, s.inputs...)
	if err != nil {
		return nil, err
	}
	if err := interpret.CheckWork(hostBytes, in...); err != nil {
		return nil, fmt.Errorf("%v: %w", &s.node, err)
	}
	start := time.Now()
	results, err := s.compute(ctx, f, in)
	if err != nil {
		return nil, fmt.Errorf("%v: %w", &s.node, err)
	}
	if f.call.Steps != nil {
		*f.call.Steps = append(*f.call.Steps, graph.Step{
			Node: s.node.Name, Op: s.node.Op, Implementation: "go", Engine: "host", Duration: time.Since(start),
		})
	}
	f.slots = AppendTensors(f.slots, results[:s.results])
	return s.next, nil
}

// trust says how far the ports of an arrival can be relied on.
type trust int

const (
	checked  trust = iota // a tensor that does not fit is an error
	expected              // it is likely to fit, so what follows is translated in advance
	guessed               // it may well not fit
)

// arrival names the last slots, and takes the values of new symbols from their dims. It is a guard on their types.
type arrival struct {
	ports   []Port
	trust   trust
	from    *cursor // nil if no variant can be needed
	next    stage   // for tensors that fit the ports
	general stage   // for a model's inputs, if dims of one name differ
}

func (a *arrival) run(ctx context.Context, f *frame) (stage, error) {
	data, fits := f.slots[len(f.slots)-len(a.ports):], a.next != nil
	for i, port := range a.ports {
		if port.bind(data[i].desc(), f.sizes) {
			continue
		}
		if fits = false; a.trust == checked {
			if err := port.mismatch(data[i].desc()); err != nil {
				return nil, err
			}
		}
		if a.general != nil && f.clash == "" {
			f.clash = port.clash(data[i].desc(), f.sizes)
		}
	}
	switch {
	case fits:
		return a.next, nil
	case a.general != nil && f.clash != "":
		return a.general, nil
	case a.from == nil:
		return nil, errs.Internal(fmt.Errorf("results do not fit %v", a.ports))
	}
	ports := make([]Port, len(a.ports))
	for i, port := range a.ports {
		ports[i] = port.widen(data[i].desc(), f.sizes)
	}
	return f.specialize(ctx, variant{a, fmt.Sprint(ports)}, func() *cursor { return a.from.with(ports) })
}

// valueGuard continues by the elements of a slot, which become a constant.
type valueGuard struct {
	from *cursor
	slot int
}

func (g *valueGuard) run(ctx context.Context, f *frame) (stage, error) {
	in, err := f.tensors(ctx, g.slot)
	if err != nil {
		return nil, err
	}
	return f.specialize(ctx, variant{g, in[0].String() + string(in[0].Bytes())}, func() *cursor {
		return g.from.replace(g.slot, func(h *held) { *h = held{data: in[0].Clone()} })
	})
}

// sizeGuard makes a symbol of each element of a slot that could be a size, and continues by the others, such as the
// 0 and -1 of a Reshape. So a new count alone needs no new translation.
type sizeGuard struct {
	from *cursor
	slot int
}

func (g *sizeGuard) run(ctx context.Context, f *frame) (stage, error) {
	in, err := f.tensors(ctx, g.slot)
	if err != nil {
		return nil, err
	}
	elements := dim.List(hostops.Ints(in[0])...)
	for i, e := range elements {
		if n, _ := e.Const(); n > 0 && n < endless {
			name := fmt.Sprintf("$%d.%d", g.slot, i)
			elements[i], f.sizes[name] = dim.Named(name), n
		}
	}
	return f.specialize(ctx, variant{g, fmt.Sprint(in[0], elements)}, func() *cursor {
		return g.from.replace(g.slot, func(h *held) {
			*h = held{typ: graph.Type{DType: in[0].DType(), Dims: dim.List(in[0].Dims()...)}, elements: elements}
		})
	})
}
