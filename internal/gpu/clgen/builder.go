package clgen

import (
	_ "embed"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"text/template"

	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/internal/kernel/expr"
	"github.com/godnn/godnn/tensor"
)

//go:embed prelude.cl
var prelude string

// Builder writes one launch. Its methods return pieces of OpenCL C, and declare whatever parameters those mention,
// so a template may call them as it runs.
//
// The pieces refer to the coordinate of axis n as "i<n>", of the prelude's type idx, and to the lane within a
// vector as "e". The kernel is declared with the parameter list PARAMETERS.
type Builder struct {
	Request
	Sizes []int
	Views []kernel.View // without blocks
	// TilesRuns says that the kernel declares the group of a kept ragged axis itself, once for a tile.
	TilesRuns bool

	*launchState
	prefix    string // of its fields
	exact     bool   // the last bits of a float can matter, here or in a later kernel
	fixed     map[int]bool
	constants map[expr.Value]string
}

// launchState is what the builders of one launch share.
type launchState struct {
	wide       bool // idx has 64 bits
	doubles    bool
	hasRuns    bool
	buffers    []int
	locals     map[int]int // the bytes of each buffer that lies in local memory
	stages     int
	fields     []field
	temporary  int
	firstError error
}

// field is a member of the struct that carries every number. One argument is far quicker to set than dozens.
type field struct {
	ctype, name string
	bytes       int
	bits        uint64
}

// NewBuilder starts a launch for the request's kernel.
func NewBuilder(r Request) *Builder {
	b := &Builder{Request: r, launchState: new(launchState), fixed: map[int]bool{}, constants: map[expr.Value]string{}}
	var views []kernel.View
	var programs []expr.Value
	switch k := r.Kernel.(type) {
	case *kernel.Loop:
		b.Sizes, views, programs = k.Sizes(), k.Views, k.Programs()
		b.wide = max(k.Volume(k.Kept()), k.Volume(k.Folded())) > narrowLimit ||
			slices.ContainsFunc(k.Bounds, b.isWideBound)
		b.exact = slices.ContainsFunc(k.Stores, func(s kernel.Store) bool {
			return views[s.View].Type != tensor.F16 && views[s.View].Type != tensor.BF16
		})
	case *kernel.Attention:
		b.Sizes, views, programs = k.Sizes, k.Views, []expr.Value{k.Score}
		b.wide = max(slices.Max(k.Sizes), k.Diagonal, -k.Diagonal, k.Window) > narrowLimit
	case *kernel.Sort:
		b.wide = max(k.Entries, k.Groups) > narrowLimit
	}
	for _, v := range views {
		b.addView(v)
	}
	for _, v := range expr.Schedule(programs...) {
		b.doubles = b.doubles || v.Type() == expr.Double
		b.exact = b.exact || v.Op() == expr.OpRound || v.Op() == expr.OpFloor ||
			v.Op() == expr.OpConvert && !v.Type().IsFloat()
	}
	return b
}

func (b *Builder) addView(v kernel.View) {
	v, ok := Unblocked(v, b.Sizes)
	if !ok {
		b.fail("the blocks %v are not plain padding", v.Blocks)
	}
	if _, ok := formats[v.Type]; !ok {
		b.fail("kernels do not compute on %v", v.Type)
	}
	b.doubles = b.doubles || v.Type == tensor.F64
	b.wide = b.wide || b.Reach(v) > narrowLimit
	b.Views = append(b.Views, v)
}

func (b *Builder) fail(format string, args ...any) {
	if b.firstError == nil {
		b.firstError = fmt.Errorf(format, args...)
	}
}

// Int passes an idx at run time. A name stands for one value.
func (b *Builder) Int(name string, value int) string {
	return b.field(field{"idx", name, 4 << ints.Bit(b.wide), uint64(value)})
}

func (b *Builder) field(f field) string {
	f.name = b.prefix + f.name
	switch i := slices.IndexFunc(b.fields, func(old field) bool { return old.name == f.name }); {
	case i < 0:
		b.fields = append(b.fields, f)
	case b.fields[i] != f:
		b.fail("the parameter %s has two values", f.name)
	}
	return "p." + f.name
}

// Buffer returns a global uchar pointer to the start of a region: one of the kernel's, or Scratch.
func (b *Builder) Buffer(number int) string { return fmt.Sprint("REGION", b.parameterOf(number)) }

// parameterOf returns the N of the parameters bN and bN_start that a buffer is passed in.
func (b *Builder) parameterOf(number int) int {
	if !slices.Contains(b.buffers, number) {
		b.buffers = append(b.buffers, number)
	}
	return slices.Index(b.buffers, number)
}

