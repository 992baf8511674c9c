package ocl

import (
	"errors"
	"fmt"
	"math"

	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/gpu/clgen"
	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/internal/kernel/expr"
)

type contractionKernel struct {
	*clgen.Builder
	Product               product
	Batch                 []int
	RowTiles, ColumnTiles int
	First, End            string // the group's folded points
	Epilogue              *clgen.Body
	RunGroup              int // the axis that numbers the runs of the rows, if the kernel tiles those
}

// Local returns the elements of local memory. The sums pass through it on their way to the epilogue.
func (t tile) Local() int { return max(t.Buffered(), quad*t.Down()*(quad*t.Across()+quad)) }

// contraction plans a tiled product.
func (p *planner) contraction(l *kernel.Loop) error {
	c, ok := l.Contraction()
	if !ok {
		return errNoContraction
	}
	if len(c.M) == 0 {
		return errors.New("one operand is a vector")
	}
	// The epilogue runs along the columns, so they are the side along which the result lies in memory.
	boundsOfA, boundsOfB := l.Bounds, []kernel.Bound(nil)
	if last(c.M) > last(c.N) && !l.KeepsRuns() {
		c.M, c.N, c.A, c.B, boundsOfA, boundsOfB = c.N, c.M, c.B, c.A, nil, l.Bounds
	}
	batch, m := c.Matrices()
	n, depth := l.Volume(c.N), l.FoldedPoints()
	if l.KeepsRuns() && (!c.HasRunsOfRows() || l.Volume(c.M) <= p.narrowSide) {
		return errors.New("the runs are too short for tiles, or are not the rows")
	}
	t, parts := p.chooseTile(p.tiles(c), batch, m, n, depth)
	if parts == 0 {
		return errors.New("no tile fits the device")
	}
	k := contractionKernel{Batch: c.Batch, RowTiles: ints.CeilDiv(m, t.Rows), ColumnTiles: ints.CeilDiv(n, t.Columns)}
	var rest []*kernel.Loop
	part := -1
	if parts > 1 {
		p.name(fmt.Sprintf("contraction:%v:split", t))
		part = len(l.Axes)
		k.Batch = append([]int{part}, k.Batch...)
		l, rest = p.split(l, parts)
	}
	p.name(fmt.Sprintf("contraction:%v", t))
	b := p.productBuilder(l)
	k.Builder, k.First, k.End = b, "0", b.Int("depth", depth)
	if parts > 1 {
		share := b.Int("share", ints.CeilDiv(ints.CeilDiv(depth, t.Depth), parts)*t.Depth)
		k.First, k.End = fmt.Sprintf("i%d * %s", part, share), fmt.Sprintf("min(first + %s, %s)", share, k.End)
	}
	if l.FoldsRuns() {
		k.First, k.End = b.RunRange(part)
	} else if l.KeepsRuns() {
		b.TilesRuns, k.RunGroup, k.RowTiles = true, l.Ragged.Group, b.RunTiles(t.Rows)
	}
	rows := newOperand(b, t, "a", t.Rows, c.A, inMemoryOrder(b, c.A, c.M), c.K)
	columns := newOperand(b, t, "b", t.Columns, c.B, c.N, c.K)
	rows.Bounds, columns.Bounds = boundsOfA, boundsOfB
	k.Product = product{t, rows.Type, "sums", []*operand{rows, columns}, rows, columns}
	k.Epilogue = b.Storing(lanesFor(b, last(c.N), 2*quad, touched(b, l.Stores)),
		clgen.Given{expr.Fold(0, c.A.Type()): "sum[e]"}, l.Stores)
	if err := p.launch(b, "contract", k, l.Volume(k.Batch)*k.RowTiles*k.ColumnTiles, t.Group()); err != nil {
		return err
	}
	if t.registers() < clgen.MostRegisters {
		p.limitRegisters(t.registers())
	}
	return p.loops(rest)
}

// chooseTile returns the tile, and the number of parts of K, with the least estimated time. With no tile that the
// device can run, there are no parts.
func (p *planner) chooseTile(tiles []tile, batch, m, n, depth int) (best tile, parts int) {
	const shortestPart = 64
	least := math.Inf(1)
	for _, t := range tiles {
		if 4*t.Local() > p.Device.LocalBytes {
			t.Depth /= 2
		}
		if 4*t.Local() > p.Device.LocalBytes || t.Group() > p.Device.MaxGroupSize {
			continue
		}
		for split := 1; split == 1 || depth/split >= shortestPart; split += max(split/4, 1) {
			if time := p.estimate(t, batch, m, n, depth, split); time < least {
				best, parts, least = t, split, time
			}
		}
	}
	return best, parts
}

// estimate returns a time, in that of one multiply-add on a compute unit.
func (p *planner) estimate(t tile, batch, m, n, depth, parts int) float64 {
	const (
		fixedDepth   = 48 // folded points that take as long as a group's start and epilogue
		launchTime   = 5e5
		partialsTime = 60 // to write one partial sum and read it back
	)
	units := p.Device.ComputeUnits
	groups := float64(ints.CeilDiv(batch*ints.CeilDiv(m, t.Rows)*ints.CeilDiv(n, t.Columns)*parts, units)) // on the busiest unit
	resident := float64(t.resident)
	if groups > resident && resident == 2 { // pairs finish together, so a last wave is not spread evenly
		groups = (groups + resident*math.Ceil(groups/resident)) / 2
	}
	busy := math.Sqrt(min(groups/resident, 1)) // fewer groups hide fewer latencies
	time := groups * float64(t.Rows*t.Columns*(ints.CeilDiv(depth, parts)+fixedDepth)) / (t.speed * busy)
	if parts > 1 {
		time += launchTime + partialsTime*float64(batch*m*n)*float64(parts)/float64(units)
	}
	return time
}
