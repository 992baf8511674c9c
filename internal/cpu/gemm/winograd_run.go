package gemm

import (
	"slices"
	"unsafe"

	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/cpu/sched"
	"github.com/godnn/godnn/internal/cpu/tile"
)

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
			w.ofInputs.Call(&args)
			args.To += uintptr(rows * w.patchBytes())
		}
	}
}

func (w *winograd) runPart(worker *sched.Worker, p part) {
	b := w.rowsOf(p)
	inputs, rows := uintptr(worker.Shared)+uintptr(b.firstRow*w.patchBytes()), w.length
	if !w.sharesInputs {
		inputs, rows = private(worker, w.inputs), b.rows()
		contents := [2]int{b.firstRow, b.endRow}
		if worker.Memo != contents {
			worker.Memo = contents
			w.transformInputs(worker, b.firstRow, b.endRow, inputs, rows)
		}
	}
	args := tile.Args{Panels: tile.Points, PanelStrideA: 4 * w.depth}
	args.B[0], args.PanelStride[0] = private(worker, w.packed), w.pointStride()
	var point [maxAxes]int
	for panel := p.firstPanel; panel < p.endPanel; panel++ {
		point[w.column] = panel * w.width
		weights, bytes := address(worker, &w.weights, point[:]), w.weights.Type.Bytes(1)
		for channel := 0; channel < w.channels; channel += w.depth {
			count := min(w.depth, w.channels-channel)
			w.transformWeights(weights+uintptr(bytes*channel*w.width), count, args.B[0])
			// Each block prefetches its share of the next panel.
			args.Prefetch = weights + uintptr(bytes*(w.weights.Strides[w.column]+tile.Taps*tile.Taps*channel*w.width))
			args.PrefetchPerPanel = bytes * tile.Taps * tile.Taps * count * w.width / tile.Points
			args.Table = b.fillTable(worker, w.table, inputs+uintptr(channel/w.depth*rows*w.patchBytes()), w.patchBytes())
			args.Out[0] = private(worker, w.products)
			k := &w.next
			if channel == 0 {
				k = &w.first
			}
			k.run(&args, b, 0, count, args.PrefetchPerPanel)
		}
		w.transformProducts(worker, b, panel)
	}
}

func (w *winograd) transformWeights(from uintptr, channels int, to uintptr) {
	args := tile.WeightsArgs{Vectors: channels * w.width / w.ISA.Lanes(), To: to}
	for i := range args.Taps {
		args.Taps[i] = from + uintptr(w.weights.Type.Bytes(1)*(i/tile.Taps*w.sides[0].tapStride+i%tile.Taps*w.sides[1].tapStride))
	}
	w.ofWeights.Call(&args)
}

func (w *winograd) transformProducts(worker *sched.Worker, b rowBlock, panel int) {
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
		products := productsOf(row)
		if !finiteWeights || !w.hadFiniteInputs(products) {
			w.convolveDirectly(worker, point[:], products, columns)
			args.Vectors = 0
		}
		for i, view := range w.epilogue.Used {
			args.Out[i] = address(worker, &w.Views[view], point[:])
		}
		args.From = tile.Address(products)
		args.Lines, args.Pixels = min(tile.Patch, w.size(down)-point[down]), min(tile.Patch, w.size(across)-point[across])
		w.ofProducts[ints.Bit(panel == w.size(w.column)/w.width)].Call(&args)
	}
}
