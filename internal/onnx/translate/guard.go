package translate

import (
	"context"
	"fmt"

	"github.com/godnn/godnn/graph"
	"github.com/godnn/godnn/graph/dim"
	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/onnx/hostops"
)

// trust says how far the ports of a typeGuard can be relied on.
type trust int

const (
	checked  trust = iota // a tensor that does not fit is an error
	expected              // it is likely to fit, so what follows is translated in advance
	guessed               // it may well not fit
)

// typeGuard names the last slots, and takes the values of new symbols from their dims. It is a guard on their types.
type typeGuard struct {
	ports   []Port
	trust   trust
	from    *cursor // nil if no variant can be needed
	next    stage   // for tensors that fit the ports
	general stage   // for a model's inputs, if dims of one name differ
}

func (a *typeGuard) run(ctx context.Context, f *frame) (stage, error) {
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
		if a.general != nil && f.conflict == "" {
			f.conflict = port.conflict(data[i].desc(), f.sizes)
		}
	}
	switch {
	case fits:
		return a.next, nil
	case a.general != nil && f.conflict != "":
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
		return g.from.replace(g.slot, func(h *savedValue) { *h = savedValue{data: in[0].Clone()} })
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
		if n, _ := e.Const(); n > 0 && n < openEnd {
			name := fmt.Sprintf("$%d.%d", g.slot, i)
			elements[i], f.sizes[name] = dim.Named(name), n
		}
	}
	return f.specialize(ctx, variant{g, fmt.Sprint(in[0], elements)}, func() *cursor {
		return g.from.replace(g.slot, func(h *savedValue) {
			*h = savedValue{typ: graph.Type{DType: in[0].DType(), Dims: dim.List(in[0].Dims()...)}, elements: elements}
		})
	})
}
