package clgen_test

import (
	"encoding/binary"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"text/template"

	"pgregory.net/rapid"

	"github.com/godnn/godnn/internal/gpu/clgen"
	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/internal/kernel/expr"
	"github.com/godnn/godnn/internal/testing/testenv"
	"github.com/godnn/godnn/tensor"
)

func builder(l *kernel.Loop) *clgen.Builder {
	return clgen.NewBuilder(clgen.Request{Device: clgen.Device{Doubles: true}, Kernel: l, Aligned: true})
}

var (
	empty = template.Must(template.New("empty").Parse(""))

	structBody  = regexp.MustCompile(`(?s)typedef struct \{(.*?)\} Numbers;`)
	structField = regexp.MustCompile(`(\w+) (\w+)(?:\[(\d+)\])?;`)
	indexBits   = regexp.MustCompile(`#define INDEX_BITS (\d+)`)
	parameters  = regexp.MustCompile(`#define PARAMETERS((?: global uchar \*b\d+, long b\d+_start,)*) const Numbers p\n`)
	region      = regexp.MustCompile(`\*b(\d+), long b(\d+)_start`)
)

// layOut returns the offset of each field of the struct Numbers, and its size, by C's rules of alignment.
func layOut(source string) (offsets map[string]int, size int) {
	bytes := map[string]int{"int": 4, "float": 4, "long": 8, "ulong": 8, "double": 8}
	bytes["idx"] = testenv.Must(strconv.Atoi(indexBits.FindStringSubmatch(source)[1])) / 8
	offsets, alignment := map[string]int{}, 1
	for _, field := range structField.FindAllStringSubmatch(structBody.FindStringSubmatch(source)[1], -1) {
		width, count := bytes[field[1]], 1
		if field[3] != "" {
			count = testenv.Must(strconv.Atoi(field[3]))
		}
		size += -size & (width - 1)
		offsets["p."+field[2]] = size
		size += width * count
		alignment = max(alignment, width)
	}
	return offsets, size + -size&(alignment-1)
}

func TestArgumentsMatchTheParameters(t *testing.T) {
	testenv.Property(t, func(t *rapid.T) {
		size := rapid.SampledFrom([]int{5, 1 << 40}).Draw(t, "size")
		b := builder(&kernel.Loop{Axes: []kernel.Axis{{Size: size}}})
		numbers, regions := map[string]any{}, map[string]int{}
		for i := range rapid.IntRange(0, 20).Draw(t, "calls") {
			n := rapid.IntRange(2, 1<<20).Draw(t, "value") * rapid.SampledFrom([]int{1, -1}).Draw(t, "sign")
			switch kind := rapid.IntRange(0, 5).Draw(t, "kind"); {
			case kind == 0 && size > math.MaxInt32:
				numbers[b.Int(fmt.Sprint("n", i), n<<33)] = int64(n) << 33
			case kind == 0:
				numbers[b.Int(fmt.Sprint("n", i), n)] = int32(n)
			case kind == 1:
				numbers[b.Constant(expr.Const(expr.Float, float64(n)+0.5))] = float32(n) + 0.5
			case kind == 2:
				numbers[b.Constant(expr.Const(expr.Double, float64(n)+0.1))] = float64(n) + 0.1
			case kind == 3:
				numbers[b.Constant(expr.IntConst(expr.Int, int64(n)))] = int32(n)
			case kind == 4:
				numbers[b.Constant(expr.IntConst(expr.Long, int64(n)<<33))] = int64(n) << 33
			default:
				regions[b.Buffer(n&7)] = n & 7
			}
		}
		launch := testenv.Must(b.Launch(empty, "empty", nil, 1, 1))
		source, args := launch.Program.Source, launch.Args

		declared := region.FindAllStringSubmatch(parameters.FindStringSubmatch(source)[1], -1)
		if len(declared) != len(regions) || len(args) != len(regions)+1 {
			t.Fatalf("%d regions have %d pairs of parameters and %d arguments", len(regions), len(declared), len(args))
		}
		for i, pair := range declared {
			macro := regexp.MustCompile(fmt.Sprintf(`#define (\w+) \(b%s \+ b%s_start\)`, pair[1], pair[2]))
			want := regions[macro.FindStringSubmatch(source)[1]]
			if args[i].Value != nil || args[i].Buffer != want {
				t.Fatalf("argument %d is %+v, want buffer %d", i, args[i], want)
			}
		}
		packed := args[len(args)-1].Value
		offsets, structSize := layOut(source)
		if len(packed) != structSize {
			t.Fatalf("%d bytes are passed for a struct of %d", len(packed), structSize)
		}
		for name, value := range numbers {
			want := testenv.Must(binary.Append(nil, binary.LittleEndian, value))
			got := packed[offsets[name]:][:len(want)]
			if !slices.Equal(got, want) {
				t.Fatalf("%s is %x, want %x", name, got, want)
			}
		}
	})
}

