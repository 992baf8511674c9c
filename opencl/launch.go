package opencl

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"reflect"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/godnn/godnn"
	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/engine"
	"github.com/godnn/godnn/internal/gpu"
	"github.com/godnn/godnn/internal/gpu/cl"
	"github.com/godnn/godnn/tensor"
)

// Range is the work items of a launch, in one to three dimensions.
type Range struct {
	Global []int
	// Local is the size of a work group, and divides Global. Without it, the kernel's reqd_work_group_size applies,
	// or else the driver chooses.
	Local []int
}

// Local is the argument for a __local parameter: its size in bytes.
type Local int

// Launch queues the kernel on a stream of its engine's device and context, in order with the stream's other work.
// It checks everything first, and a range without work items then succeeds. The arguments are:
//
//	__global or __constant pointer   *godnn.Memory, or nil
//	__local pointer                  Local
//	scalar                           the Go type of the same size and sign: int32 for int, float32 for float
//	vector                           an array of those: [4]float32 for float4, and for float3 too
//	struct or typedef                any fixed-size value, laid out without implicit padding
//
// Memory must be aligned for the type that is pointed to. A slice of a buffer must start at a multiple of
// [SubBufferAlignment]. Staying within the memory is the kernel's own duty.
func (k *Kernel) Launch(stream *godnn.Stream, r Range, args ...any) error {
	if err := k.usable(); err != nil {
		return err
	}
	defer runtime.KeepAlive(k)
	if err := k.launch(stream, r, args); err != nil {
		return fmt.Errorf("kernel %s: %w", k.name, err)
	}
	return nil
}

func (k *Kernel) launch(stream *godnn.Stream, r Range, args []any) error {
	s, e, err := streamOf(stream)
	if err != nil {
		return err
	}
	if a, b := e.Context(), k.engine.Context(); a.Handle() != b.Handle() || a.Device().Handle() != b.Device().Handle() {
		return errs.Invalid("the stream is not of the kernel's OpenCL device and context")
	}
	extent, err := k.extent(r)
	if err != nil {
		return err
	}
	if len(args) != len(k.params) {
		return errs.Invalid("it takes %d arguments, but was given %d", len(k.params), len(args))
	}
	converted := make([]gpu.Arg, len(args))
	for i, arg := range args {
		if converted[i], err = k.params[i].convert(arg); err != nil {
			return fmt.Errorf("argument %s: %w", strings.TrimSpace(fmt.Sprint(i, " ", k.params[i].Name)), err)
		}
	}
	if err := k.checkSizes(converted); err != nil {
		return err
	}
	return s.Enqueue(k.name, k.function, extent, converted)
}

func (k *Kernel) extent(r Range) (cl.Range, error) {
	extent := cl.Range{Dims: len(r.Global), Global: [3]int{1, 1, 1}}
	if extent.Dims < 1 || extent.Dims > 3 || slices.Min(r.Global) < 0 {
		return extent, errs.Invalid("the global size must be 1 to 3 numbers that are not negative, not %v", r.Global)
	}
	copy(extent.Global[:], r.Global)
	required := k.limits.RequiredGroup
	if len(r.Local) == 0 && required[0] == 0 {
		return extent, nil
	}
	if extent.Local = required; len(r.Local) > 0 {
		if len(r.Local) != extent.Dims || slices.Min(r.Local) < 1 {
			return extent, errs.Invalid("the local size must be %d positive numbers, not %v", extent.Dims, r.Local)
		}
		extent.Local = [3]int{1, 1, 1}
		copy(extent.Local[:], r.Local)
	}
	if required[0] != 0 && extent.Local != required {
		return extent, errs.Invalid("the local size is %v, but the kernel requires %v", r.Local, required)
	}
	items, limits := 1, k.engine.Context().Device().MaxGroupDims
	for i, n := range extent.Local {
		if items *= n; n > limits[i] || items > k.limits.MaxGroupSize {
			return extent, errs.Invalid("the local size %v exceeds %v, or %d work items", extent.Local, limits, k.limits.MaxGroupSize)
		}
		if extent.Global[i]%n != 0 {
			return extent, errs.Invalid("the local size %v does not divide the global size %v", extent.Local, extent.Global)
		}
	}
	return extent, nil
}

func (k *Kernel) checkSizes(args []gpu.Arg) error {
	const pointerSize = 8
	device := k.engine.Context().Device()
	parameters, local := 0, int64(0)
	for _, arg := range args {
		parameters += cmp.Or(len(arg.Value), pointerSize)
		local += min(int64(arg.Local), device.LocalMemory+1)
	}
	if parameters > device.MaxParameterSize {
		return errs.Invalid("the arguments take %d bytes, but the device allows %d", parameters, device.MaxParameterSize)
	}
	if local > 0 && k.limits.LocalMemory+local > device.LocalMemory {
		return errs.Invalid("the local arguments and the kernel's own %d bytes exceed the device's %d bytes of local memory",
			k.limits.LocalMemory, device.LocalMemory)
	}
	return nil
}

