//go:build unix

package cl

import (
	"os"
	"runtime"

	"github.com/ebitengine/purego"
)

func openLibrary(path string) (library, error) {
	handle, err := purego.Dlopen(path, purego.RTLD_LAZY|purego.RTLD_LOCAL)
	return library(handle), err
}

// symbol returns zero for a name that the library lacks.
func (l library) symbol(name string) uintptr {
	address, _ := purego.Dlsym(uintptr(l), name)
	return address
}

func registeredDrivers() []string {
	const registry = "/etc/OpenCL/vendors"
	if _, err := os.Stat(registry); err != nil {
		return nil
	}
	return readVendors(registry)
}

// usualLibraries lists drivers that containers often hold without registering them, and then the loaders.
func usualLibraries() []string {
	if runtime.GOOS == "darwin" {
		return []string{"/System/Library/Frameworks/OpenCL.framework/OpenCL"}
	}
	return []string{
		"libnvidia-opencl.so.1",
		"/usr/local/nvidia/lib64/libnvidia-opencl.so.1",
		"libamdocl64.so",
		"/opt/rocm/lib/libamdocl64.so",
		"/usr/lib/x86_64-linux-gnu/intel-opencl/libigdrcl.so",
		"/usr/lib64/intel-opencl/libigdrcl.so",
		"libOpenCL.so.1",
		"libOpenCL.so",
	}
}
