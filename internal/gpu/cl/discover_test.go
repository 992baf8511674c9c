package cl

import (
	"encoding/binary"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ebitengine/purego"

	"github.com/godnn/godnn/internal/base/errs"
)

// A fake is a driver with one platform and one device. Its handle for both is one more than its index in fakes.
type fake struct {
	properties map[uintptr]any
	failing    function // unless zero, this function fails
}

var fakes []fake

func fakeGPU(name string, changes map[uintptr]any) fake {
	properties := map[uintptr]any{
		platformName: "Any Vendor", platformVersion: "OpenCL 1.2 fake", deviceVersion: "OpenCL 1.2 fake",
		deviceName: name, deviceType: uint64(GPU), deviceAvailable: uint32(1), deviceCompilerAvailable: uint32(1),
		deviceEndianLittle: uint32(1),
	}
	maps.Copy(properties, changes)
	return fake{properties: properties}
}

func fakeInfo(f function) uintptr {
	return purego.NewCallback(func(handle, name, size, value, sizeOut uintptr) uintptr {
		if fakes[handle-1].failing == f {
			return ^uintptr(5) // CL_OUT_OF_HOST_MEMORY
		}
		var data []byte
		switch property := fakes[handle-1].properties[name&0xFFFFFFFF].(type) {
		case string:
			data = append([]byte(property), 0)
		case nil:
		default:
			data, _ = binary.Append(nil, binary.NativeEndian, property)
		}
		if sizeOut != 0 {
			*(*int)(pointer(sizeOut)) = len(data)
		}
		if value != 0 {
			copy(Bytes(value, int64(size)), data)
		}
		return 0
	})
}

var fakeFunctions = map[string]uintptr{
	"clGetPlatformInfo": fakeInfo(clGetPlatformInfo),
	"clGetDeviceInfo":   fakeInfo(clGetDeviceInfo),
	"clGetDeviceIDs": purego.NewCallback(func(handle, _, _, list, count uintptr) uintptr {
		if count != 0 {
			*(*uint32)(pointer(count)) = 1
		}
		if fakes[handle-1].failing == clGetDeviceIDs {
			return ^uintptr(4) // CL_OUT_OF_RESOURCES, with a count that must not be believed
		}
		if list != 0 {
			*(*uintptr)(pointer(list)) = handle
		}
		return 0
	}),
	"clGetExtensionFunctionAddressForPlatform": purego.NewCallback(func(_, _ uintptr) uintptr { return 0 }),
}

func discoverFakes(drivers ...fake) *System {
	fakes = drivers
	var platforms []*Platform
	for i := range drivers {
		resolve := func(_ uintptr, f *functionInfo) uintptr { return fakeFunctions[f.name] }
		platforms = append(platforms, &Platform{handle: uintptr(i + 1), resolve: resolve})
	}
	s := &System{}
	s.addPlatforms("fake.so", append(platforms, platforms...), map[any]bool{})
	return s
}

func names(devices []*Device) string {
	var names []string
	for _, d := range devices {
		names = append(names, d.Name)
	}
	return strings.Join(names, " ")
}

func TestAFailedCountGivesNoPhantomDevices(t *testing.T) {
	broken := fakeGPU("phantom", nil)
	broken.failing = clGetDeviceIDs
	s := discoverFakes(broken)
	if len(s.Devices) != 0 || len(s.Problems) != 1 || !strings.Contains(s.Problems[0].Error(), "CL_OUT_OF_RESOURCES") {
		t.Errorf("got devices %q and problems %v", names(s.Devices), s.Problems)
	}
}

