package cl

import (
	"testing"
	"unsafe"

	"github.com/ebitengine/purego"
)

func TestASubDeviceTakesItsParentsIndex(t *testing.T) {
	const partitionEqually = 0x1086
	defer GuardSignals()() // partitioning starts Intel's compiler
	s := Default()
	for want, parent := range s.Devices {
		if parent.Type != CPU || parent.ComputeUnits < 2 {
			continue
		}
		create := parent.Platform.resolve(parent.Platform.handle, &functionInfo{name: "clCreateSubDevices", slot: firstSlotOf12})
		properties, handles := [...]uintptr{partitionEqually, 1, 0}, make([]uintptr, parent.ComputeUnits)
		if status, _, _ := purego.SyscallN(create, parent.handle, uintptr(unsafe.Pointer(&properties)),
			uintptr(len(handles)), uintptr(unsafe.Pointer(&handles[0])), 0); Status(status) != Success {
			continue
		}
		child, index, err := s.Adopt(handles[1])
		if err != nil || index != want || child.ComputeUnits != 1 {
			t.Errorf("got index %d of %+v: %v", index, child, err)
		}
		for _, handle := range handles {
			object{parent, handle}.release(clReleaseDevice)
		}
		return
	}
	t.Skip("no OpenCL device can be partitioned")
}
