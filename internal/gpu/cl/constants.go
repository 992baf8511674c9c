package cl

// Constants of the OpenCL headers, without their CL_ prefix.
const (
	platformVersion    = 0x0901
	platformName       = 0x0902
	platformVendor     = 0x0903
	platformExtensions = 0x0904

	deviceTypeAll           = 0xFFFFFFFF
	deviceType              = 0x1000
	deviceVendorID          = 0x1001
	deviceMaxComputeUnits   = 0x1002
	deviceMaxWorkGroupSize  = 0x1004
	deviceMaxWorkItemSizes  = 0x1005
	deviceMaxMemAllocSize   = 0x1010
	deviceMaxParameterSize  = 0x1017
	deviceMemBaseAddrAlign  = 0x1019
	deviceGlobalMemSize     = 0x101F
	deviceLocalMemSize      = 0x1023
	deviceEndianLittle      = 0x1026
	deviceAvailable         = 0x1027
	deviceCompilerAvailable = 0x1028
	deviceQueueProperties   = 0x102A
	deviceName              = 0x102B
	deviceVendor            = 0x102C
	driverVersion           = 0x102D
	deviceVersion           = 0x102F
	deviceExtensions        = 0x1030
	deviceHostUnifiedMemory = 0x1035
	deviceParentDevice      = 0x1042
	deviceSVMCapabilities   = 0x1053
	deviceUUID              = 0x106A

	deviceComputeCapabilityMajorNV               = 0x4000
	deviceComputeCapabilityMinorNV               = 0x4001
	deviceIPVersionIntel                         = 0x4250
	deviceHostMemCapabilitiesIntel               = 0x4190
	deviceDeviceMemCapabilitiesIntel             = 0x4191
	deviceSingleDeviceSharedMemCapabilitiesIntel = 0x4192
	deviceSharedSystemMemCapabilitiesIntel       = 0x4194

	contextDevices  = 0x1081
	contextPlatform = 0x1084
	queueContext    = 0x1090
	queueDevice     = 0x1091
	queueProperties = 0x1093

	memType                = 0x1100
	memFlags               = 0x1101
	memSize                = 0x1102
	memHostPtr             = 0x1103
	memContext             = 0x1106
	memAssociatedMemObject = 0x1107
	memOffset              = 0x1108
	memObjectBuffer        = 0x10F0
	bufferCreateTypeRegion = 0x1220

	memTypeHostIntel     = 0x4197
	memTypeDeviceIntel   = 0x4198
	memTypeSharedIntel   = 0x4199
	memAllocTypeIntel    = 0x419A
	memAllocBasePtrIntel = 0x419B
	memAllocSizeIntel    = 0x419C

	programDevices     = 0x1163
	programBinarySizes = 0x1165
	programBinaries    = 0x1166
	programKernelNames = 0x1168
	programBuildLog    = 0x1183

	kernelNumArgs              = 0x1191
	kernelArgAddressQualifier  = 0x1196
	kernelArgTypeName          = 0x1198
	kernelArgTypeQualifier     = 0x1199
	kernelArgName              = 0x119A
	kernelWorkGroupSize        = 0x11B0
	kernelCompileWorkGroupSize = 0x11B1
	kernelLocalMemSize         = 0x11B2

	eventCommandExecutionStatus = 0x11D3
	eventContext                = 0x11D4
	profilingCommandStart       = 0x1282
	profilingCommandEnd         = 0x1283
)
