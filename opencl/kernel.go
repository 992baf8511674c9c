package opencl

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/godnn/godnn"
	"github.com/godnn/godnn/internal/base/atomicfile"
	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/gpu"
	"github.com/godnn/godnn/internal/gpu/cl"
	"github.com/godnn/godnn/internal/gpu/progcache"
)

// Kernel is a caller's OpenCL kernel. It is safe for concurrent use.
type Kernel struct {
	engine       *gpu.Engine
	function     *gpu.Function
	name, source string
	params       []Param
	limits       cl.Limits
}

// AddressSpace is the qualifier of a kernel's parameter.
type AddressSpace string

// The address spaces. SpacePrivate is that of a value.
const (
	SpaceGlobal   AddressSpace = "global"
	SpaceConstant AddressSpace = "constant"
	SpaceLocal    AddressSpace = "local"
	SpacePrivate  AddressSpace = "private"
)

var spaces = map[cl.AddressSpace]AddressSpace{
	cl.Global: SpaceGlobal, cl.Constant: SpaceConstant, cl.Local: SpaceLocal, cl.Private: SpacePrivate,
}

// Param is a kernel's parameter as declared. Its fields are zero if the kernel came from a driver's binary that
// does not tell them.
type Param struct {
	Name  string
	Type  string // without qualifiers, as in "float*" or "uint"
	Space AddressSpace
	Const bool // it points to const
}

// NewKernel builds OpenCL C with the given compiler options, and returns one of its kernels. The error of a failed
// build is [godnn.ErrInvalid], and holds the compiler's log. Kernels with the same source and options share one
// build, which goes through the engine's caches unless the source has an #include.
func NewKernel(engine *godnn.Engine, source, name string, options ...string) (*Kernel, error) {
	spec := progcache.Spec{Source: source, Options: strings.Join(append([]string{progcache.ParamsOption}, options...), " ")}
	if strings.Contains(source+name+spec.Options, "\x00") {
		return nil, errs.Invalid("a kernel's source, name and options cannot hold a NUL")
	}
	// An editor's byte order mark is no part of the program, and not every compiler skips it.
	spec.Source = strings.TrimPrefix(source, "\ufeff")
	return newKernel(engine, source, name, func(e *gpu.Engine) (*gpu.Function, error) { return e.BuildFunction(spec, name) })
}

// LoadKernel returns a kernel of a built program. What [Kernel.Binary] returned is checked for damage and for the
// device and driver. Anything else is taken to be in the driver's own format, and goes to the driver unchecked.
func LoadKernel(engine *godnn.Engine, binary []byte, name string) (*Kernel, error) {
	return newKernel(engine, "", name, func(e *gpu.Engine) (*gpu.Function, error) { return e.LoadFunction(binary, name) })
}

func newKernel(engine *godnn.Engine, source, name string, build func(*gpu.Engine) (*gpu.Function, error)) (*Kernel, error) {
	e, err := engineOf(engine)
	if err != nil {
		return nil, err
	}
	k := &Kernel{engine: e, name: name, source: source}
	if k.function, err = build(e); err != nil {
		return nil, fmt.Errorf("building kernel %q: %w", name, err)
	}
	if err := k.function.Use(k.inspect); err != nil {
		return nil, errors.Join(fmt.Errorf("kernel %q: %w", name, err), k.Close())
	}
	runtime.AddCleanup(k, e.ReleaseFunction, k.function)
	return k, nil
}

func (k *Kernel) inspect(kernel *cl.Kernel, program *progcache.Program) (err error) {
	params, known := program.Params(k.name)
	if !known {
		if params, err = kernel.Params(); err != nil && !errors.Is(err, errs.ErrUnsupported) {
			return err
		}
	}
	k.params = make([]Param, kernel.NumArgs())
	for i, p := range params {
		k.params[i] = Param{Name: p.Name, Type: p.Type, Space: spaces[p.Space], Const: p.Const}
	}
	if k.limits, err = kernel.Limits(); err == nil {
		k.limits.MaxGroupSize, err = gpu.GroupLimit(kernel)
	}
	return err
}

// Name returns the name of the kernel's function.
func (k *Kernel) Name() string { return k.name }

// Source returns the source of the kernel's program, which is empty after [LoadKernel].
func (k *Kernel) Source() string { return k.source }

// Params returns the kernel's parameters.
func (k *Kernel) Params() []Param { return slices.Clone(k.params) }

// Binary returns the built kernel for [LoadKernel]: its program and parameters, under a checksum.
func (k *Kernel) Binary() ([]byte, error) { return k.read((*progcache.Program).Blob) }

// ProgramBinary returns the kernel's program in the driver's own format, such as PTX on NVIDIA.
func (k *Kernel) ProgramBinary() ([]byte, error) { return k.read((*progcache.Program).Binary) }

func (k *Kernel) read(get func(*progcache.Program) ([]byte, error)) (binary []byte, err error) {
	if err := k.usable(); err != nil {
		return nil, err
	}
	defer runtime.KeepAlive(k)
	err = k.function.Use(func(_ *cl.Kernel, program *progcache.Program) error {
		binary, err = get(program)
		return err
	})
	return bytes.Clone(binary), err
}

// Dump writes the ProgramBinary as NAME.bin, and any source as NAME.cl, in a folder that it creates if need be.
func (k *Kernel) Dump(dir string) error {
	binary, err := k.ProgramBinary()
	if err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	write := func(extension string, data []byte) error {
		return atomicfile.Write(filepath.Join(dir, k.name+extension), func(w io.Writer) error {
			_, err := w.Write(data)
			return err
		})
	}
	if err := write(".bin", binary); err != nil || k.source == "" {
		return err
	}
	return write(".cl", []byte(k.source))
}

// Close releases the kernel. Its queued launches still run. Closing twice does nothing.
func (k *Kernel) Close() error {
	if k.usable() == nil {
		k.engine.ReleaseFunction(k.function)
	}
	return nil
}

func (k *Kernel) usable() error {
	if k == nil || k.function == nil {
		return errs.Invalid("no kernel was given")
	}
	return nil
}
