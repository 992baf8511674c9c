package tile

import (
	"slices"

	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/cpu/emit"
	"github.com/godnn/godnn/internal/cpu/vec"
	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/internal/kernel/expr"
)

// MaxOutputs is the most views that an epilogue may have.
const MaxOutputs = 40

// Epilogue is what becomes of finished sums, which its programs know as expr.Fold(0).
type Epilogue struct {
	// Used numbers the views that it needs a pointer to, and Operands describes them.
	Used     []int
	Operands []Operand
	stores   []kernel.Store
	key      []byte // differs between any two epilogues
	program  program
}

// NewEpilogue returns the epilogue that runs some stores. It asks for a description of each view that they use.
func NewEpilogue(stores []kernel.Store, describe func(view int) Operand) (*Epilogue, error) {
	e := &Epilogue{stores: stores}
	values := make([]expr.Value, len(stores))
	for i, s := range stores {
		values[i], e.key = s.Value, appendKey(e.key, s.View)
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
	e.key = expr.AppendKey(appendOperands(appendKey(e.key, -1), e.Operands), values...)
	e.program = compile(values...)
	return e, Check(values...)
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
		if v.Op() == expr.OpGather || v.Type().IsWide() {
			return errs.Unsupported("a tile cannot compute a %v of type %v", v.Op(), v.Type())
		}
	}
	return nil
}

// placement is where the pointers of an epilogue are: in registers from first on, or else in memory.
type placement struct {
	*Epilogue
	first, spare vec.R
	pointers     vec.Mem
	columns      int
}

// place loads as many pointers as there are registers for.
func (e *Epilogue) place(b vec.Builder, first vec.R, pointers vec.Mem, columns int) placement {
	p := placement{e, first, vec.R(b.ISA().Scalars() - 1), pointers, columns}
	for i := range min(len(e.Operands), int(p.spare-first)) {
		b.Scalar(vec.Set, first+vec.R(i), pointers.Plus(8*i))
	}
	return p
}

func (p placement) nextRow(b vec.Builder) { p.advance(b, 1, 0) }

// advance moves the pointers on by some rows and columns.
func (p placement) advance(b vec.Builder, rows, columns int) {
	for i, o := range p.Operands {
		bytes := vec.Imm(o.Bytes(rows*o.Row + columns*o.Column))
		if r := p.first + vec.R(i); r < p.spare {
			b.Scalar(vec.Plus, r, bytes)
		} else {
			b.AddTo(p.pointers.Plus(8*i), bytes)
		}
	}
}

// access returns the elements of a view that go with a vector of sums. Those count row by row.
func (p placement) access(view, point, lanes int) (a emit.Access, counter bool) {
	i, vectors := slices.Index(p.Used, view), ints.CeilDiv(p.columns, lanes)
	o, row, column := p.Operands[i], point/vectors, point%vectors*lanes
	a = emit.Access{
		At:     vec.At(min(p.first+vec.R(i), p.spare), o.Bytes(row*o.Row+column*o.Column)),
		Stride: o.Column, Lanes: min(lanes, p.columns-column), Type: o.Type,
	}
	if a.At.Base == p.spare {
		a.Indirect, a.Pointer = true, p.pointers.Plus(8*i)
	}
	return a, o.Counter
}

// apply emits the epilogue for some rows of sums.
func (p placement) apply(b vec.Builder, k *emit.Block, rows int, sum func(point int) emit.Value) {
	lanes := b.ISA().Lanes()
	p.program.eval(b, k, emit.Points{
		Count: rows * ints.CeilDiv(p.columns, lanes),
		Leaf: func(point int, leaf expr.Value, _ emit.Value) emit.Value {
			if leaf.Op() == expr.OpFold {
				return sum(point)
			}
			a, counter := p.access(leaf.Index(), point, lanes)
			if counter {
				return k.Positions(a)
			}
			return k.Load(a)
		},
		Use: func(point int, outputs []emit.Value) {
			for i, s := range p.stores {
				a, _ := p.access(s.View, point, lanes)
				k.Store(a, outputs[i], s.Value.Type())
			}
		},
	})
	k.Flush()
}
