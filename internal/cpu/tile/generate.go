package tile

import (
	"unsafe"

	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/cpu/emit"
	"github.com/godnn/godnn/internal/cpu/vec"
	"github.com/godnn/godnn/tensor"
)

const (
	cacheLine = 64
	farRows   = 2048 // bytes between the rows of B, from which the next panels are prefetched along them
)

// Burst is how many adjacent bytes make a row of B quick to fetch without prefetching.
const Burst = 4 * cacheLine

// The scalar registers. The pointers are those of B, and then those of the rows of A.
const (
	counter vec.R = iota + 1
	index         // what is added to every row of A
	ahead         // the next address to prefetch
	firstPointer
)

// generator emits a kernel. The sums are in the first vector registers, row by row.
type generator struct {
	vec.Builder
	Spec
	block          *emit.Block
	decoder        *decoder // nil if B is direct
	lanes, vectors int
	// copies is how many sets of sums take turns, so that a small tile does not wait for its own results.
	copies int

	// Variables in the spill area.
	panelsLeft, segmentsLeft, segment, rows, rowsStride, panel, out vec.Mem
	panelOfA, panelAhead, totals                                    vec.Mem
}

var layout Args

func generate(b vec.Builder, s Spec) {
	g := &generator{Spec: s, Builder: b, block: emit.NewBlock(b), lanes: s.ISA.Lanes()}
	defer g.block.Release()
	g.vectors = ints.CeilDiv(s.Columns, g.lanes)
	const inFlight = 8 // two units with a latency of four
	sums, free := s.Rows*g.vectors, s.ISA.Vectors()-vec.Scratch-g.vectors
	if !s.B.Direct(s.Product) {
		g.decoder, free = newDecoder(b, g.block, s.B, s.Columns), min(inFlight, s.ISA.Vectors()-vec.Scratch-emit.FreeRegisters)
	}
	if s.Groups.Words > 0 {
		free = s.ISA.Vectors() - vec.Scratch - groupRegisters - s.Rows
	}
	g.copies = max(min(inFlight/sums, free/sums, 4), 1)
	for _, variable := range []*vec.Mem{
		&g.panelsLeft, &g.segmentsLeft, &g.segment, &g.rows, &g.rowsStride, &g.panelOfA, &g.panelAhead,
	} {
		*variable = b.Reserve(8)
	}
	g.panel, g.out = b.Reserve(8*MaxSources), b.Reserve(8*MaxOutputs)
	g.totals = b.Reserve(4 * g.lanes * sums)
	b.Loop(field(unsafe.Offsetof(layout.Tiles)), g.tileRow)
}

func (g *generator) sum(turn, row, vector int) vec.V {
	return vec.V((turn%g.copies*g.Rows+row)*g.vectors + vector)
}

func (g *generator) rowOfA(row int) vec.R { return firstPointer + vec.R(len(g.B.Operands)+row) }

// perPanel returns the variables that move from panel to panel, with their arguments: where they start, and a step.
func (g *generator) perPanel() (variables [][3]vec.Mem) {
	for i := range g.B.Operands {
		variables = append(variables, [3]vec.Mem{
			g.panel.Plus(8 * i), field(unsafe.Offsetof(layout.B)).Plus(8 * i), field(unsafe.Offsetof(layout.PanelStride)).Plus(8 * i),
		})
	}
	if g.Sharers > 0 {
		variables = append(variables, [3]vec.Mem{
			g.panelAhead, field(unsafe.Offsetof(layout.Ahead)), field(unsafe.Offsetof(layout.AheadPerPanel)),
		})
	}
	if g.ShiftsA {
		variables = append(variables, [3]vec.Mem{
			g.panelOfA, field(unsafe.Offsetof(layout.ShiftA)), field(unsafe.Offsetof(layout.PanelStrideA)),
		})
	}
	return variables
}

// tileRow emits the work on all panels for one entry of the table.
func (g *generator) tileRow() {
	table, out, variables := field(unsafe.Offsetof(layout.Table)), field(unsafe.Offsetof(layout.Out)), g.perPanel()
	assign(g.Builder, g.panelsLeft, field(unsafe.Offsetof(layout.Panels)))
	for _, v := range variables {
		assign(g.Builder, v[0], v[1])
	}
	for i, o := range g.Epilogue.Operands {
		assign(g.Builder, g.out.Plus(8*i), out.Plus(8*i))
		g.addConstant(out.Plus(8*i), o.Bytes(g.Rows*o.Row))
	}
	g.Loop(g.panelsLeft, func() {
		g.prefetchOutputs()
		g.accumulate()
		g.finish()
		for _, v := range variables {
			increase(g.Builder, v[0], v[2])
		}
		for i, o := range g.Epilogue.Operands {
			g.addConstant(g.out.Plus(8*i), o.Bytes(g.Columns*o.Column))
		}
	})
	g.Scalar(vec.Set, index, table)
	assign(g.Builder, table, vec.At(index, 0))
	if g.Sharers > 0 {
		increase(g.Builder, field(unsafe.Offsetof(layout.Ahead)), field(unsafe.Offsetof(layout.AheadPerTile)))
	}
}

func (g *generator) addConstant(at vec.Mem, n int) {
	if n != 0 {
		g.AddTo(at, vec.Imm(n))
	}
}

