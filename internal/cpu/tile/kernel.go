package tile

import (
	"cmp"
	"unsafe"

	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/cpu/jit"
	"github.com/godnn/godnn/internal/cpu/vec"
)

// Spec describes a [Kernel].
type Spec struct {
	ISA           vec.ISA
	Product       Product
	Rows, Columns int
	StepA         int // bytes from one word of A to the next
	// B is Direct, or else of Floats and decoded in registers, which allows [MaxDecodedRows].
	B Source
	// FlipsB inverts the top bit of each byte of B.
	FlipsB bool
	// Sharers is about how many times less is prefetched than is read of B, or 0 for no prefetching.
	Sharers int
	// Stride, if set, makes a direct B several streams, which fetches it from memory faster than one. A segment then
	// begins with [Streams] runs of so many words, which the kernel takes side by side, and does not prefetch.
	Stride int
	// Multiple, if set, divides the number of elements in every segment, which may spare the code for a rest.
	Multiple int
	// Each of these adds the code for some fields of [Args], which short sums are faster without.
	Segmented, Resumable, ShiftsA bool
	// SkipsRows lets a segment leave out the rows whose pointer is 0. It needs a direct B without a Stride.
	SkipsRows bool
	// Groups, if set, needs a direct B of one vector, and allows [MaxGroupedRows].
	Groups Groups

	Epilogue *Epilogue
}

// Streams is the number of runs that a kernel with a Stride takes side by side.
const Streams = 4

// SkipSegment stands in a table for the rows of a segment that adds nothing.
const SkipSegment = 1

// MaxDecodedRows is the height of the tallest tile that leaves registers for decoding B.
const MaxDecodedRows = 4

// Kernel computes tiles, one below the other, and for each of them panels, one beside the other.
type Kernel struct {
	code                    *jit.Code
	step, stride, unrolling int
}

// Args is the argument block of a [Kernel]. A call uses up Tiles, and moves Table, Partial, Ahead and Out on to the
// tile that follows.
type Args struct {
	Tiles, Panels int
	// Table has an entry for each tile. It holds the address of the next entry, the distance in bytes between the
	// lists of row pointers that follow, and those lists: one for all segments if the distance is 0, or else one for
	// each. A segment whose list starts with [SkipSegment] is left out.
	Table uintptr
	// Segments lists, for each of Count segments, what to add to the pointers of A and to each of those of B.
	// Without Spec.Segmented there is one, which adds nothing and is never skipped.
	Segments uintptr
	Count    int

	// With Resume set to 1, the sums at Partial are added. With Suspend set, they go there, and no epilogue runs.
	Partial         uintptr
	Resume, Suspend int

	// Prefetching starts at Ahead for the first tile and panel, and that much further on for each later one.
	Ahead                       uintptr
	AheadPerTile, AheadPerPanel int

	B           [MaxSources]uintptr
	PanelStride [MaxSources]int
	// With Spec.ShiftsA each panel has its own A: the first ShiftA bytes from what the table says.
	ShiftA, PanelStrideA int

	steps, rounds, rest, aheadPerStep, aheadPerRound int

	Out [MaxOutputs]uintptr // for the operands of the epilogue
}

// Request makes k the kernel for a description, once [vec.SharedAll] has served the result.
func (k *Kernel) Request(s Spec) vec.Request {
	s.Sharers = min(s.Sharers, 4)
	key := AppendKey(append(make([]byte, 0, 256), "tile"...), int(s.Product), s.Rows, s.Columns, s.StepA, s.Sharers, s.Stride,
		ints.Bit(s.Segmented), ints.Bit(s.Resumable), ints.Bit(s.ShiftsA), ints.Bit(s.hasRest()),
		ints.Bit(s.FlipsB), ints.Bit(s.SkipsRows), s.Groups.Columns, s.Groups.Words)
	k.step, k.stride, k.unrolling = s.B.Step(s.Product), s.Stride, s.unrolling()
	return vec.Request{
		Key: s.Epilogue.AppendKey(s.B.appendKey(key)), Generate: func(b vec.Builder) { generate(b, s) }, Code: &k.code,
	}
}

// Prepare sets how many elements each segment has. A last, partial step is taken whole.
// It also spreads the prefetching of some bytes over the work on one tile and panel.
func (k Kernel) Prepare(args *Args, elements, aheadBytes int) {
	args.steps = ints.CeilDiv(elements, k.step)
	args.rounds = cmp.Or(k.stride, args.steps/k.unrolling)
	args.rest = args.steps - args.rounds*k.unrolling
	args.aheadPerRound = ints.CeilDiv(aheadBytes, max(args.rounds*args.Count, 1))
	args.aheadPerStep = ints.CeilDiv(args.aheadPerRound, k.unrolling)
}

// unrolling returns the number of steps in a round of the inner loop.
func (s Spec) unrolling() int {
	const longStep, largeTile = 8, 16 // elements, and vectors
	switch {
	case s.Groups.Words > 0:
		return s.Groups.Words
	case s.B.Step(s.Product) >= longStep:
		return 1
	case s.Rows*ints.CeilDiv(s.Columns, s.ISA.Lanes()) >= largeTile:
		return 2
	}
	return Streams
}

// hasRest reports whether steps may be left after the last round.
func (s Spec) hasRest() bool {
	return s.unrolling() > 1 && (s.Stride > 0 || s.Multiple == 0 || s.Multiple%(s.unrolling()*s.B.Step(s.Product)) != 0)
}

// Run calls the kernel.
func (k Kernel) Run(args *Args) { k.code.Call(unsafe.Pointer(args)) }

// EvenTable fills a table for tiles of some rows that are evenly spaced, and returns what is left of it.
func EvenTable(table []uintptr, first uintptr, stride, rows, tiles int) []uintptr {
	for range tiles {
		for i := range rows {
			table[2+i] = first
			first += uintptr(stride)
		}
		table[0], table[1] = Address(table)+uintptr(8*(2+rows)), 0
		table = table[2+rows:]
	}
	return table
}

// Address returns where a slice starts, which must be on the heap.
func Address[T any](s []T) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(s))) }
