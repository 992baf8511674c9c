package cl

// A function is one of the OpenCL entry points that godnn uses.
type function int

const (
	clGetPlatformIDs function = iota
	clGetPlatformInfo
	clGetDeviceIDs
	clGetDeviceInfo
	clCreateContext
	clRetainContext
	clReleaseContext
	clGetContextInfo
	clCreateCommandQueue
	clRetainCommandQueue
	clReleaseCommandQueue
	clGetCommandQueueInfo
	clCreateBuffer
	clRetainMemObject
	clReleaseMemObject
	clGetMemObjectInfo
	clCreateProgramWithSource
	clCreateProgramWithBinary
	clReleaseProgram
	clBuildProgram
	clGetProgramInfo
	clGetProgramBuildInfo
	clCreateKernel
	clReleaseKernel
	clSetKernelArg
	clGetKernelInfo
	clGetKernelWorkGroupInfo
	clWaitForEvents
	clGetEventInfo
	clRetainEvent
	clReleaseEvent
	clGetEventProfilingInfo
	clFlush
	clFinish
	clEnqueueReadBuffer
	clEnqueueWriteBuffer
	clEnqueueCopyBuffer
	clEnqueueMapBuffer
	clEnqueueUnmapMemObject
	clEnqueueNDRangeKernel
	clCreateSubBuffer
	clCreateUserEvent
	clSetUserEventStatus
	clRetainDevice
	clReleaseDevice
	clGetKernelArgInfo
	clEnqueueFillBuffer
	clEnqueueMarkerWithWaitList
	clEnqueueBarrierWithWaitList
	clGetExtensionFunctionAddressForPlatform
	clSVMAlloc
	clSVMFree
	clEnqueueSVMMemcpy
	clEnqueueSVMMemFill
	clSetKernelArgSVMPointer
	clHostMemAllocINTEL
	clDeviceMemAllocINTEL
	clSharedMemAllocINTEL
	clMemBlockingFreeINTEL
	clGetMemAllocInfoINTEL
	clSetKernelArgMemPointerINTEL
	clEnqueueMemcpyINTEL
	clEnqueueMemFillINTEL
	functionCount
)

// traits say how a function reports failure, and what it does to references and to the process.
type traits uint16

const (
	returnsValue   traits = 1 << iota // the status comes through the last argument
	returnsAddress                    // null is the only sign of failure
	returnsNothing
	creates      // the result is a new reference
	retains      // the last argument gains a reference
	releases     // the last argument loses a reference
	enqueues     // the last argument, unless null, receives a new event
	takesSignals // may start the driver or its compiler, which replace signal handlers

	constructs = returnsValue | creates
)

// Slots of note in the dispatch table that cl_khr_icd puts behind every object.
const (
	extension     = -1  // not in the table: resolved by name for each platform
	firstSlotOf12 = 93  // older drivers' tables end here
	firstSlotOf20 = 123 // and those of OpenCL 1.2 here
)

type functionInfo struct {
	name   string
	slot   int
	traits traits
}

