package tile

import (
	"slices"
	"sync"

	"github.com/godnn/godnn/internal/cpu/emit"
	"github.com/godnn/godnn/internal/cpu/vec"
	"github.com/godnn/godnn/internal/errs"
	"github.com/godnn/godnn/internal/expr"
	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/tensor"
)

// Epilogue is what becomes of finished sums, which its programs know as expr.Fold(0).
type Epilogue struct {
	// Used numbers the views that it needs a pointer to, and Operands describes them.
	Used     []int
	Operands []Operand
	stores   []kernel.Store
	key      []byte
	program  func() (*emit.Program, error)
}

// NewEpilogue returns the epilogue that runs some stores. It asks for a description of each view that they use.
func NewEpilogue(stores []kernel.Store, describe func(view int) Operand) (*Epilogue, error) {
	e := &Epilogue{stores: stores}
	values := make([]expr.Value, len(stores))
	for i, s := range stores {
		values[i], e.key = s.Value, AppendKey(e.key, s.View)
	}
	e.Used = Views(stores)
	for _, view := range e.Used {
		o := describe(view)
		if !vec.CanStore(o.Type) {
			return nil, errs.Unsupported("the epilogue has elements of %v", o.Type)
		}
		e.Operands = append(e.Operands, o)
	}
	if len(e.Used) > MaxOutputs {
		return nil, errs.Unsupported("the epilogue has more than %d views", MaxOutputs)
	}
	e.key = expr.AppendKey(appendOperands(AppendKey(e.key, -1), e.Operands), values...)
	e.program = sync.OnceValues(func() (*emit.Program, error) { return emit.Compile(nil, values...) })
	return e, Check(values...)
}

// Plain returns the epilogue that stores the sums as they are, in rows that are some elements apart.
func Plain(row int) *Epilogue {
	e, _ := NewEpilogue([]kernel.Store{{Value: expr.Fold(0, expr.Float)}}, // which has nothing to refuse
		func(int) Operand { return Operand{Type: tensor.F32, Row: row, Column: 1} })
	return e
}

// Views returns the numbers of the views that some stores load or write, in rising order.
func Views(stores []kernel.Store) []int {
	var views []int
	for _, s := range stores {
		views = append(append(views, s.View), expr.Inputs(s.Value)...)
	}
	slices.Sort(views)
	return slices.Compact(views)
}

// Check reports why programs cannot run on a tile, if they cannot.
func Check(values ...expr.Value) error {
	for _, v := range expr.Schedule(values...) {
		if v.Op() == expr.OpGather || v.Type() == expr.Long || v.Type() == expr.Double {
			return errs.Unsupported("a tile cannot compute a %v of type %v", v.Op(), v.Type())
		}
	}
	return nil
}

// AppendKey appends bytes that differ between any two epilogues.
func (e *Epilogue) AppendKey(key []byte) []byte { return append(key, e.key...) }

// Apply adds the epilogue to a block, for count vectors of sums. Their elements are where access says.
func (e *Epilogue) Apply(b vec.Builder, k *emit.Block, count int, sum func(point int) emit.Value,
	access func(point, operand int) emit.Access,
) {
	program, err := e.program()
	if err != nil {
		b.Fail(err)
		return
	}
	k.Eval(program, emit.Points{
		Count: count,
		Leaf: func(point int, leaf expr.Value, _ emit.Value) emit.Value {
			if leaf.Op() == expr.OpFold {
				return sum(point)
			}
			i := slices.Index(e.Used, leaf.Index())
			if e.Operands[i].Counter {
				return k.Positions(access(point, i))
			}
			return k.Load(access(point, i))
		},
		Use: func(point int, outputs []emit.Value) {
			for i, s := range e.stores {
				k.Store(access(point, slices.Index(e.Used, s.View)), outputs[i], s.Value.Type())
			}
		},
	})
}