func TestBrokenAndDuplicatePlatformsHideNothing(t *testing.T) {
	withUUID := func(id byte) map[uintptr]any {
		return map[uintptr]any{deviceExtensions: "cl_khr_device_uuid", deviceUUID: [16]byte{id}}
	}
	for _, f := range []function{clGetPlatformInfo, clGetDeviceIDs, clGetDeviceInfo} {
		broken := fakeGPU("broken", nil)
		broken.failing = f
		s := discoverFakes(fakeGPU("first", nil), broken, fakeGPU("first", nil),
			fakeGPU("twin", withUUID(1)), fakeGPU("twin", withUUID(2)), fakeGPU("twin", withUUID(2)))
		if got := names(s.GPUs()); got != "first twin twin" {
			t.Errorf("with %s failing, the GPUs are %q", functions[f].name, got)
		}
		if len(s.Problems) != 1 || !strings.Contains(s.Problems[0].Error(), functions[f].name) {
			t.Errorf("with %s failing, the problems are %v", functions[f].name, s.Problems)
		}
	}
}

func TestGPUsAreUsableAndBestFirst(t *testing.T) {
	s := discoverFakes(
		fakeGPU("cpu", map[uintptr]any{deviceType: uint64(CPU)}),
		fakeGPU("integrated", map[uintptr]any{deviceHostUnifiedMemory: uint32(1)}),
		fakeGPU("old", map[uintptr]any{deviceVersion: "OpenCL 1.1 Mesa"}),
		fakeGPU("mute", map[uintptr]any{deviceCompilerAvailable: uint32(0)}),
		fakeGPU("discrete", nil),
	)
	if got := names(s.GPUs()); got != "discrete integrated" {
		t.Errorf("the GPUs are %q", got)
	}
	old, mute := s.Devices[2].Unusable, s.Devices[3].Unusable
	if !strings.Contains(old, "1.2") || !strings.Contains(mute, "compiler") {
		t.Errorf("the reasons are %q and %q", old, mute)
	}
}

func TestAnAbsentExtensionFunctionIsAnError(t *testing.T) {
	s := discoverFakes(fakeGPU("boastful", map[uintptr]any{deviceExtensions: intelUSM, deviceHostMemCapabilitiesIntel: uint64(1)}))
	d := s.Devices[0]
	if _, err := (Context{d.object()}).Alloc(HostPointer, 64); !errors.Is(err, errs.ErrUnsupported) || len(d.PointerKinds) > 0 {
		t.Errorf("got %v, with the kinds %v", err, d.PointerKinds)
	}
	if _, err := d.NewContext(); !errors.Is(err, errs.ErrUnsupported) || !strings.Contains(err.Error(), "clCreateContext") {
		t.Errorf("got %v", err)
	}
}

func TestIdentityTellsSteppingsApart(t *testing.T) {
	stepping := func(version uint32) fake {
		return fakeGPU("same", map[uintptr]any{deviceExtensions: "cl_intel_device_attribute_query", deviceIPVersionIntel: version})
	}
	s := discoverFakes(stepping(0x30dc004), stepping(0x30dc008))
	if len(s.Devices) != 2 || s.Devices[0].Identity() == s.Devices[1].Identity() {
		t.Errorf("got %q", names(s.Devices))
	}
}

func TestCandidates(t *testing.T) {
	dir := t.TempDir()
	files := map[string]string{"a.icd": "\ufeff liba.so \r\n", "b.icd": "libb.so", "empty.icd": "", "c.txt": "libc.so"}
	for name, text := range files {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	both := "x" + string(os.PathListSeparator) + "y"
	for _, c := range []struct{ option, library, filenames, vendors, want string }{
		{"o", both, "f", dir, "o"},
		{"", both, "f", dir, "x y"},
		{"", "", both, dir, "x y liba.so libb.so"},
		{"", "", "", filepath.Join(dir, "b.icd"), "libb.so"},
	} {
		t.Setenv(LibraryVariable, c.library)
		t.Setenv("OCL_ICD_FILENAMES", c.filenames)
		t.Setenv("OCL_ICD_VENDORS", c.vendors)
		if got, want := candidates(c.option), candidatesAt(strings.Fields(c.want), false); !slices.Equal(got, want) {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}
