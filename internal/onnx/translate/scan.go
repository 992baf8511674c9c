package translate

import (
	"context"
	"slices"

	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/onnx/hostops"
)

// scanner cuts the last inputs of a Scan into slices.
type scanner struct {
	*body
	inputAxes, backward []int
}

func scan(n *node) value {
	batched, directions := n.Opset < 9, "scan_input_directions"
	if batched {
		n.operands, directions = n.operands[min(1, len(n.operands)):], "directions"
	}
	operands, count := n.inputs(), n.positive("num_scan_inputs")
	states := len(operands) - count
	require(states >= 0 && len(n.graphAttr("body").Outputs) == len(n.Outputs), "the body does not fit the node")
	s := scanner{inputAxes: n.perItem("scan_input_axes", count), backward: n.perItem(directions, count)}
	ports := portsOf(operands)
	for i := range ports {
		if batched {
			ports[i].Dims = n.atLeast(i, 1).Dims()[1:]
		}
		if j := i - states; j >= 0 {
			s.inputAxes[j] = checkAxis(s.inputAxes[j], len(ports[i].Dims))
			ports[i].Dims = slices.Delete(ports[i].Dims, s.inputAxes[j], s.inputAxes[j]+1)
		}
	}
	return n.iterate(ports, operands[:states], func(b *body) hostFunc {
		if s.body = b; batched {
			return s.scanBatch
		}
		return s.scan
	})
}

func (s scanner) scan(ctx context.Context, f *frame, in tensors) (tensors, error) {
	states := len(in) - len(s.inputAxes)
	steps, err := hostops.Unstack(in[states:], s.inputAxes)
	if err != nil {
		return nil, err
	}
	state, rows := in[:states], make([]tensors, len(s.stacked))
	for i, step := range steps {
		inputs := slices.Concat(state, step)
		for j, backward := range s.backward {
			if backward != 0 {
				inputs[states+j] = steps[len(steps)-1-i][j]
			}
		}
		if state, err = s.call(ctx, f, inputs, rows); err != nil {
			return nil, err
		}
	}
	return s.results(state, rows)
}

// scanBatch is the Scan of opset 8, which scans each entry of a batch by itself.
func (s scanner) scanBatch(ctx context.Context, f *frame, in tensors) (tensors, error) {
	entries, err := hostops.Unstack(in, make([]int, len(in)))
	if err != nil {
		return nil, err
	}
	if len(entries) == 0 {
		return nil, errs.Invalid("the batch is empty")
	}
	rows := make([]tensors, len(in)-len(s.inputAxes)+len(s.stacked))
	for _, entry := range entries {
		results, err := s.scan(ctx, f, entry)
		if err != nil {
			return nil, err
		}
		for i, result := range results {
			rows[i] = append(rows[i], result)
		}
	}
	whole := body{stacked: make([]Port, len(rows)), axes: make([]int, len(rows)), reverse: make([]int, len(rows))}
	return whole.results(nil, rows)
}
