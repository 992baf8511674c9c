package clgen

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/internal/kernel/expr"
	"github.com/godnn/godnn/tensor"
)

// Lanes are Width neighbouring points along an axis, which one work-item takes together. Width is a power of two
// that divides both the size of the axis and the coordinate of the first lane. If they are Shifted, it divides the
// first lane's position in the view Leader instead, and the kernel has to peel the ends of the axis.
type Lanes struct {
	Axis, Width int
	Shifted     bool
	Leader      int
}

// Scalar is a single point.
var Scalar = Lanes{Axis: -1, Width: 1}

// Contiguous reports whether a view's lanes lie side by side, aligned to their size or to VectorBytes.
func (b *Builder) Contiguous(view int, lanes Lanes) bool {
	v := b.Views[view]
	if lanes.Width == 1 {
		return true
	}
	unit := min(lanes.Width, VectorBytes*8/v.Type.Bits())
	aligned := kernel.View{Strides: make([]int, len(v.Strides))}
	if lanes.Shifted {
		aligned = b.Views[lanes.Leader]
	}
	for axis, stride := range v.Strides {
		if axis != lanes.Axis && (stride-aligned.Strides[axis])%unit != 0 {
			return false
		}
	}
	const longestFetch = 8 * VectorBytes
	return b.Aligned && v.Strides[lanes.Axis] == 1 && (v.Offset-aligned.Offset)%unit == 0 && v.Step%unit == 0 &&
		v.Type.Bytes(lanes.Width) <= longestFetch
}

func (b *Builder) varies(view int, lanes Lanes) bool {
	return lanes.Width > 1 && b.Views[view].Moves(lanes.Axis)
}

func (b *Builder) lanePosition(view int, lanes Lanes) string {
	if !b.varies(view, lanes) {
		return b.Position(view)
	}
	return b.Position(view) + " + e * " + b.Stride(view, lanes.Axis)
}

// run is the lanes of one view, as they lie in an array of words. For four lanes of f16:
//
//	contiguous   | 0 1 | 2 3 |               one access
//	scattered    | 0 - | 1 - | 2 - | 3 - |   an access for each lane
//	broadcast    | 0 - |                     the view does not move along the lanes
type run struct {
	*Builder
	Lanes
	view, first int
	value       expr.Value // an input, or a gather whose lanes all take the same steps
	streams     bool
}

// scattered reports whether each lane takes an access, and whole words, of its own.
func (r run) scattered() bool { return r.varies(r.view, r.Lanes) && !r.Contiguous(r.view, r.Lanes) }

func (r run) bits() int { return r.Views[r.view].Type.Bits() }

// count returns the number of elements in one access.
func (r run) count() int {
	if r.varies(r.view, r.Lanes) && !r.scattered() {
		return r.Width
	}
	return 1
}

func (r run) wordsPerAccess() int { return (r.count()*r.bits() + 31) / 32 }

func (r run) words() int {
	if r.scattered() {
		return r.Width * r.wordsPerAccess()
	}
	return r.wordsPerAccess()
}

// lane returns the arguments with which the prelude's pack and unpack find lane e.
func (r run) lane(words string) string {
	switch {
	case r.scattered():
		return fmt.Sprintf("%s + %d + e * %d, 0, %d", words, r.first, r.wordsPerAccess(), r.bits())
	case r.count() == 1:
		return fmt.Sprintf("%s + %d, 0, %d", words, r.first, r.bits())
	}
	return fmt.Sprintf("%s + %d, e, %d", words, r.first, r.bits())
}

// move calls the prelude's fetch or flush for all lanes.
func (r run) move(function, words, further string) string {
	function, buffer := r.access(function, r.view)
	if _, isLocal := r.locals[r.Views[r.view].Buffer]; r.streams && !isLocal {
		function += "_once"
	}
	if r.scattered() {
		return fmt.Sprintf("UNROLL for (int e = 0; e < %d; e++) %s(%s + %d + e * %d, %s, %s, %d, 1);\n", r.Width,
			function, words, r.first, r.wordsPerAccess(), buffer, r.lanePosition(r.view, r.Lanes)+further, r.bits())
	}
	return fmt.Sprintf("%s(%s + %d, %s, %s, %d, %d);\n",
		function, words, r.first, buffer, r.Position(r.view)+further, r.bits(), r.count())
}

func (r run) fetch(words string) string {
	if r.value.Op() == expr.OpInput {
		return r.move("fetch", words, "")
	}
	statements, steps := r.Emit(nil, r.value.Args()[0])
	within, further := r.gathering(r.view, steps[0])
	return fmt.Sprintf("{\n%sUNROLL for (int w = 0; w < %d; w++) %s[%d + w] = 0;\nif (%s) %s}\n",
		statements, r.words(), words, r.first, within, r.move("fetch", words, further))
}

// flush stores the lanes. Those of a scatter must all take the same steps.
func (r run) flush(words string) string {
	l, ok := r.Kernel.(*kernel.Loop)
	if !ok || l.Scatter.IsZero() {
		return r.move("flush", words, "")
	}
	statements, steps := r.Emit(nil, l.Scatter)
	within, further := r.gathering(r.view, steps[0])
	return fmt.Sprintf("%sif (%s) %s", statements, within, r.move("flush", words, further))
}

// Body runs programs on some lanes in two steps, so that a kernel can have many loads in flight: it fetches their
// inputs into a private array of Words uints, and later computes from that array. Both steps need the coordinates
// of the first lane in scope.
type Body struct {
	Lanes
	Words int

	b       *Builder
	given   Given
	outputs []expr.Value
	stores  []kernel.Store
	inputs  []run
	streams bool
}

