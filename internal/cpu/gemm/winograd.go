package gemm

import (
	"cmp"
	"fmt"
	"slices"
	"unsafe"

	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/cpu/sched"
	"github.com/godnn/godnn/internal/cpu/tile"
	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/internal/kernel/expr"
	"github.com/godnn/godnn/tensor"
)

// winograd runs a 3x3 convolution as one matrix product for each of 36 points, whose rows are the patches.
//
// The weights keep their usual packing, and are transformed in the cache as they are needed. Stored transformed they
// would be four times as large, and fetching that much takes longer.
type winograd struct {
	*problem
	lines
	source, weights kernel.View
	sides           [2]side // down and across
	images          []int
	channels, width int
	depth           int // the channels in a block of the sum

	grid      grid
	partition partition
	// sharesInputs says that a first phase transforms all inputs, because several parts need each of them.
	sharesInputs bool

	epilogue    *tile.Epilogue
	ofInputs    tile.Transform[tile.InputArgs]
	ofWeights   tile.Transform[tile.WeightsArgs]
	ofProducts  [2]tile.Transform[tile.OutputArgs] // for whole panels, and for the last
	first, next kernels                            // for the first block of the sum, and for the others

	table, inputs, packed, products int // offsets in private memory
}

// side is one spatial dimension.
type side struct {
	axis         int
	tapStride    int // in the weights
	offset, size int // as in a bound
	patches      int
}

func (s *side) contains(index int) bool { return uint(index) < uint(s.size) }

// Rough cycles for one vector of each transform.
const inputCycles, weightsCycles, outputCycles = 100, 70, 130

// asWinograd recognizes a convolution that the algorithm applies to, and is faster for.
func (p *problem) asWinograd() (*winograd, bool) {
	if !p.Winograd || p.product != tile.Floats || p.a.Op() != expr.OpInput || p.b.Op() != expr.OpInput || len(p.batch) > 0 {
		return nil, false
	}
	w := &winograd{problem: p, source: p.Views[p.a.Index()], weights: p.Views[p.b.Index()], channels: p.size(p.run), images: p.rows}
	w.width = blockOf(w.weights, p.column).Size
	if len(w.weights.Blocks) != 1 || w.width%p.ISA.Lanes() != 0 || w.weights.Strides[p.run] != w.width ||
		w.source.Strides[p.run] != 1 || len(p.taps) < 1 || len(p.taps) > 2 ||
		slices.ContainsFunc(p.taps, func(tap int) bool { return p.size(tap) != tile.Taps }) {
		return nil, false
	}
	for i, tap := range p.taps {
		if !w.findSide(i, tap, w.source.Strides[tap], w.weights.Strides[tap]) {
			return nil, false
		}
	}
	// Without padding, the taps across have merged with the channels.
	if len(p.taps) == 1 {
		if w.channels /= tile.Taps; p.size(p.run)%tile.Taps != 0 || !w.findSide(1, p.run, w.channels, w.channels*w.width) {
			return nil, false
		}
	}
	patches := p.Volume(w.images) * w.sides[0].patches * w.sides[1].patches
	w.lines = newLines(patches, tile.MaxRows(p.ISA, tile.Floats, w.width/p.ISA.Lanes()))
	w.chooseBlocks()
	direct := float64(p.Volume(p.rows)*w.grid.panels*w.width/p.ISA.Lanes()) * float64(p.Volume(p.Folded())) / 2
	const margin = 1.15
	return w, !p.IsBounded(p.run) && w.channels >= p.ISA.Lanes() && w.channels*4 <= int(unsafe.Sizeof(padding)) &&
		margin*w.grid.cycles(w.partition, 1) < direct
}

