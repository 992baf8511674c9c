package cuda

import (
	"bytes"
	"fmt"
	"unsafe"
)

// Kernel is a module with one function. It is safe for concurrent use.
type Kernel struct {
	context          Context
	module, function uintptr
	sharedBytes      int
	overlaps         bool
}

// Load assembles what NVIDIA's OpenCL compiler made of a program with one kernel, whose ranges have one dimension.
// The driver keeps the result in its cache on disk. A limit of zero leaves the number of registers to it.
func (c Context) Load(ptx []byte, name string, registerLimit int) (*Kernel, error) {
	t, err := translate(ptx, registerLimit)
	if err != nil {
		return nil, err
	}
	k := &Kernel{context: c, sharedBytes: t.sharedBytes, overlaps: t.overlaps}
	err = c.do(func() (err error) {
		if k.module, err = loadModule(t.ptx); err != nil {
			return err
		}
		if k.function, err = cuModuleGetFunction.create(k.module, uintptr(unsafe.Pointer(cString([]byte(name))))); err != nil {
			return err
		}
		const maxDynamicSharedBytes = 8
		return cuFuncSetAttribute.call(k.function, maxDynamicSharedBytes, uintptr(k.sharedBytes))
	})
	if err != nil {
		k.Close()
		return nil, err
	}
	return k, nil
}

func cString(text []byte) *byte { return &append(text, 0)[0] }

func loadModule(ptx []byte) (uintptr, error) {
	const errorLog, errorLogBytes = 5, 6
	log := make([]byte, 1024)
	names := [...]int32{errorLog, errorLogBytes}
	values := struct {
		log      *byte
		logBytes int
	}{&log[0], len(log)}
	module, err := cuModuleLoadDataEx.create(uintptr(unsafe.Pointer(cString(ptx))),
		uintptr(len(names)), uintptr(unsafe.Pointer(&names)), uintptr(unsafe.Pointer(&values)))
	if err != nil {
		message, _, _ := bytes.Cut(log, []byte{0})
		return 0, fmt.Errorf("%w: %s", err, message)
	}
	return module, nil
}

// Close unloads a kernel that no graph and no queued work uses.
func (k *Kernel) Close() { k.context.destroy(cuModuleUnload, k.module) }
