package translate

import (
	"context"
	"fmt"

	"github.com/godnn/godnn/graph/dim"
	"github.com/godnn/godnn/internal/compiler/ir"
)

// The first dim whose value a translation needs cuts it. The run that meets the cut has it translated again, and then
// tells the values of any further dims as they are needed. A cut for each would take quadratic time.

// fact is the value of a dim.
type fact struct {
	dim   dim.Dim
	value int
}

// static returns the value of a dim.
func (t *translator) static(d dim.Dim) int {
	if n, ok := d.Const(); ok {
		return n
	}
	if n, ok := t.start.facts[d]; ok {
		return n
	}
	n, ok := t.observe(d)
	if !ok {
		panic(t.guard(&dimGuard{from: t.start, facts: []fact{{dim: d}}}))
	}
	if t.start == t.origin {
		t.start = t.origin.withFacts()
	}
	t.start.facts[d], t.learned = n, append(t.learned, fact{d, n})
	return n
}

// observe returns the value that a dim has in the run that waits for the translation, if there is one.
func (t *translator) observe(d dim.Dim) (int, bool) {
	if t.observed == nil {
		return 0, false
	}
	n, err := t.observed.Size(d)
	return n, err == nil
}

// dimGuard continues with next if some facts hold, and otherwise by the value of the first that does not.
type dimGuard struct {
	from  *cursor
	facts []fact
	next  stage // if nil, there is one fact, whose value is open
}

func (g *dimGuard) run(ctx context.Context, f *frame) (stage, error) {
	symbols := ir.NewSymbols(f.sizes)
	for i, expected := range g.facts {
		n, err := symbols.Size(expected.dim)
		if err != nil {
			return nil, err
		}
		if n != expected.value || g.next == nil {
			return f.specialize(ctx, variant{g, fmt.Sprint(i, n)}, func() *cursor {
				return g.from.withFacts(append(g.facts[:i:i], fact{expected.dim, n})...)
			})
		}
	}
	return g.next, nil
}