func TestLaunchRefusesWhatItCannotPass(t *testing.T) {
	for want, misuse := range map[string]func(*clgen.Builder){
		"two values": func(b *clgen.Builder) { b.Int("n", 1); b.Int("n", 2) },
		"limit of 1024": func(b *clgen.Builder) {
			for buffer := range 64 {
				b.Buffer(buffer)
			}
		},
	} {
		b := builder(&kernel.Loop{})
		misuse(b)
		if _, err := b.Launch(empty, "empty", nil, 1, 1); err == nil || !regexp.MustCompile(want).MatchString(err.Error()) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// locate writes, for the point with each given number, its position in view 0 and whether it is inside the bounds.
var locate = template.Must(template.New("locate").Parse(`
kernel void locate(PARAMETERS) {
	global long *io = (global long *){{.Buffer 0}} + 2 * get_global_id(0);
	const idx n = io[0];
	{{.Split "n" .Kernel.Kept}}
	const idx i3 = io[1];
	io[0] = {{.Position 0}};
	io[1] = {{.Inside .Kernel.Bounds}};
}`))

// drawWindow returns a loop of three kept axes and a folded one, whose sizes, strides and offsets are below a limit.
func drawWindow(t *rapid.T, limit int) *kernel.Loop {
	number := rapid.IntRange(2, limit)
	signed := func(name string) int { return number.Draw(t, name) * rapid.SampledFrom([]int{1, -1}).Draw(t, "sign") }
	l := &kernel.Loop{}
	for axis := range 4 {
		l.Axes = append(l.Axes, kernel.Axis{Size: rapid.IntRange(1, limit).Draw(t, "size"), Folded: axis == 3})
	}
	l.Load(kernel.View{
		Type: tensor.F32, Offset: signed("offset"), Strides: []int{signed("stride"), signed("stride"), 1, signed("stride")},
	})
	l.Bounds = []kernel.Bound{{
		Kept: 1, KeptStep: signed("step"), Folded: 3, FoldedStep: signed("step"), Offset: signed("pad"),
		Size: number.Draw(t, "limit") * limit,
	}}
	return l
}

func TestSourceDoesNotDependOnSizes(t *testing.T) {
	source := func(t *rapid.T) string {
		l := drawWindow(t, 1000)
		b := builder(l)
		b.Emit(nil, expr.Input(0, expr.Float).Times(rapid.Float64Range(2, 99).Draw(t, "scale")))
		return testenv.Must(b.Launch(locate, "locate", b, 1, 1)).Program.Source
	}
	testenv.Property(t, func(t *rapid.T) {
		one, other := source(t), source(t)
		if one != other {
			t.Fatal("two shapes need two builds")
		}
	})
}

func TestUnblockedViewsHaveTheSamePositions(t *testing.T) {
	accepted := 0
	testenv.Property(t, func(t *rapid.T) {
		small := rapid.IntRange(1, 4)
		sizes := []int{2 * small.Draw(t, "size"), small.Draw(t, "size")}
		v := kernel.View{Offset: 7, Strides: []int{2 * small.Draw(t, "stride"), 100}}
		v.Blocks = []kernel.Block{{Axis: 0, Size: small.Draw(t, "block"), Stride: small.Draw(t, "stride")}}
		plain, ok := clgen.Unblocked(v, sizes)
		if !ok {
			return
		}
		accepted++
		for n := range sizes[0] * sizes[1] {
			point := []int{n % sizes[0], n / sizes[0]}
			if len(plain.Blocks) > 0 || plain.Position(point) != v.Position(point) {
				t.Fatalf("%+v and %+v differ at %v", plain, v, point)
			}
		}
	})
	if accepted == 0 {
		t.Error("every view was refused")
	}
}
