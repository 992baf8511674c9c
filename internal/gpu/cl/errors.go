package cl

import (
	"fmt"

	"github.com/godnn/godnn/internal/base/errs"
)

// A Status is the result code of an OpenCL call.
type Status int32

// The statuses that callers tell apart.
const (
	Success                    Status = 0
	DeviceNotFound             Status = -1
	DeviceNotAvailable         Status = -2
	CompilerNotAvailable       Status = -3
	MemObjectAllocationFailure Status = -4
	OutOfResources             Status = -5
	OutOfHostMemory            Status = -6
	MemCopyOverlap             Status = -8
	BuildProgramFailure        Status = -11
	MisalignedSubBufferOffset  Status = -13
	KernelArgInfoNotAvailable  Status = -19
	InvalidValue               Status = -30
	InvalidQueueProperties     Status = -35
	InvalidBufferSize          Status = -61
	InvalidDeviceQueue         Status = -70
	PlatformNotFound           Status = -1001
)

// String returns the status's name in the OpenCL headers.
func (s Status) String() string {
	if name, ok := statusNames[s]; ok {
		return name
	}
	return fmt.Sprintf("OpenCL status %d", int32(s))
}

// An Error is a failed OpenCL call. It wraps the matching sentinel of package errs, if there is one.
type Error struct {
	Function string
	Status   Status
	Log      string // the compiler's output, for a failed build
}

func (e *Error) Error() string {
	if e.Log != "" {
		return fmt.Sprintf("%s: %v:\n%s", e.Function, e.Status, e.Log)
	}
	return fmt.Sprintf("%s: %v", e.Function, e.Status)
}

// Unwrap returns the sentinel for the status, or nil for a plain failure of the driver.
func (e *Error) Unwrap() error {
	switch e.Status {
	case MemObjectAllocationFailure, OutOfResources, OutOfHostMemory, InvalidBufferSize:
		return errs.ErrOutOfMemory
	case DeviceNotFound, DeviceNotAvailable, PlatformNotFound:
		return errs.ErrNoDevice
	case CompilerNotAvailable, KernelArgInfoNotAvailable, InvalidQueueProperties:
		return errs.ErrUnsupported
	case BuildProgramFailure, MemCopyOverlap, MisalignedSubBufferOffset:
		return errs.ErrInvalid
	default:
		if InvalidDeviceQueue <= e.Status && e.Status <= InvalidValue {
			return errs.ErrInvalid
		}
		return nil
	}
}

var statusNames = map[Status]string{
	0:     "CL_SUCCESS",
	-1:    "CL_DEVICE_NOT_FOUND",
	-2:    "CL_DEVICE_NOT_AVAILABLE",
	-3:    "CL_COMPILER_NOT_AVAILABLE",
	-4:    "CL_MEM_OBJECT_ALLOCATION_FAILURE",
	-5:    "CL_OUT_OF_RESOURCES",
	-6:    "CL_OUT_OF_HOST_MEMORY",
	-7:    "CL_PROFILING_INFO_NOT_AVAILABLE",
	-8:    "CL_MEM_COPY_OVERLAP",
	-11:   "CL_BUILD_PROGRAM_FAILURE",
	-12:   "CL_MAP_FAILURE",
	-13:   "CL_MISALIGNED_SUB_BUFFER_OFFSET",
	-14:   "CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST",
	-15:   "CL_COMPILE_PROGRAM_FAILURE",
	-16:   "CL_LINKER_NOT_AVAILABLE",
	-17:   "CL_LINK_PROGRAM_FAILURE",
	-18:   "CL_DEVICE_PARTITION_FAILED",
	-19:   "CL_KERNEL_ARG_INFO_NOT_AVAILABLE",
	-30:   "CL_INVALID_VALUE",
	-31:   "CL_INVALID_DEVICE_TYPE",
	-32:   "CL_INVALID_PLATFORM",
	-33:   "CL_INVALID_DEVICE",
	-34:   "CL_INVALID_CONTEXT",
	-35:   "CL_INVALID_QUEUE_PROPERTIES",
	-36:   "CL_INVALID_COMMAND_QUEUE",
	-37:   "CL_INVALID_HOST_PTR",
	-38:   "CL_INVALID_MEM_OBJECT",
	-42:   "CL_INVALID_BINARY",
	-43:   "CL_INVALID_BUILD_OPTIONS",
	-44:   "CL_INVALID_PROGRAM",
	-45:   "CL_INVALID_PROGRAM_EXECUTABLE",
	-46:   "CL_INVALID_KERNEL_NAME",
	-47:   "CL_INVALID_KERNEL_DEFINITION",
	-48:   "CL_INVALID_KERNEL",
	-49:   "CL_INVALID_ARG_INDEX",
	-50:   "CL_INVALID_ARG_VALUE",
	-51:   "CL_INVALID_ARG_SIZE",
	-52:   "CL_INVALID_KERNEL_ARGS",
	-53:   "CL_INVALID_WORK_DIMENSION",
	-54:   "CL_INVALID_WORK_GROUP_SIZE",
	-55:   "CL_INVALID_WORK_ITEM_SIZE",
	-56:   "CL_INVALID_GLOBAL_OFFSET",
	-57:   "CL_INVALID_EVENT_WAIT_LIST",
	-58:   "CL_INVALID_EVENT",
	-59:   "CL_INVALID_OPERATION",
	-61:   "CL_INVALID_BUFFER_SIZE",
	-63:   "CL_INVALID_GLOBAL_WORK_SIZE",
	-64:   "CL_INVALID_PROPERTY",
	-66:   "CL_INVALID_COMPILER_OPTIONS",
	-67:   "CL_INVALID_LINKER_OPTIONS",
	-68:   "CL_INVALID_DEVICE_PARTITION_COUNT",
	-70:   "CL_INVALID_DEVICE_QUEUE",
	-72:   "CL_MAX_SIZE_RESTRICTION_EXCEEDED",
	-1001: "CL_PLATFORM_NOT_FOUND_KHR",
}
