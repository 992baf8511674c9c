package tensorcore

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/gpu/clgen"
)

// tile is how a work-group takes its share of a contraction. contraction.cl draws it.
type tile struct {
	Rows, Columns    int
	Fragments        int // a warpgroup has this many blocks of 64 rows
	WarpgroupColumns int
	Stages           int
	MMAInFlight      int // see MMA_IN_FLIGHT in contraction.cl
	Occupancy        int // work-groups per multiprocessor, as registers and local memory allow
	Producers        int // warpgroups that only copy. Without them, those that multiply do
}

// Hopper has 227 KB of local memory per multiprocessor.
var wgmmaTiles = []tile{
	{128, 256, 1, 256, 4, 1, 1, 0},
	{128, 256, 1, 256, 4, 1, 1, 1},
	{128, 224, 1, 224, 5, 1, 1, 1},
	{128, 192, 1, 192, 5, 1, 1, 1},
	{128, 160, 1, 160, 5, 1, 1, 1},
	{128, 128, 1, 128, 6, 1, 1, 1},
	{192, 192, 1, 192, 4, 1, 1, 1},
	{192, 160, 1, 160, 5, 1, 1, 1},
	{192, 128, 1, 128, 5, 1, 1, 1},
	{128, 128, 2, 128, 3, 0, 2, 0},
	{128, 96, 2, 96, 3, 0, 2, 0},
	{128, 64, 2, 64, 3, 0, 3, 0},
	{128, 32, 2, 32, 3, 0, 3, 0},
	{64, 128, 1, 128, 3, 0, 3, 0},
	{64, 64, 1, 64, 3, 0, 4, 0},
	{64, 32, 1, 32, 8, 1, 2, 0},
}

// With fp8, each sum takes two registers.
var fp8Tiles = []tile{
	{128, 192, 1, 192, 5, 1, 1, 0},
	{128, 128, 1, 128, 6, 1, 1, 0},
	{128, 64, 2, 64, 3, 0, 3, 0},
	{64, 64, 1, 64, 3, 0, 4, 0},
	{64, 32, 1, 32, 8, 1, 2, 0},
}

// Some devices of sm_80 and later have only 99 KB.
var mmaTiles = []tile{
	{128, 128, 2, 64, 3, 0, 2, 0},
	{128, 64, 2, 64, 3, 0, 3, 0},
	{64, 64, 1, 64, 3, 0, 4, 0},
}

// Items returns the size of the work-group.
func (t tile) Items() int {
	return warpgroupItems * (t.Producers + t.Rows/(fragmentRows*t.Fragments)*t.Columns/t.WarpgroupColumns)
}

// spareRegisters returns those that the epilogue can load into, beside the sums.
func (t tile) spareRegisters() int {
	const forAddresses = 24
	return clgen.Registers(t.Items()*t.Occupancy) - t.Fragments*t.WarpgroupColumns/2 - forAddresses
}

// isTight reports whether the epilogue has to wait for its loads almost one by one.
func (t tile) isTight() bool { return t.spareRegisters() < 24 }

// Copiers returns the work-items that copy.
func (t tile) Copiers() int { return cmp.Or(t.Producers*warpgroupItems, t.Items()) }

// variant is a tile, and the number of parts that K is split into.
type variant struct {
	tile
	parts int
}

func (v variant) String() string {
	name := fmt.Sprintf("%dx%dx%d/%d", v.Rows, v.Columns, v.Stages, v.Items())
	if v.Producers > 0 {
		name += fmt.Sprint("p", v.Producers)
	}
	if v.parts > 1 {
		name += fmt.Sprint(":split", v.parts)
	}
	return name
}

// work is the size of a contraction, with K in slices.
type work struct {
	batch, m, n, slices, multiprocessors int
	decodes                              bool // B
	replayed                             bool
	addsResidual                         bool // or loads any other operand as large as the result
}

func (w work) tiles(t tile) int {
	return w.batch * ints.CeilDiv(w.m, t.Rows) * ints.CeilDiv(w.n, t.Columns)
}

// variants lists the ways to run some work, the most promising first.
func (w work) variants(tiles []tile) []variant {
	const fewestSlicesPerPart = 4
	fewestSlicesToSplit := 32
	if w.replayed {
		fewestSlicesToSplit = 2 * fewestSlicesPerPart
	}
	var all []variant
	for _, t := range tiles {
		// While one group waits for the codes that it has loaded, another has to work.
		if t.Columns >= 2*max(w.n, 64) || w.decodes && t.Occupancy == 1 {
			continue
		}
		if w.addsResidual && t.isTight() {
			continue
		}
		all = append(all, variant{t, 1})
		for _, together := range slices.Compact([]int{1, t.Occupancy}) {
			parts := min(w.multiprocessors*together/w.tiles(t), w.slices/fewestSlicesPerPart)
			if parts > 1 && w.slices >= fewestSlicesToSplit {
				all = append(all, variant{t, ints.CeilDiv(w.slices, ints.CeilDiv(w.slices, parts))})
			}
		}
	}
	all = slices.Compact(all)
	slices.SortStableFunc(all, func(a, b variant) int { return cmp.Compare(w.cycles(a), w.cycles(b)) })
	return all
}

// cycles estimates the time that the busiest multiprocessor takes.
func (w work) cycles(v variant) int {
	const (
		sumsPerCycle    = 32 // that a slice is added to
		bytesPerCycle   = 48 // from L2
		decodesPerCycle = 14
		storesPerCycle  = 16    // in the epilogue
		turn            = 350   // of one group, which finds its addresses and passes a barrier
		copying         = 64    // that neither another group nor a producer hides
		latency         = 900   // of a copy
		launch          = 16000 // of the kernel that adds the parts, which the host takes 9 µs to queue
		replayedLaunch  = 3000
	)
	tiles := ints.CeilDiv(w.tiles(v.tile)*v.parts, w.multiprocessors)
	together := min(tiles, v.Occupancy)
	slice := max(v.Rows*v.Columns/sumsPerCycle, (v.Rows+v.Columns)*rowBytes/bytesPerCycle,
		latency/(together*(v.Stages-1-v.MMAInFlight)), turn/together)
	if w.decodes {
		slice = max(slice, v.Columns*rowBytes/2/decodesPerCycle+latency/together)
	}
	if v.Occupancy == 1 && v.Producers == 0 {
		slice += copying
	}
	epilogue := v.Rows*v.Columns/storesPerCycle + latency*(1+ints.Bit(v.isTight()))
	cycles := tiles * (ints.CeilDiv(w.slices, v.parts)*slice + epilogue/together)
	if v.parts > 1 {
		extra := launch
		if w.replayed {
			extra = replayedLaunch
		}
		cycles += extra + 4*w.batch*w.m*w.n*v.parts/(bytesPerCycle/4*w.multiprocessors)
	}
	return cycles
}