// findSide looks for the axis of the rows that moves through the source as a tap does, or the opposite way.
func (w *winograd) findSide(i, tap, stride, tapStride int) bool {
	found := slices.IndexFunc(w.images, func(axis int) bool { return ints.Abs(w.source.Strides[axis]) == ints.Abs(stride) })
	if found < 0 || stride == 0 {
		return false
	}
	axis, last := w.images[found], tile.Taps-1
	direction := stride / w.source.Strides[axis]
	s := side{
		axis: axis, tapStride: direction * tapStride, size: w.size(axis) + last,
		patches: ints.CeilDiv(w.size(axis), tile.Patch),
	}
	first := last * ints.Bit(direction < 0)
	w.source.Offset, w.weights.Offset = w.source.Offset+first*stride, w.weights.Offset+first*tapStride
	for _, b := range w.Bounds {
		if b.Kept == axis || b.Folded == tap {
			if b.Kept != axis || b.Folded != tap || b.KeptStep != 1 || b.FoldedStep != direction {
				return false
			}
			s.offset = b.Offset - first
			s.size = min(b.Size, s.offset+s.size)
		}
	}
	w.sides[i], w.images = s, ints.Without(w.images, axis)
	return true
}

// chooseBlocks lets a block of transformed weights, and the products of a part, share the second-level cache.
func (w *winograd) chooseBlocks() {
	lanes, pointBytes := w.ISA.Lanes(), 4*tile.Points*w.width
	w.depth = ints.RoundUp(evenShare(w.channels, max(w.L2/3/pointBytes/lanes, 1)*lanes), lanes)
	blocks, vectors := ints.CeilDiv(w.channels, w.depth), float64(w.width/lanes)
	const blockCycles = 3
	w.grid = grid{
		batch: 1, tiles: w.tiles, panels: ints.CeilDiv(w.size(w.column), w.width),
		mostTiles: max(w.L2/3/(w.height*pointBytes), 1), mostPanels: w.size(w.column),
		product: float64(w.height) * vectors * (tile.Points*(float64(w.channels)/2+float64(blockCycles*blocks)) + outputCycles),
		fetchA:  float64(w.height*w.channels/lanes) * inputCycles,
		fetchB:  vectors * float64(w.channels) * weightsCycles,
	}
	w.partition = w.grid.partition(w.Threads)
	// Cores pass lines to one another slowly, so each transforms its own inputs unless that is much of its work.
	repeats := w.partition.columnParts
	if w.partition.rowParts == 1 {
		repeats = min(repeats, w.Threads)
	}
	const bearable = 0.15
	w.sharesInputs = repeats > 1 && w.partition.rowParts <= 2*w.Threads &&
		float64(repeats)*w.grid.fetchA > bearable*float64(w.grid.panels)*w.grid.product
}

// pointStride returns the bytes from one point's weights to the next's. It is no multiple of the cache's ways.
func (w *winograd) pointStride() int { return 4*w.width*w.depth + 64 }

// patchBytes returns the size of one block of one patch's inputs.
func (w *winograd) patchBytes() int { return 4 * tile.Points * w.depth }

func (w *winograd) generate() error {
	var errs [7]error
	lanes := w.ISA.Lanes()
	w.epilogue, errs[0] = tile.NewEpilogue(w.Stores, func(view int) tile.Operand {
		return operand(w.Views[view], w.Views[view].Strides[w.sides[1].axis], w.column)
	})
	w.ofInputs, errs[1] = tile.NewInputTransform(w.ISA, w.source.Type, w.channels%lanes, w.depth)
	w.ofWeights, errs[2] = tile.NewWeightsTransform(w.ISA, w.weights.Type, w.pointStride())
	for last, columns := range []int{w.width, w.size(w.column) % w.width} {
		if columns > 0 && errs[0] == nil {
			w.ofProducts[last], errs[3+last] = tile.NewOutputTransform(w.ISA, w.epilogue, columns, w.width)
		}
	}
	products := tile.Operand{Type: tensor.F32, Row: tile.Points * w.width, Column: 1}
	spec := tile.Spec{ISA: w.ISA, StepA: 4, B: tile.Packed(w.width), Sharers: 4, ShiftsA: true, Epilogue: storing(sum, products)}
	if w.first, errs[5] = newKernels(spec, w.lines, w.width, w.width); w.channels > w.depth {
		spec.Epilogue = storing(sum.Add(input(0)), products)
		w.next, errs[6] = newKernels(spec, w.lines, w.width, w.width)
	}
	return cmp.Or(errs[:]...)
}

