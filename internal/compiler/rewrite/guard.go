package rewrite

import (
	"context"
	"slices"

	"github.com/godnn/godnn/graph/dim"
	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/compiler/ir"
	"github.com/godnn/godnn/tensor"
)

// sizeGuard is the host node that starts each run of a graph at capacity. From the values of the run-time symbols it
// checks the true sizes, and computes those that other nodes need.
type sizeGuard struct {
	symbols []string // those of the run, and once the node is made those of the plan
	checks  *ir.Signature
	// matches has the sizes that nodes take to be equal, though the graph would also let the first be 1.
	matches []match
	results []dim.Dim
}

type match struct {
	node       string
	size, with dim.Dim
}

// node returns the guard's node, given the input that holds the values of the run's symbols.
func (g sizeGuard) node(r *rewriter, values *ir.Value) *ir.Node {
	dims := append(g.checks.Dims(), g.results...)
	for _, m := range g.matches {
		dims = append(dims, m.size, m.with)
	}
	var planned []dim.Dim
	for _, d := range dims {
		for _, name := range d.Symbols() {
			if !slices.Contains(g.symbols, name) {
				g.symbols, planned = append(slices.Clip(g.symbols), name), append(planned, dim.Named(name))
			}
		}
	}
	in := []*ir.Value{values, r.sizes(planned...)}
	n := ir.New(ir.Host{Name: "sizes", Func: g.run}, in, ir.Type{DType: tensor.S64, Dims: dim.List(len(g.results))})
	n.Name = r.name
	return n
}

func (g sizeGuard) run(_ context.Context, in, out []*tensor.Tensor) error {
	values := make(map[string]int, len(g.symbols))
	for _, t := range in {
		for i := range t.Len() {
			const largest = 1 << 53 // beyond which At would round
			name, value := g.symbols[len(values)], t.At(i)
			if value < 0 || value >= largest {
				return errs.Invalid("the size %q is %.0f, but must be from 0 to 2^53", name, value)
			}
			values[name] = int(value)
		}
	}
	symbols := ir.NewSymbols(values)
	if err := g.checks.Check(symbols); err != nil {
		return err
	}
	for _, m := range g.matches {
		sizes, err := symbols.Sizes([]dim.Dim{m.size, m.with})
		if err != nil {
			return err
		}
		if sizes[0] != sizes[1] {
			return errs.Unsupported("node %q: the run-time size %d (%v) cannot broadcast to %d (%v)",
				m.node, sizes[0], m.size, sizes[1], m.with)
		}
	}
	results, err := ir.Sizes{Dims: g.results}.Tensor(symbols)
	if err == nil {
		copy(out[0].Bytes(), results.Bytes())
	}
	return err
}
