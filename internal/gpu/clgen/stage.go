package clgen

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/kernel"
)

// AddStage returns a builder for a further loop of the same launch, which has some place in its bundle. All stages are
// added before any text is asked for.
func (b *Builder) AddStage(l *kernel.Loop, place int) *Builder {
	r := b.Request
	r.Kernel, r.Stage = l, place
	stage := NewBuilder(r)
	b.wide, b.doubles = b.wide || stage.wide, b.doubles || stage.doubles
	if stage.firstError != nil {
		b.fail("%w", stage.firstError)
	}
	b.stages++
	stage.launchState, stage.prefix = b.launchState, fmt.Sprintf("stage%d_", b.stages)
	return stage
}

// Localize gives each work-group its own copy of a buffer, in local memory. The kernel has to begin with Locals.
func (b *Builder) Localize(buffer, bytes int) {
	const granule = 2048 // so that one build serves sizes that are close
	if b.locals == nil {
		b.locals = map[int]int{}
	}
	b.locals[buffer] = ints.RoundUp(bytes, granule)
}

// LocalBytes returns the memory that Locals declares.
func (b *Builder) LocalBytes() (bytes int) {
	for _, size := range b.locals {
		bytes += size
	}
	return bytes
}

// Locals declares the buffers that lie in local memory.
func (b *Builder) Locals() string {
	var text strings.Builder
	for _, buffer := range slices.Sorted(maps.Keys(b.locals)) {
		fmt.Fprintf(&text, "local uint4 local%d[%d];\n", buffer, b.locals[buffer]/VectorBytes)
	}
	return text.String()
}

// access returns the form of a function of the prelude that reaches a view, and the pointer to pass.
func (b *Builder) access(function string, view int) (name, pointer string) {
	buffer := b.Views[view].Buffer
	if _, ok := b.locals[buffer]; ok {
		return function + "_local", fmt.Sprint("(local uchar *)local", buffer)
	}
	return function, b.Buffer(buffer)
}

var accessFunction = regexp.MustCompile(`(?ms)^INLINE \w+ (fetch|flush|load_bits)\(.*?^}\r?\n`)

// localAccess repeats the prelude's loads and stores for local memory, since OpenCL C 1.2 has no generic pointers.
func (b *Builder) localAccess() string {
	if len(b.locals) == 0 {
		return ""
	}
	local := strings.NewReplacer("global ", "local ",
		"fetch(", "fetch_local(", "flush(", "flush_local(", "load_bits(", "load_bits_local(")
	return local.Replace(strings.Join(accessFunction.FindAllString(prelude, -1), ""))
}