// quiet keeps compilers from printing warnings on the standard error of the host program.
const quiet = "-w"

// Launch runs the template that is named entry, and returns a one-dimensional launch of the kernel of that name.
func (b *Builder) Launch(t *template.Template, entry string, data any, groups, groupSize int) (Launch, error) {
	var body strings.Builder
	if err := t.ExecuteTemplate(&body, entry, data); err != nil {
		return Launch{}, err
	}
	if b.doubles && !b.Device.Doubles {
		b.fail("the device has no f64 arithmetic")
	}
	declarations, args := b.parameters()
	if size := 16*len(b.buffers) + len(args[len(args)-1].Value); size > b.parameterLimit() {
		b.fail("%d bytes of arguments are more than the limit of %d", size, b.parameterLimit())
	}
	return Launch{
		Program: Program{Source: b.switches() + b.library() + b.localAccess() + declarations + indent(body.String()), Options: quiet},
		Entry:   entry,
		Global:  [3]int{groups * groupSize, 1, 1},
		Local:   [3]int{groupSize, 1, 1},
		Args:    args,
		Sharing: b.sharing(),
	}, b.firstError
}

// parameterLimit returns the bytes of arguments that the device is sure to take.
func (b *Builder) parameterLimit() int {
	if b.Device.SM > 0 {
		return 4096
	}
	return 1024
}

func (b *Builder) switches() string {
	return fmt.Sprintf("#define SM %d\n#define IS_CPU %d\n#define DOUBLES %d\n#define INDEX_BITS %d\n",
		b.Device.SM, ints.Bit(b.Device.IsCPU), ints.Bit(b.doubles), 32<<ints.Bit(b.wide))
}

// parameters defines PARAMETERS and the regions, and returns the arguments that go with it:
//
//	b0, b0_start, b1, b1_start, ..., p = { 8-byte fields, 4-byte fields, padding to a multiple of 16 bytes }
func (b *Builder) parameters() (string, []Arg) {
	var text strings.Builder
	var packed []byte
	// With the widest first, and a last field that rounds the size up, no compiler has padding to add.
	slices.SortStableFunc(b.fields, func(x, y field) int { return y.bytes - x.bytes })
	text.WriteString("\ntypedef struct {\n")
	for _, f := range b.fields {
		fmt.Fprintf(&text, "\t%s %s;\n", f.ctype, f.name)
		packed = binary.LittleEndian.AppendUint64(packed, f.bits)[:len(packed)+f.bytes]
	}
	padding := 16 - len(packed)%16
	fmt.Fprintf(&text, "\tint padding[%d];\n} Numbers;\n\n#define PARAMETERS", padding/4)
	var args []Arg
	for i, number := range b.buffers {
		fmt.Fprintf(&text, " global uchar *b%d, long b%[1]d_start,", i)
		args = append(args, Arg{Buffer: number})
	}
	text.WriteString(" const Numbers p\n")
	for i := range b.buffers {
		fmt.Fprintf(&text, "#define REGION%d (%s)\n", i, b.region(i))
	}
	return text.String(), append(args, Arg{Value: append(packed, make([]byte, padding)...)})
}

func (b *Builder) sharing() int {
	if !b.Device.CostlyBuffers {
		return 0
	}
	return min(len(b.buffers), MostSharing)
}

// region returns the address that the parameters of a region give, undoing any [SharedOffset].
func (b *Builder) region(i int) string {
	if i == 0 || i >= b.sharing() {
		return fmt.Sprintf("b%d + b%[1]d_start", i)
	}
	var earlier strings.Builder
	for j := range i {
		fmt.Fprintf(&earlier, "(int)(b%d_start >> %d) == %d ? b%d : ", i, offsetBits, i-j, j)
	}
	return fmt.Sprintf("(%sb%d) + (b%[2]d_start & %#x)", &earlier, i, 1<<offsetBits-1)
}

// indent lays out source by its braces, so that the pieces need not know how deep they land.
func indent(source string) string {
	var text strings.Builder
	depth := 0
	for line := range strings.Lines(source) {
		line = strings.TrimSpace(line)
		if line == "" {
			continue
		}
		level := depth
		if line[0] == '}' {
			level--
		}
		text.WriteString(strings.Repeat("\t", max(level, 0)) + line + "\n")
		depth += strings.Count(line, "{") - strings.Count(line, "}")
	}
	return text.String()
}
