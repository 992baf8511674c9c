package cl

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"unsafe"

	"github.com/ebitengine/purego"

	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/base/lists"
)

// LibraryVariable names the environment variable that lists the only OpenCL libraries to load.
const LibraryVariable = "GODNN_OPENCL_LIBRARY"

// A System is the outcome of a search for drivers.
type System struct {
	Devices  []*Device // of every working platform, in the order of discovery
	Problems []error   // libraries, platforms and devices that were left out, and why
}

// GPUs lists the usable GPUs, best first: those with memory of their own come before integrated ones.
func (s *System) GPUs() []*Device {
	gpus := slices.DeleteFunc(slices.Clone(s.Devices), func(d *Device) bool { return !d.IsGPU() || d.Unusable != "" })
	slices.SortStableFunc(gpus, func(a, b *Device) int { return ints.Bit(a.UnifiedMemory) - ints.Bit(b.UnifiedMemory) })
	return gpus
}

// A candidate is a library that may hold OpenCL platforms: a vendor's driver or a loader.
type candidate struct {
	path    string
	guessed bool // nothing says that it is installed, so its absence is no problem
}

// Default returns Discover's result for the environment at the time of the first call.
var Default = sync.OnceValue(func() *System { return Discover("") })

// discovering serializes searches: drivers do not all survive being started from two threads.
var discovering sync.Mutex

// Discover lists the devices in libraries, a list of paths in the form of PATH. If it is empty, the list comes from
// LibraryVariable, or else from the ICD registry, the usual drivers and the system's loader. Whatever is broken is
// left out, and hides nothing else.
func Discover(libraries string) *System {
	discovering.Lock()
	defer discovering.Unlock()
	defer GuardSignals()()

	s := &System{}
	seen := map[any]bool{}
	for _, c := range candidates(libraries) {
		library, err := openLibrary(c.path)
		if err != nil {
			if !c.guessed {
				s.Problems = append(s.Problems, fmt.Errorf("cannot load %s: %w", c.path, err))
			}
			continue
		}
		if !seen[library] {
			seen[library] = true
			s.addLibrary(c, library, seen)
		}
	}
	return s
}

func (s *System) addLibrary(c candidate, library library, seen map[any]bool) {
	platforms, err := library.platforms()
	if err != nil && (!c.guessed || !errors.Is(err, errs.ErrNoDevice)) {
		s.Problems = append(s.Problems, fmt.Errorf("%s: %w", c.path, err))
	}
	s.addPlatforms(c.path, platforms, seen)
}

func (s *System) addPlatforms(path string, platforms []*Platform, seen map[any]bool) {
	for _, p := range platforms {
		if seen[p.handle] {
			continue
		}
		seen[p.handle] = true
		p.Library = path
		devices, err := p.load()
		if err != nil {
			s.Problems = append(s.Problems, fmt.Errorf("%s: %w", path, err))
		}
		// Two copies of one driver give different handles for the same hardware.
		if id := fingerprint(devices); !seen[id] {
			seen[id] = true
			s.Devices = append(s.Devices, devices...)
		}
	}
}

func fingerprint(devices []*Device) string {
	var b strings.Builder
	for _, d := range devices {
		fmt.Fprintln(&b, d.Identity(), d.UUID)
	}
	return b.String()
}

// candidates puts drivers before loaders, so that calls skip the loader wherever they can.
func candidates(libraries string) []candidate {
	if libraries == "" {
		libraries = os.Getenv(LibraryVariable)
	}
	if libraries != "" {
		return candidatesAt(filepath.SplitList(libraries), false)
	}
	found := candidatesAt(filepath.SplitList(os.Getenv("OCL_ICD_FILENAMES")), false)
	if vendors := os.Getenv("OCL_ICD_VENDORS"); vendors != "" {
		return append(found, candidatesAt(readVendors(vendors), false)...)
	}
	return slices.Concat(found, candidatesAt(registeredDrivers(), false), candidatesAt(usualLibraries(), true))
}

func candidatesAt(paths []string, guessed bool) []candidate {
	var found []candidate
	for _, path := range paths {
		if path != "" {
			found = append(found, candidate{path, guessed})
		}
	}
	return found
}

// readVendors returns the libraries named by a folder of .icd files or by one such file. Any other file is taken
// for a library.
func readVendors(path string) []string {
	if entries, err := os.ReadDir(path); err == nil {
		var libraries []string
		for _, entry := range entries {
			if filepath.Ext(entry.Name()) == ".icd" && !entry.IsDir() {
				libraries = append(libraries, readVendors(filepath.Join(path, entry.Name()))...)
			}
		}
		return libraries
	}
	if text, err := os.ReadFile(path); err == nil && filepath.Ext(path) == ".icd" {
		line, _, _ := strings.Cut(strings.TrimSpace(strings.TrimPrefix(string(text), "\ufeff")), "\n")
		return []string{strings.TrimSpace(line)}
	}
	return []string{path}
}

// A library is a loaded shared library. It is never unloaded, because drivers leave threads behind.
type library uintptr

// platforms lists the library's platforms, each able to resolve its functions.
func (l library) platforms() ([]*Platform, error) {
	entry := driver{address: make([]uintptr, len(functions))}
	list, resolve := l.extension("clIcdGetPlatformIDsKHR"), l.dispatched
	if list == 0 {
		list, resolve = l.symbol("clGetPlatformIDs"), l.exported
	}
	entry.address[clGetPlatformIDs] = list
	handles, err := entry.handles(clGetPlatformIDs)
	return lists.Map(handles, func(handle uintptr) *Platform { return &Platform{handle: handle, resolve: resolve} }), err
}

// extension finds a function of the ICD protocol.
func (l library) extension(name string) uintptr {
	if lookUp := l.symbol("clGetExtensionFunctionAddress"); lookUp != 0 {
		address, _, _ := purego.SyscallN(lookUp, uintptr(unsafe.Pointer(cString(name))))
		return address
	}
	return l.symbol(name)
}

// exported resolves a function of a loader, or of a driver that needs none.
func (l library) exported(_ uintptr, f *functionInfo) uintptr { return l.symbol(f.name) }

// dispatched resolves a function of an installable driver. Version 2 of cl_khr_icd does so by name.
func (l library) dispatched(platform uintptr, f *functionInfo) uintptr {
	const icd2Tag = 0x4F50454E434C3331 // "OPENCL31", in the place of the first function
	table := unsafe.Slice((*uintptr)(pointer(wordAt(platform))), f.slot+1)
	if uint64(table[0]) == icd2Tag {
		if lookUp := l.extension("clIcdGetFunctionAddressForPlatformKHR"); lookUp != 0 {
			address, _, _ := purego.SyscallN(lookUp, platform, uintptr(unsafe.Pointer(cString(f.name))))
			return address
		}
	}
	return table[f.slot]
}

// handles calls clGetPlatformIDs or clGetDeviceIDs, once for the count and once for the list.
func (d *driver) handles(f function, subject ...uintptr) ([]uintptr, error) {
	q := query{driver: d, function: f, subject: subject}
	var count uint32
	if q.read(0, 0, uintptr(unsafe.Pointer(&count))); q.err != nil || count == 0 {
		return nil, q.err
	}
	handles := make([]uintptr, count)
	if q.read(uintptr(count), uintptr(unsafe.Pointer(&handles[0])), 0); q.err != nil {
		return nil, q.err
	}
	return slices.DeleteFunc(handles, func(h uintptr) bool { return h == 0 }), nil
}