// prefetchOutputs asks for the rows that the epilogue will need, while there are sums to hide the wait.
func (g *generator) prefetchOutputs() {
	done := g.NewLabel()
	if g.Resumable {
		g.JumpIf(vec.NotEqual, field(unsafe.Offsetof(layout.Suspend)), vec.Imm(0), done)
	}
	for i, o := range g.Epilogue.Operands {
		if o.Column != 1 || o.Row == 0 || o.Counter {
			continue
		}
		g.Scalar(vec.Set, counter, g.out.Plus(8*i))
		for row := range g.Rows {
			for line := 0; line < o.Bytes(g.Columns); line += cacheLine {
				g.Prefetch(vec.At(counter, o.Bytes(row*o.Row)+line), vec.IntoL1)
			}
		}
	}
	g.Bind(done)
}

func (g *generator) clearSums() {
	for v := range g.copies * g.Rows * g.vectors {
		g.Move(vec.V(v), vec.Const(0))
	}
}

func (g *generator) mergeCopies() {
	sums := g.Rows * g.vectors
	for v := sums; v < g.copies*sums; v++ {
		g.Binary(g.addition(), vec.V(v%sums), vec.V(v%sums), vec.V(v))
	}
}

func (g *generator) accumulate() {
	g.clearSums()
	totals := g.Rows * g.vectors * ints.Bit(g.B.HasNibbles())
	for v := range totals {
		g.Store(g.total(v).At, tensor.F32, vec.V(v), g.lanes)
	}
	if g.Sharers > 0 {
		g.Scalar(vec.Set, ahead, g.panelAhead)
	}
	g.Scalar(vec.Set, index, field(unsafe.Offsetof(layout.Table)))
	g.Scalar(vec.Plus, index, vec.Imm(16))
	if g.Segmented {
		g.segments()
	} else {
		g.loadPointers()
		g.Scalar(vec.Set, index, vec.Imm(0))
		g.sumSegment()
	}
	for v := range totals {
		g.Load(vec.V(v), tensor.F32, g.total(v).At, g.lanes)
	}
	g.mergeCopies()
}

func (g *generator) addition() vec.Op {
	if g.Product.TypeOfA().IsFloat() {
		return vec.Add
	}
	return vec.AddInt
}

// loadPointers takes those of the rows from the list at index, and those of B from the start of the panel.
func (g *generator) loadPointers() {
	for row := range g.Rows {
		g.Scalar(vec.Set, g.rowOfA(row), vec.At(index, 8*row))
	}
	for i := range g.B.Operands {
		g.Scalar(vec.Set, firstPointer+vec.R(i), g.panel.Plus(8*i))
	}
}

// segments emits the loop over them, given the tile's first list of rows at index.
func (g *generator) segments() {
	assign(g.Builder, g.rowsStride, vec.At(index, -8))
	g.StoreScalar(g.rows, index)
	assign(g.Builder, g.segment, field(unsafe.Offsetof(layout.Segments)))
	assign(g.Builder, g.segmentsLeft, field(unsafe.Offsetof(layout.Count)))
	g.Loop(g.segmentsLeft, func() {
		g.Scalar(vec.Set, index, g.rows)
		g.loadPointers()
		increase(g.Builder, g.rows, g.rowsStride)
		g.Scalar(vec.Set, counter, g.segment)
		g.Scalar(vec.Set, index, vec.At(counter, 0))
		for i := range g.B.Operands {
			g.Scalar(vec.Plus, firstPointer+vec.R(i), vec.At(counter, 8+8*i))
		}
		g.AddTo(g.segment, vec.Imm(8+8*len(g.B.Operands)))
		skip := g.NewLabel()
		g.JumpIf(vec.Equal, g.rowOfA(0), vec.Imm(SkipSegment), skip)
		g.sumSegment()
		g.Bind(skip)
	})
}

// finish runs the epilogue, unless the sums are to be resumed.
func (g *generator) finish() {
	done := g.NewLabel()
	if g.Resumable {
		g.carry(done)
	}
	g.Epilogue.place(g.Builder, counter, g.out, g.Columns).
		apply(g.Builder, g.block, g.Rows, func(point int) emit.Value { return g.block.Held(vec.V(point)) })
	g.Bind(done)
}

// carry adds the sums of earlier blocks. If more follow, it keeps the total and jumps.
func (g *generator) carry(suspended vec.Label) {
	partial := field(unsafe.Offsetof(layout.Partial))
	sums, bytes := g.Rows*g.vectors, 4*g.lanes
	fresh, complete := g.NewLabel(), g.NewLabel()
	g.Scalar(vec.Set, index, partial)
	g.AddTo(partial, vec.Imm(sums*bytes))
	g.JumpIf(vec.Equal, field(unsafe.Offsetof(layout.Resume)), vec.Imm(0), fresh)
	for v := range sums {
		g.Binary(g.addition(), vec.V(v), vec.V(v), g.VectorAt(vec.At(index, v*bytes)))
	}
	g.Bind(fresh)
	g.JumpIf(vec.Equal, field(unsafe.Offsetof(layout.Suspend)), vec.Imm(0), complete)
	for v := range sums {
		g.Store(vec.At(index, v*bytes), tensor.S32, vec.V(v), g.lanes)
	}
	g.Jump(suspended)
	g.Bind(complete)
}