func (w *winograd) plan() (*sched.Job, error) {
	result := &sched.Job{Name: fmt.Sprintf("contraction:%dx%d:winograd", w.height, w.width)}
	tiles, inputBytes := ints.CeilDiv(w.tiles, w.partition.rowParts), ints.CeilDiv(w.channels, w.depth)*w.patchBytes()
	var private sched.Arena
	w.table, w.packed = private.Take(8*tiles*(2+w.height)), private.Take(tile.Points*w.pointStride())
	w.products = private.Take(4 * tiles * w.height * tile.Points * w.width)
	if w.sharesInputs {
		const cyclesPerNano = 3
		tasks := w.Tasks(w.length, float64(w.tiles)*w.grid.fetchA/cyclesPerNano)
		result.Shared = w.length * inputBytes
		result.Phases = []sched.Phase{{Tasks: tasks, Run: func(worker *sched.Worker, task int) {
			first, end := sched.Split(w.length, tasks, task)
			w.transformInputs(worker, first, end, uintptr(worker.Shared)+uintptr(first*w.patchBytes()), w.length)
		}}}
	} else {
		w.inputs = private.Take(tiles * w.height * inputBytes)
	}
	result.Private = int(private)
	result.Phases = append(result.Phases, sched.Phase{Tasks: w.partition.tasks, Run: func(worker *sched.Worker, task int) {
		for index, end := w.grid.parts(w.partition, task); index < end; index++ {
			w.runPart(worker, w.grid.part(w.partition, index))
		}
	}})
	return result, w.generate()
}

// corner sets a point to the first result of a patch.
func (w *winograd) corner(point []int, patch int) {
	for _, s := range slices.Backward(w.sides[:]) {
		point[s.axis], patch = patch%s.patches*tile.Patch, patch/s.patches
	}
	w.Locate(point, w.images, patch)
}

// transformInputs writes some patches, as [block][rows][point][depth].
func (w *winograd) transformInputs(worker *sched.Worker, first, end int, to uintptr, rows int) {
	var args tile.InputArgs
	var point [maxAxes]int
	down, across, lanes, bytes := w.sides[0], w.sides[1], w.ISA.Lanes(), w.source.Type.Bytes(1)
	lineBytes, pixelBytes := bytes*w.source.Strides[down.axis], bytes*w.source.Strides[across.axis]
	for patch := first; patch < end; patch++ {
		w.corner(point[:], patch)
		origin, top, left := address(worker, &w.source, point[:]), point[down.axis]+down.offset, point[across.axis]+across.offset
		for y := range tile.Span {
			for x := range tile.Span {
				pixel := origin + uintptr(y*lineBytes+x*pixelBytes)
				if !down.contains(top+y) || !across.contains(left+x) {
					pixel = uintptr(unsafe.Pointer(&padding))
				}
				args.Pixels[y*tile.Span+x] = pixel
			}
		}
		args.To = to + uintptr((patch-first)*w.patchBytes())
		for channel := 0; channel < w.channels; channel += w.depth {
			count := min(w.depth, w.channels-channel)
			args.First, args.Vectors, args.Rest = bytes*channel, count/lanes, ints.Bit(count%lanes != 0)
			w.ofInputs.Run(&args)
			args.To += uintptr(rows * w.patchBytes())
		}
	}
}

