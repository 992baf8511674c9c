package cl

// A function is one of the OpenCL entry points that godnn uses, as an index into functions.
type function int

// traits say how a function reports failure, and what it does to references and to the process.
type traits uint16

const (
	returnsValue   traits = 1 << iota // the status comes through the last argument
	returnsAddress                    // null is the only sign of failure
	returnsNothing
	creates       // the result is a new reference
	retains       // the last argument gains a reference
	releases      // the last argument loses a reference
	enqueues      // the last argument, unless null, receives a new event
	takesSignals  // may start the driver or its compiler, which replace signal handlers
	freesPrograms // may drop the last reference to a program, which its kernels and their launches hold

	constructs = returnsValue | creates
)

// Slots of note in the dispatch table that cl_khr_icd puts behind every object.
const (
	extension     = -1  // not in the table: resolved by name for each platform
	firstSlotOf12 = 93  // older drivers' tables end here
	firstSlotOf20 = 123 // and those of OpenCL 1.2 here
	firstSlotOf30 = 146 // and those of OpenCL 2 here
)

type functionInfo struct {
	name   string
	slot   int
	traits traits
}

// functions describes each function, in the order of declaration.
var functions []functionInfo

func declare(name string, slot int, traits traits) function {
	functions = append(functions, functionInfo{name, slot, traits})
	return function(len(functions) - 1)
}

// The functions, by their slots. Those of extensions come last.
var (
	clGetPlatformIDs                         = declare("clGetPlatformIDs", 0, takesSignals)
	clGetPlatformInfo                        = declare("clGetPlatformInfo", 1, 0)
	clGetDeviceIDs                           = declare("clGetDeviceIDs", 2, takesSignals)
	clGetDeviceInfo                          = declare("clGetDeviceInfo", 3, 0)
	clCreateContext                          = declare("clCreateContext", 4, constructs|takesSignals)
	clRetainContext                          = declare("clRetainContext", 6, retains)
	clReleaseContext                         = declare("clReleaseContext", 7, releases|takesSignals|freesPrograms)
	clGetContextInfo                         = declare("clGetContextInfo", 8, 0)
	clCreateCommandQueue                     = declare("clCreateCommandQueue", 9, constructs|takesSignals)
	clRetainCommandQueue                     = declare("clRetainCommandQueue", 10, retains)
	clReleaseCommandQueue                    = declare("clReleaseCommandQueue", 11, releases)
	clGetCommandQueueInfo                    = declare("clGetCommandQueueInfo", 12, 0)
	clCreateBuffer                           = declare("clCreateBuffer", 14, constructs)
	clRetainMemObject                        = declare("clRetainMemObject", 17, retains)
	clReleaseMemObject                       = declare("clReleaseMemObject", 18, releases)
	clGetMemObjectInfo                       = declare("clGetMemObjectInfo", 20, 0)
	clCreateProgramWithSource                = declare("clCreateProgramWithSource", 26, constructs)
	clCreateProgramWithBinary                = declare("clCreateProgramWithBinary", 27, constructs|takesSignals)
	clReleaseProgram                         = declare("clReleaseProgram", 29, releases|freesPrograms)
	clBuildProgram                           = declare("clBuildProgram", 30, takesSignals)
	clGetProgramInfo                         = declare("clGetProgramInfo", 32, takesSignals)
	clGetProgramBuildInfo                    = declare("clGetProgramBuildInfo", 33, 0)
	clCreateKernel                           = declare("clCreateKernel", 34, constructs|takesSignals)
	clReleaseKernel                          = declare("clReleaseKernel", 37, releases|freesPrograms)
	clSetKernelArg                           = declare("clSetKernelArg", 38, 0)
	clGetKernelInfo                          = declare("clGetKernelInfo", 39, 0)
	clGetKernelWorkGroupInfo                 = declare("clGetKernelWorkGroupInfo", 40, 0)
	clWaitForEvents                          = declare("clWaitForEvents", 41, 0)
	clGetEventInfo                           = declare("clGetEventInfo", 42, 0)
	clRetainEvent                            = declare("clRetainEvent", 43, retains)
	clReleaseEvent                           = declare("clReleaseEvent", 44, releases|freesPrograms)
	clGetEventProfilingInfo                  = declare("clGetEventProfilingInfo", 45, 0)
	clFlush                                  = declare("clFlush", 46, 0)
	clFinish                                 = declare("clFinish", 47, 0)
	clEnqueueReadBuffer                      = declare("clEnqueueReadBuffer", 48, enqueues)
	clEnqueueWriteBuffer                     = declare("clEnqueueWriteBuffer", 49, enqueues)
	clEnqueueCopyBuffer                      = declare("clEnqueueCopyBuffer", 50, enqueues)
	clEnqueueMapBuffer                       = declare("clEnqueueMapBuffer", 56, returnsValue)
	clEnqueueUnmapMemObject                  = declare("clEnqueueUnmapMemObject", 58, enqueues)
	clEnqueueNDRangeKernel                   = declare("clEnqueueNDRangeKernel", 59, enqueues)
	clCreateSubBuffer                        = declare("clCreateSubBuffer", 82, constructs)
	clCreateUserEvent                        = declare("clCreateUserEvent", 84, constructs)
	clSetUserEventStatus                     = declare("clSetUserEventStatus", 85, 0)
	clRetainDevice                           = declare("clRetainDevice", 94, retains)
	clReleaseDevice                          = declare("clReleaseDevice", 95, releases)
	clGetKernelArgInfo                       = declare("clGetKernelArgInfo", 101, 0)
	clEnqueueFillBuffer                      = declare("clEnqueueFillBuffer", 102, enqueues)
	clEnqueueMarkerWithWaitList              = declare("clEnqueueMarkerWithWaitList", 105, enqueues)
	clEnqueueBarrierWithWaitList             = declare("clEnqueueBarrierWithWaitList", 106, enqueues)
	clGetExtensionFunctionAddressForPlatform = declare("clGetExtensionFunctionAddressForPlatform", 107, returnsAddress)
	clSVMAlloc                               = declare("clSVMAlloc", 126, returnsAddress|creates)
	clSVMFree                                = declare("clSVMFree", 127, returnsNothing|releases)
	clEnqueueSVMMemcpy                       = declare("clEnqueueSVMMemcpy", 129, enqueues)
	clEnqueueSVMMemFill                      = declare("clEnqueueSVMMemFill", 130, enqueues)
	clSetKernelArgSVMPointer                 = declare("clSetKernelArgSVMPointer", 134, 0)
	clCreateBufferWithProperties             = declare("clCreateBufferWithProperties", 146, constructs)
	clHostMemAllocINTEL                      = declare("clHostMemAllocINTEL", extension, constructs)
	clDeviceMemAllocINTEL                    = declare("clDeviceMemAllocINTEL", extension, constructs)
	clSharedMemAllocINTEL                    = declare("clSharedMemAllocINTEL", extension, constructs)
	clMemBlockingFreeINTEL                   = declare("clMemBlockingFreeINTEL", extension, releases)
	clGetMemAllocInfoINTEL                   = declare("clGetMemAllocInfoINTEL", extension, 0)
	clSetKernelArgMemPointerINTEL            = declare("clSetKernelArgMemPointerINTEL", extension, 0)
	clEnqueueMemcpyINTEL                     = declare("clEnqueueMemcpyINTEL", extension, enqueues)
	clEnqueueMemFillINTEL                    = declare("clEnqueueMemFillINTEL", extension, enqueues)
)