// Body returns the body that computes some outputs.
func (b *Builder) Body(lanes Lanes, given Given, outputs ...expr.Value) *Body {
	body := &Body{Lanes: lanes, b: b, given: maps.Clone(given), outputs: outputs}
	for _, v := range expr.Schedule(outputs...) {
		if body.fetches(v) {
			r := run{b, lanes, v.Index(), body.Words, v, false}
			body.inputs = append(body.inputs, r)
			body.Words += r.words()
		}
	}
	body.Words = max(body.Words, 1) // C has no empty arrays
	return body
}

// fetches reports whether a value is loaded in the first step.
func (body *Body) fetches(v expr.Value) bool {
	if v.Op() != expr.OpInput && v.Op() != expr.OpGather || body.given[v] != "" ||
		body.b.Views[v.Index()].Buffer == kernel.Counter {
		return false
	}
	varies := func(view int) bool { return body.b.varies(view, body.Lanes) }
	return len(expr.Folds(v.Args()...)) == 0 && !slices.ContainsFunc(expr.Inputs(v.Args()...), varies)
}

// Storing returns the body that runs some stores, and a map's check of its indices.
func (b *Builder) Storing(lanes Lanes, given Given, stores []kernel.Store) *Body {
	outputs := Values(stores)
	if l, ok := b.Kernel.(*kernel.Loop); ok && !l.BadIndex.IsZero() {
		outputs = append(outputs, l.BadIndex, l.CheckedIndex())
	}
	body := b.Body(lanes, given, outputs...)
	body.stores = stores
	return body
}

// Streaming returns the body for data that is not needed again. It calls fetch_once and flush_once, which the kernel defines.
func (body *Body) Streaming() *Body {
	streaming := *body
	streaming.streams = true
	return &streaming
}

// Fetch returns statements that load the inputs into words.
func (body *Body) Fetch(words string) string {
	var text strings.Builder
	for _, r := range body.inputs {
		r.streams = body.streams
		text.WriteString(r.fetch(words))
	}
	return text.String()
}

// Prefetch returns statements that start to bring the first lane of each input into the cache.
func (body *Body) Prefetch() string { return body.PrefetchIf(func(kernel.View) bool { return true }) }

// PrefetchIf is Prefetch for the inputs whose views are wanted.
func (body *Body) PrefetchIf(wanted func(kernel.View) bool) string {
	var text strings.Builder
	for _, r := range body.inputs {
		if !wanted(r.Views[r.view]) {
			continue
		}
		fmt.Fprintf(&text, "prefetch_l2(%s, %s, %d);\n", r.Buffer(r.Views[r.view].Buffer), r.Position(r.view), r.bits())
	}
	return text.String()
}

// Fetched returns the text of lane e of everything that is given, or that Fetch puts into words.
func (body *Body) Fetched(words string) Given {
	given := Given{}
	maps.Copy(given, body.given)
	for _, r := range body.inputs {
		t := r.Views[r.view].Type
		given[r.value] = Decode(t, "unpack("+r.lane(words)+")")
		if t.IsInt() && t.Bits() <= 8 {
			given[r.value.Convert(expr.Float)] = fmt.Sprintf("small_float(%s, %t)", r.lane(words), t.IsSigned())
		}
	}
	return given
}

// Packed returns where Fetch puts the lanes of an input, if they lie there side by side.
func (body *Body) Packed(input expr.Value, words string) (pointer string, ok bool) {
	for _, r := range body.inputs {
		if r.value == input && r.count() == r.Width {
			return fmt.Sprintf("%s + %d", words, r.first), true
		}
	}
	return "", false
}

// Compute returns statements that declare the outputs of lane e, as y0, y1 and so on.
func (body *Body) Compute(words string) string {
	statements, results := body.b.emit(body.Lanes, body.Fetched(words), body.outputs)
	var text strings.Builder
	for i, result := range results {
		fmt.Fprintf(&text, "const %s y%d = %s;\n", CType(body.outputs[i].Type()), i, result)
	}
	return statements + text.String()
}

// Store returns a block that computes all lanes and runs the stores.
func (body *Body) Store(words string) string {
	var packs, flushes strings.Builder
	size := 0
	for i, s := range body.stores {
		r := run{body.b, body.Lanes, s.View, size, s.Value, body.streams}
		size += r.words()
		t := r.Views[s.View].Type
		if (t == tensor.F16 || t == tensor.BF16) && r.count() > 1 {
			fmt.Fprintf(&packs, "PACK_HALF(%v, out + %d, e, y%d);\n", t, r.first, i)
		} else {
			fmt.Fprintf(&packs, "pack(%s, %s);\n", r.lane("out"), Encode(t, fmt.Sprint("y", i), s.Value.Type()))
		}
		flushes.WriteString(r.flush("out"))
	}
	if check := len(body.stores); check < len(body.outputs) {
		const record = "if (y%d && atomic_cmpxchg((global int *)b%d, 0, (int)b%[2]d_start) == 0) " +
			"((global int *)b%[2]d)[1] = %d, ((global long *)b%[2]d)[1] = y%[4]d;\n"
		fmt.Fprintf(&packs, record, check, body.b.parameterOf(BadIndex), body.b.Stage, check+1)
	}
	return fmt.Sprintf("{\nuint out[%d];\nUNROLL for (int e = 0; e < %d; e++) {\n%s%s}\n%s}\n",
		size, body.Width, body.Compute(words), &packs, &flushes)
}