func (w *winograd) runPart(worker *sched.Worker, p part) {
	b, private := w.band(p.firstTile, p.endTile), uintptr(worker.Private)
	inputs, rows := uintptr(worker.Shared)+uintptr(b.firstRow*w.patchBytes()), w.length
	if !w.sharesInputs {
		inputs, rows = private+uintptr(w.inputs), b.rows()
		if contents := [2]int{b.firstRow, b.end}; worker.Memo != contents {
			worker.Memo = contents
			w.transformInputs(worker, b.firstRow, b.end, inputs, rows)
		}
	}
	table := sched.Slice[uintptr](worker.Private, w.table, b.tableWords())
	args := tile.Args{Panels: tile.Points, PanelStrideA: 4 * w.depth}
	args.B[0], args.PanelStride[0] = private+uintptr(w.packed), w.pointStride()
	var point [maxAxes]int
	for panel := p.firstPanel; panel < p.endPanel; panel++ {
		point[w.column] = panel * w.width
		weights, bytes := address(worker, &w.weights, point[:]), w.weights.Type.Bytes(1)
		for channel := 0; channel < w.channels; channel += w.depth {
			count := min(w.depth, w.channels-channel)
			w.transformWeights(weights+uintptr(bytes*channel*w.width), count, args.B[0])
			// Each block prefetches its share of the next panel.
			args.Ahead = weights + uintptr(bytes*(w.weights.Strides[w.column]+tile.Taps*tile.Taps*channel*w.width))
			args.AheadPerPanel = bytes * tile.Taps * tile.Taps * count * w.width / tile.Points
			args.Table = b.fillTable(table, inputs+uintptr(channel/w.depth*rows*w.patchBytes()), w.patchBytes())
			args.Out[0] = private + uintptr(w.products)
			k := &w.next
			if channel == 0 {
				k = &w.first
			}
			k.run(&args, b, 0, count, args.AheadPerPanel)
		}
		w.transformProducts(worker, b, panel)
	}
}

func (w *winograd) transformWeights(from uintptr, channels int, to uintptr) {
	args := tile.WeightsArgs{Vectors: channels * w.width / w.ISA.Lanes(), To: to}
	for i := range args.Taps {
		args.Taps[i] = from + uintptr(w.weights.Type.Bytes(1)*(i/tile.Taps*w.sides[0].tapStride+i%tile.Taps*w.sides[1].tapStride))
	}
	w.ofWeights.Run(&args)
}

func (w *winograd) transformProducts(worker *sched.Worker, b band, panel int) {
	var args tile.OutputArgs
	var point [maxAxes]int
	down, across := w.sides[0].axis, w.sides[1].axis
	point[w.column] = panel * w.width
	for i, view := range w.epilogue.Used {
		args.LineStride[i] = w.epilogue.Operands[i].Bytes(w.Views[view].Strides[down])
	}
	columns := min(w.width, w.size(w.column)-point[w.column])
	productsOf := func(row int) []float32 {
		return sched.Slice[float32](worker.Private, w.products+4*row*tile.Points*w.width, tile.Points*w.width)
	}
	finiteWeights := w.hadFiniteWeights(productsOf(0), columns)
	for row := range b.rows() {
		w.corner(point[:], b.firstRow+row)
		args.Vectors = ints.CeilDiv(columns, w.ISA.Lanes())
		if products := productsOf(row); !finiteWeights || !w.hadFiniteInputs(products) {
			w.convolveDirectly(worker, point[:], products, columns)
			args.Vectors = 0
		}
		for i, view := range w.epilogue.Used {
			args.Out[i] = address(worker, &w.Views[view], point[:])
		}
		args.From = uintptr(worker.Private) + uintptr(w.products+4*row*tile.Points*w.width)
		args.Lines, args.Pixels = min(tile.Patch, w.size(down)-point[down]), min(tile.Patch, w.size(across)-point[across])
		w.ofProducts[ints.Bit(panel == w.size(w.column)/w.width)].Run(&args)
	}
}
