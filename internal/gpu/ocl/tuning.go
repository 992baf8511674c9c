package ocl

import (
	"slices"

	"github.com/godnn/godnn/internal/kernel"
)

// mostLanes bounds the points that a work-item takes side by side, and so the size of its code.
const mostLanes = 16

// tuning holds every size and threshold.
type tuning struct {
	suffix string // of the dispatch's name

	group         int // work-items in a group, outside products
	rowGroup      int // in one whose subgroups cache their rows
	slidePoints   int // neighbouring results that a work-item of a window computes
	largestGroup  int // for rows that would otherwise not stay in registers
	itemsPerUnit  int // work-items that keep a compute unit's loads in flight
	mapPoints     int // for each work-item
	longMap       int // points from which a second launch for an odd end pays
	transposeArea int
	steps         int // chunks that a work-item of a reduction loads at once
	cachedPoints  int // of a row, that a work-item keeps in registers
	unsharedRow   int // the most points of a softmax that one group takes
	heldRow       int // and that several keep in their registers together
	lagBytes      int // that the groups on a compute unit have read, but not yet summed
	splitSteps    int // chunks for each work-item from which more launches pay
	stagedRow     int // the most points of a row that passes through local memory with its neighbours
	narrowSide    int // the longest side of a product that is bound by memory
	narrowRows    int // of the long operand, that a work-item of such a product takes together
	narrowFolds   int // the sums that it keeps
	stageGroup    int // work-items in a group that runs whole loops
	matVecRows    int // the longest short side of a product that such groups take
	matVecGroups  int // of those on a compute unit
	matVecSteps   int // chunks of the matrix that a work-item has in flight
	wideShare     int // bytes of the matrix from which a group takes a whole compute unit
	queuedShare   int // those of each group, if a compute unit has many times as much
	queryGroup    int // work-items in a group of attention with few queries
	queryKeys     int // the keys that a subgroup of it loads at once, for one query
	unsplitBytes  int // of keys and values, that one group reads in less time than a second launch takes
}

var usual = tuning{
	group: 256, rowGroup: 128, largestGroup: 1024, itemsPerUnit: 1024,
	mapPoints: 8, longMap: 1 << 22, transposeArea: 2048, slidePoints: 4,
	steps: 4, cachedPoints: 32, splitSteps: 32, narrowSide: 8, narrowRows: 4, narrowFolds: 16,
	stagedRow: 127, unsharedRow: 1 << 14, heldRow: 1 << 17, lagBytes: 80 << 10,
	stageGroup: 512, matVecRows: 4, matVecGroups: 1, matVecSteps: 8, wideShare: 48 << 10, queuedShare: 256 << 10,
	queryGroup: 512, queryKeys: 4, unsplitBytes: 256 << 10,
}

// matrixTiles serve products whose folded points lie along one axis. Speeds were measured on an H100.
var matrixTiles = []tile{
	{Rows: 128, Columns: 64, Depth: 16, ItemRows: 8, ItemColumns: 8, Eager: true, resident: 3, speed: 1},
	{Rows: 128, Columns: 128, Depth: 8, ItemRows: 8, ItemColumns: 8, Eager: true, resident: 2, speed: 0.98},
	{Rows: 64, Columns: 64, Depth: 16, ItemRows: 8, ItemColumns: 4, Eager: true, resident: 4, speed: 0.92},
	{Rows: 32, Columns: 32, Depth: 16, ItemRows: 4, ItemColumns: 4, Eager: true, resident: 8, speed: 0.74},
}

// windowTiles leave registers for the coordinates of a convolution.
var windowTiles = []tile{
	{Rows: 128, Columns: 128, Depth: 8, ItemRows: 8, ItemColumns: 8, resident: 2, speed: 1},
	{Rows: 128, Columns: 64, Depth: 8, ItemRows: 8, ItemColumns: 8, resident: 4, speed: 0.9},
	{Rows: 64, Columns: 64, Depth: 16, ItemRows: 8, ItemColumns: 4, resident: 3, speed: 0.85},
	{Rows: 32, Columns: 32, Depth: 16, ItemRows: 4, ItemColumns: 4, resident: 6, speed: 0.68},
}

// tunedTiles are the fastest or much slower, as the epilogue sways the compiler, so only timing can choose them.
var tunedTiles = []tile{
	{Rows: 128, Columns: 128, Depth: 8, ItemRows: 16, ItemColumns: 8, resident: 2, speed: 1},
	{Rows: 128, Columns: 128, Depth: 16, ItemRows: 16, ItemColumns: 8, resident: 2, speed: 1},
}

// CPU runtimes take seconds for a build, and gain nothing from a choice of tiles.
var cpuTiles = []tile{{Rows: 64, Columns: 64, Depth: 16, ItemRows: 8, ItemColumns: 4, resident: 1, speed: 1}}

// A variant is a departure from the usual tuning, which is worth timing on a device.
type variant struct {
	name   string
	change func(*tuning)
}

var (
	smallGroups = variant{"small-groups", func(t *tuning) { t.group, t.rowGroup = t.group/2, t.rowGroup/2 }}
	fewSteps    = variant{"few-steps", func(t *tuning) { t.steps, t.cachedPoints = t.steps/2, t.cachedPoints/2 }}
	manyItems   = variant{"many-items", func(t *tuning) { t.itemsPerUnit *= 4 }}

	mapVariants = []variant{
		smallGroups,
		{"few-points", func(t *tuning) { t.mapPoints, t.transposeArea = t.mapPoints/2, t.transposeArea/2 }},
		{"many-points", func(t *tuning) { t.mapPoints, t.transposeArea = t.mapPoints*2, t.transposeArea*2 }},
	}
	reductionVariants = []variant{smallGroups, fewSteps, manyItems}
	windowVariants    = []variant{smallGroups, {"short-slides", func(t *tuning) { t.slidePoints /= 2 }}}
	narrowVariants    = []variant{smallGroups, fewSteps, manyItems, {"one-row", func(t *tuning) { t.narrowRows = 1 }}}
	matVecVariants    = []variant{
		{"many-groups", func(t *tuning) { t.matVecGroups *= 2 }},
		{"many-groups-few-steps", func(t *tuning) { t.matVecGroups, t.matVecSteps = 2*t.matVecGroups, t.matVecSteps/2 }},
	}
)

// vary offers some variants, and adopts the one that the request asks for.
func (p *planner) vary(variants []variant) {
	p.dispatch.Variants = 1 + len(variants)
	if 0 < p.Variant && p.Variant <= len(variants) {
		v := variants[p.Variant-1]
		v.change(&p.tuning)
		p.suffix = ":" + v.name
	}
}

// tiles returns those that a product may choose from, and offers each as a variant.
func (p *planner) tiles(c kernel.Contraction) []tile {
	tiles := matrixTiles
	if len(c.K) > 1 || len(c.Bounds) > 0 {
		tiles = windowTiles
	}
	variants := slices.Concat(tiles, tunedTiles)
	p.dispatch.Variants = 1 + len(variants)
	switch {
	case 0 < p.Variant && p.Variant <= len(variants):
		return variants[p.Variant-1 : p.Variant]
	case p.Device.IsCPU:
		return cpuTiles
	}
	return tiles
}