// convert checks an argument against the parameter, as far as that is known.
func (p Param) convert(arg any) (gpu.Arg, error) {
	var converted gpu.Arg
	var err error
	var fits bool
	switch arg := arg.(type) {
	case nil:
		fits = p.Space == SpaceGlobal || p.Space == SpaceConstant
	case *godnn.Memory:
		if fits = p.Space == SpaceGlobal || p.Space == SpaceConstant; arg != nil {
			converted, err = p.memory((*engine.Memory)(arg))
		}
	case Local:
		if fits, converted.Local = p.Space == SpaceLocal, int(arg); arg <= 0 {
			err = errs.Invalid("local memory needs a positive size, not %d", arg)
		}
	default:
		fits = p.Space == SpacePrivate
		converted.Value, err = p.value(arg)
	}
	if !fits && p.Space != "" {
		return converted, errs.Invalid("a %s %s cannot take a %T", p.Space, p.Type, arg)
	}
	return converted, err
}

// scalarTypes gives the Go type for each of OpenCL C's.
var scalarTypes = map[string]reflect.Type{
	"char": reflect.TypeFor[int8](), "uchar": reflect.TypeFor[uint8](),
	"short": reflect.TypeFor[int16](), "ushort": reflect.TypeFor[uint16](),
	"int": reflect.TypeFor[int32](), "uint": reflect.TypeFor[uint32](),
	"long": reflect.TypeFor[int64](), "ulong": reflect.TypeFor[uint64](),
	"half": reflect.TypeFor[tensor.Float16](), "float": reflect.TypeFor[float32](), "double": reflect.TypeFor[float64](),
}

var builtinType = regexp.MustCompile(`^([a-z]+)(2|3|4|8|16)?\*?$`)

// goType returns the Go type for the parameter or for what it points to, or nil if that is not a built-in type.
func (p Param) goType() reflect.Type {
	match := builtinType.FindStringSubmatch(strings.ReplaceAll(strings.Replace(p.Type, "unsigned ", "u", 1), " ", ""))
	if match == nil || scalarTypes[match[1]] == nil {
		return nil
	}
	if lanes, err := strconv.Atoi(match[2]); err == nil {
		return reflect.ArrayOf(lanes+lanes%2, scalarTypes[match[1]])
	}
	return scalarTypes[match[1]]
}

func (p Param) value(arg any) ([]byte, error) {
	given, want := reflect.TypeOf(arg), p.goType()
	if want != nil && !sameLayout(given, want) {
		return nil, errs.Invalid("a %s needs a Go %v, not %v", p.Type, want, given)
	}
	if kind := given.Kind(); kind != reflect.Pointer && kind != reflect.Slice {
		value, err := binary.Append(nil, binary.NativeEndian, arg)
		if err == nil && len(value) == int(given.Size()) && len(value) > 0 {
			return value, nil
		}
	}
	return nil, errs.Invalid("a %v is no value of fixed size without implicit padding", given)
}

func sameLayout(a, b reflect.Type) bool {
	return a.Kind() == b.Kind() && a.Size() == b.Size() && (a.Kind() != reflect.Array || sameLayout(a.Elem(), b.Elem()))
}

func (p Param) memory(m *engine.Memory) (gpu.Arg, error) {
	if err := m.Usable(); err != nil {
		return gpu.Arg{}, err
	}
	region, desc := m.Region(), m.Desc()
	arg := gpu.Arg{Region: region, Size: desc.Size(), Align: desc.DType().Bytes(1), Writes: p.Space == SpaceGlobal && !p.Const}
	pointee := p.goType()
	if pointee == nil {
		return arg, nil
	}
	if arg.Align = int(pointee.Size()); pointee.Kind() == reflect.Array {
		pointee = pointee.Elem()
	}
	if !canPointTo(pointee, desc.DType()) {
		return arg, errs.Invalid("a %s cannot point to %v; give it a View of another type if that is meant", p.Type, desc)
	}
	return arg, nil
}

var floatTypes = map[reflect.Type]tensor.DType{
	scalarTypes["half"]: tensor.F16, scalarTypes["float"]: tensor.F32, scalarTypes["double"]: tensor.F64,
}

// canPointTo lets bytes stand for anything, and an unsigned integer for the bits of any type of its size.
func canPointTo(pointee reflect.Type, t tensor.DType) bool {
	if t == tensor.U8 || pointee.Size() == 1 {
		return true
	}
	if float, ok := floatTypes[pointee]; ok {
		return t == float
	}
	return t.Bits() == pointee.Bits() && (t.IsInt() || reflect.Zero(pointee).CanUint())
}
