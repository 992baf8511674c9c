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
	MemObjectAllocationFailure Status = -4
	OutOfResources             Status = -5
	OutOfHostMemory            Status = -6
	InvalidValue               Status = -30
	InvalidDeviceQueue         Status = -70
)

// String returns the status's name in the OpenCL headers.
func (s Status) String() string {
	if known, ok := statuses[s]; ok {
		return known.name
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
	known, ok := statuses[e.Status]
	if !ok && InvalidDeviceQueue <= e.Status && e.Status <= InvalidValue {
		return errs.ErrInvalid
	}
	return known.sentinel
}

var statuses = map[Status]struct {
	name     string
	sentinel error
}{
	0:     {"CL_SUCCESS", nil},
	-1:    {"CL_DEVICE_NOT_FOUND", errs.ErrNoDevice},
	-2:    {"CL_DEVICE_NOT_AVAILABLE", errs.ErrNoDevice},
	-3:    {"CL_COMPILER_NOT_AVAILABLE", errs.ErrUnsupported},
	-4:    {"CL_MEM_OBJECT_ALLOCATION_FAILURE", errs.ErrOutOfMemory},
	-5:    {"CL_OUT_OF_RESOURCES", errs.ErrOutOfMemory},
	-6:    {"CL_OUT_OF_HOST_MEMORY", errs.ErrOutOfMemory},
	-7:    {"CL_PROFILING_INFO_NOT_AVAILABLE", nil},
	-8:    {"CL_MEM_COPY_OVERLAP", errs.ErrInvalid},
	-11:   {"CL_BUILD_PROGRAM_FAILURE", errs.ErrInvalid},
	-12:   {"CL_MAP_FAILURE", nil},
	-13:   {"CL_MISALIGNED_SUB_BUFFER_OFFSET", errs.ErrInvalid},
	-14:   {"CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST", nil},
	-15:   {"CL_COMPILE_PROGRAM_FAILURE", nil},
	-16:   {"CL_LINKER_NOT_AVAILABLE", nil},
	-17:   {"CL_LINK_PROGRAM_FAILURE", nil},
	-18:   {"CL_DEVICE_PARTITION_FAILED", nil},
	-19:   {"CL_KERNEL_ARG_INFO_NOT_AVAILABLE", errs.ErrUnsupported},
	-30:   {"CL_INVALID_VALUE", errs.ErrInvalid},
	-31:   {"CL_INVALID_DEVICE_TYPE", errs.ErrInvalid},
	-32:   {"CL_INVALID_PLATFORM", errs.ErrInvalid},
	-33:   {"CL_INVALID_DEVICE", errs.ErrInvalid},
	-34:   {"CL_INVALID_CONTEXT", errs.ErrInvalid},
	-35:   {"CL_INVALID_QUEUE_PROPERTIES", errs.ErrUnsupported},
	-36:   {"CL_INVALID_COMMAND_QUEUE", errs.ErrInvalid},
	-37:   {"CL_INVALID_HOST_PTR", errs.ErrInvalid},
	-38:   {"CL_INVALID_MEM_OBJECT", errs.ErrInvalid},
	-42:   {"CL_INVALID_BINARY", errs.ErrInvalid},
	-43:   {"CL_INVALID_BUILD_OPTIONS", errs.ErrInvalid},
	-44:   {"CL_INVALID_PROGRAM", errs.ErrInvalid},
	-45:   {"CL_INVALID_PROGRAM_EXECUTABLE", errs.ErrInvalid},
	-46:   {"CL_INVALID_KERNEL_NAME", errs.ErrInvalid},
	-47:   {"CL_INVALID_KERNEL_DEFINITION", errs.ErrInvalid},
	-48:   {"CL_INVALID_KERNEL", errs.ErrInvalid},
	-49:   {"CL_INVALID_ARG_INDEX", errs.ErrInvalid},
	-50:   {"CL_INVALID_ARG_VALUE", errs.ErrInvalid},
	-51:   {"CL_INVALID_ARG_SIZE", errs.ErrInvalid},
	-52:   {"CL_INVALID_KERNEL_ARGS", errs.ErrInvalid},
	-53:   {"CL_INVALID_WORK_DIMENSION", errs.ErrInvalid},
	-54:   {"CL_INVALID_WORK_GROUP_SIZE", errs.ErrInvalid},
	-55:   {"CL_INVALID_WORK_ITEM_SIZE", errs.ErrInvalid},
	-56:   {"CL_INVALID_GLOBAL_OFFSET", errs.ErrInvalid},
	-57:   {"CL_INVALID_EVENT_WAIT_LIST", errs.ErrInvalid},
	-58:   {"CL_INVALID_EVENT", errs.ErrInvalid},
	-59:   {"CL_INVALID_OPERATION", errs.ErrInvalid},
	-61:   {"CL_INVALID_BUFFER_SIZE", errs.ErrOutOfMemory},
	-63:   {"CL_INVALID_GLOBAL_WORK_SIZE", errs.ErrInvalid},
	-64:   {"CL_INVALID_PROPERTY", errs.ErrInvalid},
	-66:   {"CL_INVALID_COMPILER_OPTIONS", errs.ErrInvalid},
	-67:   {"CL_INVALID_LINKER_OPTIONS", errs.ErrInvalid},
	-68:   {"CL_INVALID_DEVICE_PARTITION_COUNT", errs.ErrInvalid},
	-70:   {"CL_INVALID_DEVICE_QUEUE", errs.ErrInvalid},
	-72:   {"CL_MAX_SIZE_RESTRICTION_EXCEEDED", nil},
	-1001: {"CL_PLATFORM_NOT_FOUND_KHR", errs.ErrNoDevice},
}
