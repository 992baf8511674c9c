package lower

import (
	"math"
	"slices"

	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/internal/kernel/expr"
)

// Update makes a map's one store write some rows into a longer axis, from a position that it loads.
type Update struct {
	Rows, Capacity int
	Step           int // from one row of the target to the next
	// Start is an input of the loop. So is Count, which is optional and limits the rows.
	Start, Count expr.Value
	// Trims says that the rows are as many as the capacity, and that those from Start on are stored where they are.
	Trims bool
	// RowStrides tell how the number of the row changes along each axis of the loop.
	RowStrides []int
}

// Apply changes a loop that stores the rows at the start of the axis. If some do not fit, none of their entry is stored.
func (u Update) Apply(l *kernel.Loop) {
	t := expr.Int
	if max(u.Rows, u.Capacity) > math.MaxInt32/2 {
		t = expr.Long
	}
	clamped := func(v expr.Value, low, high int) expr.Value {
		if t == expr.Long {
			v = v.Convert(t)
		}
		return v.Clamp(float64(low), float64(high)).Convert(t)
	}
	start, count, nowhere := clamped(u.Start, -1, u.Capacity), expr.IntConst(t, int64(u.Rows)), expr.IntConst(t, -1)
	if u.Trims {
		row := u.rowByRow(l, t)
		l.Scatter = row.Less(start).Select(nowhere, row)
		return
	}
	if !u.Count.IsZero() {
		count = clamped(u.Count, 0, u.Rows)
	}
	l.BadIndex, l.IndexLimit = start.Equal(nowhere).Or(expr.IntConst(t, int64(u.Capacity)).Less(start.Add(count))), u.Capacity
	if u.Count.IsZero() {
		target := &l.Views[l.Stores[0].View]
		l.Scatter, target.Step, target.Limit = start, u.Step, u.Capacity-u.Rows+1
		return
	}
	row := u.rowByRow(l, t)
	l.Scatter = row.Less(count).And(l.BadIndex.Not()).Select(start.Add(row), nowhere)
	l.BadIndex = l.BadIndex.And(count.Const(0).Less(count))
}

// rowByRow makes the scatter alone move the store from row to row, and returns the number of the row.
func (u Update) rowByRow(l *kernel.Loop, t expr.Type) expr.Value {
	target := &l.Views[l.Stores[0].View]
	target.Strides, target.Step, target.Limit = slices.Clone(target.Strides), u.Step, u.Capacity
	for axis, rows := range u.RowStrides {
		target.Strides[axis] -= rows * u.Step
	}
	return l.Load(kernel.View{Buffer: kernel.Counter, Type: t.DType(), Strides: u.RowStrides})
}
