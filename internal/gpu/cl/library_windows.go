package cl

import (
	"path/filepath"

	"golang.org/x/sys/windows"
	"golang.org/x/sys/windows/registry"
)

// openLibrary never searches the working directory, and finds a driver's own dependencies beside it.
func openLibrary(path string) (library, error) {
	flags := uintptr(windows.LOAD_LIBRARY_SEARCH_DEFAULT_DIRS)
	if filepath.IsAbs(path) {
		flags |= windows.LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR
	}
	handle, err := windows.LoadLibraryEx(path, 0, flags)
	return library(handle), err
}

// symbol returns zero for a name that the library lacks.
func (l library) symbol(name string) uintptr {
	address, _ := windows.GetProcAddress(windows.Handle(l), name)
	return address
}

// registeredDrivers reads the Khronos key. Drivers that register with their display adapter come through the loader.
func registeredDrivers() []string {
	key, err := registry.OpenKey(registry.LOCAL_MACHINE, `SOFTWARE\Khronos\OpenCL\Vendors`, registry.QUERY_VALUE)
	if err != nil {
		return nil
	}
	defer func() { _ = key.Close() }()
	names, _ := key.ReadValueNames(0)
	var enabled []string
	for _, name := range names {
		if disabled, _, err := key.GetIntegerValue(name); err == nil && disabled == 0 {
			enabled = append(enabled, name)
		}
	}
	return enabled
}

// usualLibraries lists the loader, and then the drivers in the driver store, for a system that has lost its loader.
func usualLibraries() []string {
	libraries := []string{"OpenCL.dll"}
	if _, err := openLibrary(libraries[0]); err == nil {
		return libraries
	}
	system, err := windows.GetSystemDirectory()
	if err != nil {
		return libraries
	}
	for _, name := range []string{"nvopencl64.dll", `*\amdocl64.dll`, "igdrcl64.dll"} {
		matches, _ := filepath.Glob(filepath.Join(system, `DriverStore\FileRepository\*`, name))
		libraries = append(libraries, matches...)
	}
	return libraries
}

// GuardSignals does nothing on Windows, where drivers have no signal handlers to replace.
func GuardSignals() (restore func()) { return func() {} }