var functions = [functionCount]functionInfo{
	clGetPlatformIDs:                         {"clGetPlatformIDs", 0, takesSignals},
	clGetPlatformInfo:                        {"clGetPlatformInfo", 1, 0},
	clGetDeviceIDs:                           {"clGetDeviceIDs", 2, takesSignals},
	clGetDeviceInfo:                          {"clGetDeviceInfo", 3, 0},
	clCreateContext:                          {"clCreateContext", 4, constructs | takesSignals},
	clRetainContext:                          {"clRetainContext", 6, retains},
	clReleaseContext:                         {"clReleaseContext", 7, releases | takesSignals},
	clGetContextInfo:                         {"clGetContextInfo", 8, 0},
	clCreateCommandQueue:                     {"clCreateCommandQueue", 9, constructs | takesSignals},
	clRetainCommandQueue:                     {"clRetainCommandQueue", 10, retains},
	clReleaseCommandQueue:                    {"clReleaseCommandQueue", 11, releases},
	clGetCommandQueueInfo:                    {"clGetCommandQueueInfo", 12, 0},
	clCreateBuffer:                           {"clCreateBuffer", 14, constructs},
	clRetainMemObject:                        {"clRetainMemObject", 17, retains},
	clReleaseMemObject:                       {"clReleaseMemObject", 18, releases},
	clGetMemObjectInfo:                       {"clGetMemObjectInfo", 20, 0},
	clCreateProgramWithSource:                {"clCreateProgramWithSource", 26, constructs},
	clCreateProgramWithBinary:                {"clCreateProgramWithBinary", 27, constructs | takesSignals},
	clReleaseProgram:                         {"clReleaseProgram", 29, releases},
	clBuildProgram:                           {"clBuildProgram", 30, takesSignals},
	clGetProgramInfo:                         {"clGetProgramInfo", 32, takesSignals},
	clGetProgramBuildInfo:                    {"clGetProgramBuildInfo", 33, 0},
	clCreateKernel:                           {"clCreateKernel", 34, constructs | takesSignals},
	clReleaseKernel:                          {"clReleaseKernel", 37, releases},
	clSetKernelArg:                           {"clSetKernelArg", 38, 0},
	clGetKernelInfo:                          {"clGetKernelInfo", 39, 0},
	clGetKernelWorkGroupInfo:                 {"clGetKernelWorkGroupInfo", 40, 0},
	clWaitForEvents:                          {"clWaitForEvents", 41, 0},
	clGetEventInfo:                           {"clGetEventInfo", 42, 0},
	clRetainEvent:                            {"clRetainEvent", 43, retains},
	clReleaseEvent:                           {"clReleaseEvent", 44, releases},
	clGetEventProfilingInfo:                  {"clGetEventProfilingInfo", 45, 0},
	clFlush:                                  {"clFlush", 46, 0},
	clFinish:                                 {"clFinish", 47, 0},
	clEnqueueReadBuffer:                      {"clEnqueueReadBuffer", 48, enqueues},
	clEnqueueWriteBuffer:                     {"clEnqueueWriteBuffer", 49, enqueues},
	clEnqueueCopyBuffer:                      {"clEnqueueCopyBuffer", 50, enqueues},
	clEnqueueMapBuffer:                       {"clEnqueueMapBuffer", 56, returnsValue},
	clEnqueueUnmapMemObject:                  {"clEnqueueUnmapMemObject", 58, enqueues},
	clEnqueueNDRangeKernel:                   {"clEnqueueNDRangeKernel", 59, enqueues},
	clCreateSubBuffer:                        {"clCreateSubBuffer", 82, constructs},
	clCreateUserEvent:                        {"clCreateUserEvent", 84, constructs},
	clSetUserEventStatus:                     {"clSetUserEventStatus", 85, 0},
	clRetainDevice:                           {"clRetainDevice", 94, retains},
	clReleaseDevice:                          {"clReleaseDevice", 95, releases},
	clGetKernelArgInfo:                       {"clGetKernelArgInfo", 101, 0},
	clEnqueueFillBuffer:                      {"clEnqueueFillBuffer", 102, enqueues},
	clEnqueueMarkerWithWaitList:              {"clEnqueueMarkerWithWaitList", 105, enqueues},
	clEnqueueBarrierWithWaitList:             {"clEnqueueBarrierWithWaitList", 106, enqueues},
	clGetExtensionFunctionAddressForPlatform: {"clGetExtensionFunctionAddressForPlatform", 107, returnsAddress},
	clSVMAlloc:                               {"clSVMAlloc", 126, returnsAddress | creates},
	clSVMFree:                                {"clSVMFree", 127, returnsNothing | releases},
	clEnqueueSVMMemcpy:                       {"clEnqueueSVMMemcpy", 129, enqueues},
	clEnqueueSVMMemFill:                      {"clEnqueueSVMMemFill", 130, enqueues},
	clSetKernelArgSVMPointer:                 {"clSetKernelArgSVMPointer", 134, 0},
	clHostMemAllocINTEL:                      {"clHostMemAllocINTEL", extension, constructs},
	clDeviceMemAllocINTEL:                    {"clDeviceMemAllocINTEL", extension, constructs},
	clSharedMemAllocINTEL:                    {"clSharedMemAllocINTEL", extension, constructs},
	clMemBlockingFreeINTEL:                   {"clMemBlockingFreeINTEL", extension, releases},
	clGetMemAllocInfoINTEL:                   {"clGetMemAllocInfoINTEL", extension, 0},
	clSetKernelArgMemPointerINTEL:            {"clSetKernelArgMemPointerINTEL", extension, 0},
	clEnqueueMemcpyINTEL:                     {"clEnqueueMemcpyINTEL", extension, enqueues},
	clEnqueueMemFillINTEL:                    {"clEnqueueMemFillINTEL", extension, enqueues},
}
