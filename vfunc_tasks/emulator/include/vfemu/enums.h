// The runtime API's less common enumerators and flags, with the values of CUDA 13.0. One that would ask an
// emulated function for something that it cannot do is left out, so that using it needs a GPU.
#pragma once
#include "api.h"

// The emulated device returns none of these, but programs compare with them.
#define VFEMU_OTHER_ERRORS(X) \
  X(cudaErrorProfilerDisabled, 5) X(cudaErrorProfilerNotInitialized, 6) \
  X(cudaErrorProfilerAlreadyStarted, 7) X(cudaErrorProfilerAlreadyStopped, 8) \
  X(cudaErrorInvalidHostPointer, 16) X(cudaErrorInvalidTexture, 18) X(cudaErrorInvalidTextureBinding, 19) \
  X(cudaErrorInvalidChannelDescriptor, 20) X(cudaErrorAddressOfConstant, 22) \
  X(cudaErrorTextureFetchFailed, 23) X(cudaErrorTextureNotBound, 24) X(cudaErrorSynchronizationError, 25) \
  X(cudaErrorInvalidFilterSetting, 26) X(cudaErrorInvalidNormSetting, 27) \
  X(cudaErrorMixedDeviceExecution, 28) X(cudaErrorNotYetImplemented, 31) \
  X(cudaErrorMemoryValueTooLarge, 32) X(cudaErrorStubLibrary, 34) X(cudaErrorCallRequiresNewerDriver, 36) \
  X(cudaErrorInvalidSurface, 37) X(cudaErrorDuplicateVariableName, 43) \
  X(cudaErrorDuplicateTextureName, 44) X(cudaErrorDuplicateSurfaceName, 45) \
  X(cudaErrorDevicesUnavailable, 46) X(cudaErrorIncompatibleDriverContext, 49) \
  X(cudaErrorPriorLaunchFailure, 53) X(cudaErrorLaunchMaxDepthExceeded, 65) \
  X(cudaErrorLaunchFileScopedTex, 66) X(cudaErrorLaunchFileScopedSurf, 67) \
  X(cudaErrorSyncDepthExceeded, 68) X(cudaErrorLaunchPendingCountExceeded, 69) \
  X(cudaErrorDeviceNotLicensed, 102) X(cudaErrorSoftwareValidityNotEstablished, 103) \
  X(cudaErrorStartupFailure, 127) X(cudaErrorInvalidKernelImage, 200) X(cudaErrorDeviceUninitialized, 201) \
  X(cudaErrorMapBufferObjectFailed, 205) X(cudaErrorUnmapBufferObjectFailed, 206) \
  X(cudaErrorArrayIsMapped, 207) X(cudaErrorAlreadyMapped, 208) X(cudaErrorAlreadyAcquired, 210) \
  X(cudaErrorNotMapped, 211) X(cudaErrorNotMappedAsArray, 212) X(cudaErrorNotMappedAsPointer, 213) \
  X(cudaErrorECCUncorrectable, 214) X(cudaErrorUnsupportedLimit, 215) X(cudaErrorDeviceAlreadyInUse, 216) \
  X(cudaErrorPeerAccessUnsupported, 217) X(cudaErrorInvalidPtx, 218) \
  X(cudaErrorInvalidGraphicsContext, 219) X(cudaErrorNvlinkUncorrectable, 220) \
  X(cudaErrorJitCompilerNotFound, 221) X(cudaErrorUnsupportedPtxVersion, 222) \
  X(cudaErrorJitCompilationDisabled, 223) X(cudaErrorUnsupportedExecAffinity, 224) \
  X(cudaErrorUnsupportedDevSideSync, 225) X(cudaErrorContained, 226) X(cudaErrorInvalidSource, 300) \
  X(cudaErrorFileNotFound, 301) X(cudaErrorSharedObjectSymbolNotFound, 302) \
  X(cudaErrorSharedObjectInitFailed, 303) X(cudaErrorOperatingSystem, 304) X(cudaErrorIllegalState, 401) \
  X(cudaErrorLossyQuery, 402) X(cudaErrorSymbolNotFound, 500) X(cudaErrorLaunchIncompatibleTexturing, 703) \
  X(cudaErrorPeerAccessAlreadyEnabled, 704) X(cudaErrorPeerAccessNotEnabled, 705) \
  X(cudaErrorSetOnActiveProcess, 708) X(cudaErrorContextIsDestroyed, 709) X(cudaErrorTooManyPeers, 711) \
  X(cudaErrorHardwareStackError, 714) X(cudaErrorInvalidAddressSpace, 717) X(cudaErrorInvalidPc, 718) \
  X(cudaErrorTensorMemoryLeak, 721) X(cudaErrorNotPermitted, 800) X(cudaErrorSystemNotReady, 802) \
  X(cudaErrorSystemDriverMismatch, 803) X(cudaErrorCompatNotSupportedOnDevice, 804) \
  X(cudaErrorMpsConnectionFailed, 805) X(cudaErrorMpsRpcFailure, 806) X(cudaErrorMpsServerNotReady, 807) \
  X(cudaErrorMpsMaxClientsReached, 808) X(cudaErrorMpsMaxConnectionsReached, 809) \
  X(cudaErrorMpsClientTerminated, 810) X(cudaErrorCdpNotSupported, 811) \
  X(cudaErrorCdpVersionMismatch, 812) X(cudaErrorStreamCaptureUnsupported, 900) \
  X(cudaErrorStreamCaptureInvalidated, 901) X(cudaErrorStreamCaptureMerge, 902) \
  X(cudaErrorStreamCaptureUnmatched, 903) X(cudaErrorStreamCaptureUnjoined, 904) \
  X(cudaErrorStreamCaptureIsolation, 905) X(cudaErrorStreamCaptureImplicit, 906) \
  X(cudaErrorCapturedEvent, 907) X(cudaErrorStreamCaptureWrongThread, 908) X(cudaErrorTimeout, 909) \
  X(cudaErrorGraphExecUpdateFailure, 910) X(cudaErrorExternalDevice, 911) \
  X(cudaErrorInvalidClusterSize, 912) X(cudaErrorFunctionNotLoaded, 913) \
  X(cudaErrorInvalidResourceType, 914) X(cudaErrorInvalidResourceConfiguration, 915)

// Attribute, its number, and the property that answers it.
#define VFEMU_OTHER_ATTRIBUTES(X) \
  X(MaxPersistingL2CacheSize, 108, persistingL2CacheMaxSize) \
  X(MaxAccessPolicyWindowSize, 109, accessPolicyMaxWindowSize) X(MaxPitch, 11, memPitch) \
  X(TextureAlignment, 14, textureAlignment) X(GpuOverlap, 15, deviceOverlap) \
  X(SurfaceAlignment, 30, surfaceAlignment) X(TexturePitchAlignment, 51, texturePitchAlignment) \
  X(StreamPrioritiesSupported, 78, streamPrioritiesSupported) \
  X(CanUseHostPointerForRegisteredMem, 91, canUseHostPointerForRegisteredMem) \
  X(HostRegisterSupported, 99, hostRegisterSupported) \
  X(ReservedSharedMemoryPerBlock, 111, reservedSharedMemPerBlock) \
  X(MemoryPoolsSupported, 115, memoryPoolsSupported) X(MaxTexture1DWidth, 21, maxTexture1D) \
  X(MaxTexture2DWidth, 22, maxTexture2D[0]) X(MaxTexture2DHeight, 23, maxTexture2D[1]) \
  X(MaxTexture3DWidth, 24, maxTexture3D[0]) X(MaxTexture3DHeight, 25, maxTexture3D[1]) \
  X(MaxTexture3DDepth, 26, maxTexture3D[2]) X(MaxTexture2DLayeredWidth, 27, maxTexture2DLayered[0]) \
  X(MaxTexture2DLayeredHeight, 28, maxTexture2DLayered[1]) \
  X(MaxTexture2DLayeredLayers, 29, maxTexture2DLayered[2]) \
  X(MaxTexture1DLayeredWidth, 42, maxTexture1DLayered[0]) \
  X(MaxTexture1DLayeredLayers, 43, maxTexture1DLayered[1]) \
  X(MaxTexture2DGatherWidth, 45, maxTexture2DGather[0]) \
  X(MaxTexture2DGatherHeight, 46, maxTexture2DGather[1]) X(MaxTexture3DWidthAlt, 47, maxTexture3DAlt[0]) \
  X(MaxTexture3DHeightAlt, 48, maxTexture3DAlt[1]) X(MaxTexture3DDepthAlt, 49, maxTexture3DAlt[2]) \
  X(MaxTextureCubemapWidth, 52, maxTextureCubemap) \
  X(MaxTextureCubemapLayeredWidth, 53, maxTextureCubemapLayered[0]) \
  X(MaxTextureCubemapLayeredLayers, 54, maxTextureCubemapLayered[1]) X(MaxSurface1DWidth, 55, maxSurface1D) \
  X(MaxSurface2DWidth, 56, maxSurface2D[0]) X(MaxSurface2DHeight, 57, maxSurface2D[1]) \
  X(MaxSurface3DWidth, 58, maxSurface3D[0]) X(MaxSurface3DHeight, 59, maxSurface3D[1]) \
  X(MaxSurface3DDepth, 60, maxSurface3D[2]) X(MaxSurface1DLayeredWidth, 61, maxSurface1DLayered[0]) \
  X(MaxSurface1DLayeredLayers, 62, maxSurface1DLayered[1]) \
  X(MaxSurface2DLayeredWidth, 63, maxSurface2DLayered[0]) \
  X(MaxSurface2DLayeredHeight, 64, maxSurface2DLayered[1]) \
  X(MaxSurface2DLayeredLayers, 65, maxSurface2DLayered[2]) \
  X(MaxTexture1DLinearWidth, 69, maxTexture1DLinear) X(MaxTexture2DLinearWidth, 70, maxTexture2DLinear[0]) \
  X(MaxTexture2DLinearHeight, 71, maxTexture2DLinear[1]) \
  X(MaxTexture2DLinearPitch, 72, maxTexture2DLinear[2])

// These describe what the emulated device does not have, so they are 0.
#define VFEMU_ZERO_ATTRIBUTES(X) \
  X(KernelExecTimeout, 17) X(PciBusId, 33) X(PciDeviceId, 34) X(TccDriver, 35) X(PciDomainId, 50) \
  X(MaxSurfaceCubemapWidth, 66) X(MaxSurfaceCubemapLayeredWidth, 67) X(MaxSurfaceCubemapLayeredLayers, 68) \
  X(MaxTexture2DMipmappedWidth, 73) X(MaxTexture2DMipmappedHeight, 74) X(MaxTexture1DMipmappedWidth, 77) \
  X(GlobalL1CacheSupported, 79) X(LocalL1CacheSupported, 80) X(IsMultiGpuBoard, 84) \
  X(MultiGpuBoardGroupID, 85) X(HostNativeAtomicSupported, 86) X(PageableMemoryAccess, 88) \
  X(ComputePreemptionSupported, 90) X(CanFlushRemoteWrites, 98) \
  X(PageableMemoryAccessUsesHostPageTables, 100) X(DirectManagedMemAccessFromHost, 101) \
  X(SparseCudaArraySupported, 112) X(HostRegisterReadOnlySupported, 113) \
  X(TimelineSemaphoreInteropSupported, 114) X(GPUDirectRDMASupported, 116) \
  X(GPUDirectRDMAFlushWritesOptions, 117) X(GPUDirectRDMAWritesOrdering, 118) \
  X(MemoryPoolSupportedHandleTypes, 119) X(ClusterLaunch, 120) X(DeferredMappingCudaArraySupported, 121) \
  X(IpcEventSupport, 125) X(NumaConfig, 130) X(MpsEnabled, 133) X(D3D12CigSupported, 135) \
  X(VulkanCigSupported, 138) X(GpuPciDeviceId, 139) X(GpuPciSubsystemId, 140) \
  X(HostNumaMemoryPoolsSupported, 142) X(HostNumaMultinodeIpcSupported, 143) \
  X(HostMemoryPoolsSupported, 144) X(OnlyPartialHostNativeAtomicSupported, 147)

#define VFEMU_ERROR(name, number) constexpr cudaError name = cudaError(number);
#define VFEMU_ATTRIBUTE(name, number, ...) \
  constexpr cudaDeviceAttr cudaDevAttr##name = cudaDeviceAttr(number);
VFEMU_OTHER_ERRORS(VFEMU_ERROR)
VFEMU_OTHER_ATTRIBUTES(VFEMU_ATTRIBUTE)
VFEMU_ZERO_ATTRIBUTES(VFEMU_ATTRIBUTE)
#undef VFEMU_ERROR
#undef VFEMU_ATTRIBUTE

enum cudaRoundMode {
  cudaRoundNearest, cudaRoundZero, cudaRoundPosInf, cudaRoundMinInf,
};
enum cudaChannelFormatKind {
  cudaChannelFormatKindSigned, cudaChannelFormatKindUnsigned, cudaChannelFormatKindFloat,
  cudaChannelFormatKindNone, cudaChannelFormatKindNV12, cudaChannelFormatKindUnsignedNormalized8X1,
  cudaChannelFormatKindUnsignedNormalized8X2, cudaChannelFormatKindUnsignedNormalized8X4,
  cudaChannelFormatKindUnsignedNormalized16X1, cudaChannelFormatKindUnsignedNormalized16X2,
  cudaChannelFormatKindUnsignedNormalized16X4, cudaChannelFormatKindSignedNormalized8X1,
  cudaChannelFormatKindSignedNormalized8X2, cudaChannelFormatKindSignedNormalized8X4,
  cudaChannelFormatKindSignedNormalized16X1, cudaChannelFormatKindSignedNormalized16X2,
  cudaChannelFormatKindSignedNormalized16X4, cudaChannelFormatKindUnsignedBlockCompressed1,
  cudaChannelFormatKindUnsignedBlockCompressed1SRGB, cudaChannelFormatKindUnsignedBlockCompressed2,
  cudaChannelFormatKindUnsignedBlockCompressed2SRGB, cudaChannelFormatKindUnsignedBlockCompressed3,
  cudaChannelFormatKindUnsignedBlockCompressed3SRGB, cudaChannelFormatKindUnsignedBlockCompressed4,
  cudaChannelFormatKindSignedBlockCompressed4, cudaChannelFormatKindUnsignedBlockCompressed5,
  cudaChannelFormatKindSignedBlockCompressed5, cudaChannelFormatKindUnsignedBlockCompressed6H,
  cudaChannelFormatKindSignedBlockCompressed6H, cudaChannelFormatKindUnsignedBlockCompressed7,
  cudaChannelFormatKindUnsignedBlockCompressed7SRGB, cudaChannelFormatKindUnsignedNormalized1010102,
};
enum cudaAccessProperty {
  cudaAccessPropertyNormal, cudaAccessPropertyStreaming, cudaAccessPropertyPersisting,
};
enum cudaStreamCaptureStatus {
  cudaStreamCaptureStatusNone, cudaStreamCaptureStatusActive, cudaStreamCaptureStatusInvalidated,
};
enum cudaStreamCaptureMode {
  cudaStreamCaptureModeGlobal, cudaStreamCaptureModeThreadLocal, cudaStreamCaptureModeRelaxed,
};
enum cudaSynchronizationPolicy {
  cudaSyncPolicyAuto = 1, cudaSyncPolicySpin, cudaSyncPolicyYield, cudaSyncPolicyBlockingSync,
};
enum cudaClusterSchedulingPolicy {
  cudaClusterSchedulingPolicyDefault, cudaClusterSchedulingPolicySpread,
  cudaClusterSchedulingPolicyLoadBalancing,
};
enum cudaStreamUpdateCaptureDependenciesFlags {
  cudaStreamAddCaptureDependencies, cudaStreamSetCaptureDependencies,
};
enum cudaUserObjectFlags {
  cudaUserObjectNoDestructorSync = 1,
};
enum cudaUserObjectRetainFlags {
  cudaGraphUserObjectMove = 1,
};
enum cudaGraphicsRegisterFlags {
  cudaGraphicsRegisterFlagsNone, cudaGraphicsRegisterFlagsReadOnly, cudaGraphicsRegisterFlagsWriteDiscard,
  cudaGraphicsRegisterFlagsSurfaceLoadStore = 4, cudaGraphicsRegisterFlagsTextureGather = 8,
};
enum cudaGraphicsMapFlags {
  cudaGraphicsMapFlagsNone, cudaGraphicsMapFlagsReadOnly, cudaGraphicsMapFlagsWriteDiscard,
};
enum cudaGraphicsCubeFace {
  cudaGraphicsCubeFacePositiveX, cudaGraphicsCubeFaceNegativeX, cudaGraphicsCubeFacePositiveY,
  cudaGraphicsCubeFaceNegativeY, cudaGraphicsCubeFacePositiveZ, cudaGraphicsCubeFaceNegativeZ,
};
enum cudaResourceType {
  cudaResourceTypeArray, cudaResourceTypeMipmappedArray, cudaResourceTypeLinear, cudaResourceTypePitch2D,
};
enum cudaResourceViewFormat {
  cudaResViewFormatNone, cudaResViewFormatUnsignedChar1, cudaResViewFormatUnsignedChar2,
  cudaResViewFormatUnsignedChar4, cudaResViewFormatSignedChar1, cudaResViewFormatSignedChar2,
  cudaResViewFormatSignedChar4, cudaResViewFormatUnsignedShort1, cudaResViewFormatUnsignedShort2,
  cudaResViewFormatUnsignedShort4, cudaResViewFormatSignedShort1, cudaResViewFormatSignedShort2,
  cudaResViewFormatSignedShort4, cudaResViewFormatUnsignedInt1, cudaResViewFormatUnsignedInt2,
  cudaResViewFormatUnsignedInt4, cudaResViewFormatSignedInt1, cudaResViewFormatSignedInt2,
  cudaResViewFormatSignedInt4, cudaResViewFormatHalf1, cudaResViewFormatHalf2, cudaResViewFormatHalf4,
  cudaResViewFormatFloat1, cudaResViewFormatFloat2, cudaResViewFormatFloat4,
  cudaResViewFormatUnsignedBlockCompressed1, cudaResViewFormatUnsignedBlockCompressed2,
  cudaResViewFormatUnsignedBlockCompressed3, cudaResViewFormatUnsignedBlockCompressed4,
  cudaResViewFormatSignedBlockCompressed4, cudaResViewFormatUnsignedBlockCompressed5,
  cudaResViewFormatSignedBlockCompressed5, cudaResViewFormatUnsignedBlockCompressed6H,
  cudaResViewFormatSignedBlockCompressed6H, cudaResViewFormatUnsignedBlockCompressed7,
};
enum cudaSharedMemConfig {
  cudaSharedMemBankSizeDefault, cudaSharedMemBankSizeFourByte, cudaSharedMemBankSizeEightByte,
};
enum cudaMemRangeAttribute {
  cudaMemRangeAttributeReadMostly = 1, cudaMemRangeAttributePreferredLocation,
  cudaMemRangeAttributeAccessedBy, cudaMemRangeAttributeLastPrefetchLocation,
  cudaMemRangeAttributePreferredLocationType, cudaMemRangeAttributePreferredLocationId,
  cudaMemRangeAttributeLastPrefetchLocationType, cudaMemRangeAttributeLastPrefetchLocationId,
};
enum cudaFlushGPUDirectRDMAWritesOptions {
  cudaFlushGPUDirectRDMAWritesOptionHost = 1, cudaFlushGPUDirectRDMAWritesOptionMemOps,
};
enum cudaGPUDirectRDMAWritesOrdering {
  cudaGPUDirectRDMAWritesOrderingNone, cudaGPUDirectRDMAWritesOrderingOwner = 100,
  cudaGPUDirectRDMAWritesOrderingAllDevices = 200,
};
enum cudaFlushGPUDirectRDMAWritesScope {
  cudaFlushGPUDirectRDMAWritesToOwner = 100, cudaFlushGPUDirectRDMAWritesToAllDevices = 200,
};
enum cudaFlushGPUDirectRDMAWritesTarget {
  cudaFlushGPUDirectRDMAWritesTargetCurrentDevice,
};
enum cudaMemAccessFlags {
  cudaMemAccessFlagsProtNone, cudaMemAccessFlagsProtRead, cudaMemAccessFlagsProtReadWrite = 3,
};
enum cudaGraphMemAttributeType {
  cudaGraphMemAttrUsedMemCurrent, cudaGraphMemAttrUsedMemHigh, cudaGraphMemAttrReservedMemCurrent,
  cudaGraphMemAttrReservedMemHigh,
};
enum cudaMemcpyFlags {
  cudaMemcpyFlagDefault, cudaMemcpyFlagPreferOverlapWithCompute,
};
enum cudaMemcpySrcAccessOrder {
  cudaMemcpySrcAccessOrderInvalid, cudaMemcpySrcAccessOrderStream, cudaMemcpySrcAccessOrderDuringApiCall,
  cudaMemcpySrcAccessOrderAny, cudaMemcpySrcAccessOrderMax = 2147483647,
};
enum cudaMemcpy3DOperandType {
  cudaMemcpyOperandTypePointer = 1, cudaMemcpyOperandTypeArray, cudaMemcpyOperandTypeMax = 2147483647,
};
enum cudaDeviceP2PAttr {
  cudaDevP2PAttrPerformanceRank = 1, cudaDevP2PAttrAccessSupported, cudaDevP2PAttrNativeAtomicSupported,
  cudaDevP2PAttrCudaArrayAccessSupported, cudaDevP2PAttrOnlyPartialNativeAtomicSupported,
};
enum cudaAtomicOperation {
  cudaAtomicOperationIntegerAdd, cudaAtomicOperationIntegerMin, cudaAtomicOperationIntegerMax,
  cudaAtomicOperationIntegerIncrement, cudaAtomicOperationIntegerDecrement, cudaAtomicOperationAnd,
  cudaAtomicOperationOr, cudaAtomicOperationXOR, cudaAtomicOperationExchange, cudaAtomicOperationCAS,
  cudaAtomicOperationFloatAdd, cudaAtomicOperationFloatMin, cudaAtomicOperationFloatMax,
};
enum cudaAtomicOperationCapability {
  cudaAtomicCapabilitySigned = 1, cudaAtomicCapabilityUnsigned, cudaAtomicCapabilityReduction = 4,
  cudaAtomicCapabilityScalar32 = 8, cudaAtomicCapabilityScalar64 = 16, cudaAtomicCapabilityScalar128 = 32,
  cudaAtomicCapabilityVector32x4 = 64,
};
enum cudaExternalMemoryHandleType {
  cudaExternalMemoryHandleTypeOpaqueFd = 1, cudaExternalMemoryHandleTypeOpaqueWin32,
  cudaExternalMemoryHandleTypeOpaqueWin32Kmt, cudaExternalMemoryHandleTypeD3D12Heap,
  cudaExternalMemoryHandleTypeD3D12Resource, cudaExternalMemoryHandleTypeD3D11Resource,
  cudaExternalMemoryHandleTypeD3D11ResourceKmt, cudaExternalMemoryHandleTypeNvSciBuf,
};
enum cudaExternalSemaphoreHandleType {
  cudaExternalSemaphoreHandleTypeOpaqueFd = 1, cudaExternalSemaphoreHandleTypeOpaqueWin32,
  cudaExternalSemaphoreHandleTypeOpaqueWin32Kmt, cudaExternalSemaphoreHandleTypeD3D12Fence,
  cudaExternalSemaphoreHandleTypeD3D11Fence, cudaExternalSemaphoreHandleTypeNvSciSync,
  cudaExternalSemaphoreHandleTypeKeyedMutex, cudaExternalSemaphoreHandleTypeKeyedMutexKmt,
  cudaExternalSemaphoreHandleTypeTimelineSemaphoreFd,
  cudaExternalSemaphoreHandleTypeTimelineSemaphoreWin32,
};
enum cudaJitOption {
  cudaJitMaxRegisters, cudaJitThreadsPerBlock, cudaJitWallTime, cudaJitInfoLogBuffer,
  cudaJitInfoLogBufferSizeBytes, cudaJitErrorLogBuffer, cudaJitErrorLogBufferSizeBytes,
  cudaJitOptimizationLevel, cudaJitFallbackStrategy = 10, cudaJitGenerateDebugInfo, cudaJitLogVerbose,
  cudaJitGenerateLineInfo, cudaJitCacheMode, cudaJitPositionIndependentCode = 30, cudaJitMinCtaPerSm,
  cudaJitMaxThreadsPerBlock, cudaJitOverrideDirectiveValues,
};
enum cudaLibraryOption {
  cudaLibraryHostUniversalFunctionAndDataTable, cudaLibraryBinaryIsPreserved,
};
enum cudaJit_CacheMode {
  cudaJitCacheOptionNone, cudaJitCacheOptionCG, cudaJitCacheOptionCA,
};
enum cudaJit_Fallback {
  cudaPreferPtx, cudaPreferBinary,
};
enum cudaCGScope {
  cudaCGScopeInvalid, cudaCGScopeGrid, cudaCGScopeReserved,
};
enum cudaGraphConditionalHandleFlags {
  cudaGraphCondAssignDefault = 1,
};
enum cudaGraphConditionalNodeType {
  cudaGraphCondTypeIf, cudaGraphCondTypeWhile, cudaGraphCondTypeSwitch,
};
enum cudaGraphNodeType {
  cudaGraphNodeTypeKernel, cudaGraphNodeTypeMemcpy, cudaGraphNodeTypeMemset, cudaGraphNodeTypeHost,
  cudaGraphNodeTypeGraph, cudaGraphNodeTypeEmpty, cudaGraphNodeTypeWaitEvent,
  cudaGraphNodeTypeEventRecord, cudaGraphNodeTypeExtSemaphoreSignal, cudaGraphNodeTypeExtSemaphoreWait,
  cudaGraphNodeTypeMemAlloc, cudaGraphNodeTypeMemFree, cudaGraphNodeTypeConditional = 13,
  cudaGraphNodeTypeCount,
};
enum cudaGraphChildGraphNodeOwnership {
  cudaGraphChildGraphOwnershipClone, cudaGraphChildGraphOwnershipMove,
};
enum cudaGraphDependencyType_enum {
  cudaGraphDependencyTypeDefault, cudaGraphDependencyTypeProgrammatic,
};
typedef cudaGraphDependencyType_enum cudaGraphDependencyType;
enum cudaGraphExecUpdateResult {
  cudaGraphExecUpdateSuccess, cudaGraphExecUpdateError, cudaGraphExecUpdateErrorTopologyChanged,
  cudaGraphExecUpdateErrorNodeTypeChanged, cudaGraphExecUpdateErrorFunctionChanged,
  cudaGraphExecUpdateErrorParametersChanged, cudaGraphExecUpdateErrorNotSupported,
  cudaGraphExecUpdateErrorUnsupportedFunctionChange, cudaGraphExecUpdateErrorAttributesChanged,
};
enum cudaGraphInstantiateResult {
  cudaGraphInstantiateSuccess, cudaGraphInstantiateError, cudaGraphInstantiateInvalidStructure,
  cudaGraphInstantiateNodeOperationNotSupported, cudaGraphInstantiateMultipleDevicesNotSupported,
  cudaGraphInstantiateConditionalHandleUnused,
};
enum cudaGraphKernelNodeField {
  cudaGraphKernelNodeFieldInvalid, cudaGraphKernelNodeFieldGridDim, cudaGraphKernelNodeFieldParam,
  cudaGraphKernelNodeFieldEnabled,
};
enum cudaGetDriverEntryPointFlags {
  cudaEnableDefault, cudaEnableLegacyStream, cudaEnablePerThreadDefaultStream,
};
enum cudaDriverEntryPointQueryResult {
  cudaDriverEntryPointSuccess, cudaDriverEntryPointSymbolNotFound,
  cudaDriverEntryPointVersionNotSufficent,
};
enum cudaGraphDebugDotFlags {
  cudaGraphDebugDotFlagsVerbose = 1, cudaGraphDebugDotFlagsKernelNodeParams = 4,
  cudaGraphDebugDotFlagsMemcpyNodeParams = 8, cudaGraphDebugDotFlagsMemsetNodeParams = 16,
  cudaGraphDebugDotFlagsHostNodeParams = 32, cudaGraphDebugDotFlagsEventNodeParams = 64,
  cudaGraphDebugDotFlagsExtSemasSignalNodeParams = 128,
  cudaGraphDebugDotFlagsExtSemasWaitNodeParams = 256, cudaGraphDebugDotFlagsKernelNodeAttributes = 512,
  cudaGraphDebugDotFlagsHandles = 1024, cudaGraphDebugDotFlagsConditionalNodeParams = 32768,
};
enum cudaGraphInstantiateFlags {
  cudaGraphInstantiateFlagAutoFreeOnLaunch = 1, cudaGraphInstantiateFlagUpload,
  cudaGraphInstantiateFlagDeviceLaunch = 4, cudaGraphInstantiateFlagUseNodePriority = 8,
};
enum cudaLaunchMemSyncDomain {
  cudaLaunchMemSyncDomainDefault, cudaLaunchMemSyncDomainRemote,
};
enum cudaLaunchAttributeID {
  cudaLaunchAttributeIgnore, cudaLaunchAttributeAccessPolicyWindow, cudaLaunchAttributeCooperative,
  cudaLaunchAttributeSynchronizationPolicy, cudaLaunchAttributeClusterDimension,
  cudaLaunchAttributeClusterSchedulingPolicyPreference,
  cudaLaunchAttributeProgrammaticStreamSerialization, cudaLaunchAttributeProgrammaticEvent,
  cudaLaunchAttributePriority, cudaLaunchAttributeMemSyncDomainMap, cudaLaunchAttributeMemSyncDomain,
  cudaLaunchAttributePreferredClusterDimension, cudaLaunchAttributeLaunchCompletionEvent,
  cudaLaunchAttributeDeviceUpdatableKernelNode, cudaLaunchAttributePreferredSharedMemoryCarveout,
  cudaLaunchAttributeNvlinkUtilCentricScheduling = 16,
};
enum cudaDeviceNumaConfig {
  cudaDeviceNumaConfigNone, cudaDeviceNumaConfigNumaNode,
};
enum cudaAsyncNotificationType_enum {
  cudaAsyncNotificationTypeOverBudget = 1,
};
typedef cudaAsyncNotificationType_enum cudaAsyncNotificationType;
enum cudaSurfaceBoundaryMode {
  cudaBoundaryModeZero, cudaBoundaryModeClamp, cudaBoundaryModeTrap,
};
enum cudaSurfaceFormatMode {
  cudaFormatModeForced, cudaFormatModeAuto,
};
enum cudaTextureAddressMode {
  cudaAddressModeWrap, cudaAddressModeClamp, cudaAddressModeMirror, cudaAddressModeBorder,
};
enum cudaTextureFilterMode {
  cudaFilterModePoint, cudaFilterModeLinear,
};
enum cudaTextureReadMode {
  cudaReadModeElementType, cudaReadModeNormalizedFloat,
};
enum cudaDataType_t {
  CUDA_R_16F = 2, CUDA_C_16F = 6, CUDA_R_16BF = 14, CUDA_C_16BF, CUDA_R_32F = 0, CUDA_C_32F = 4,
  CUDA_R_64F = 1, CUDA_C_64F = 5, CUDA_R_4I = 16, CUDA_C_4I, CUDA_R_4U, CUDA_C_4U, CUDA_R_8I = 3,
  CUDA_C_8I = 7, CUDA_R_8U, CUDA_C_8U, CUDA_R_16I = 20, CUDA_C_16I, CUDA_R_16U, CUDA_C_16U,
  CUDA_R_32I = 10, CUDA_C_32I, CUDA_R_32U, CUDA_C_32U, CUDA_R_64I = 24, CUDA_C_64I, CUDA_R_64U,
  CUDA_C_64U, CUDA_R_8F_E4M3, CUDA_R_8F_UE4M3 = 28, CUDA_R_8F_E5M2, CUDA_R_8F_UE8M0, CUDA_R_6F_E2M3,
  CUDA_R_6F_E3M2, CUDA_R_4F_E2M1,
};
typedef cudaDataType_t cudaDataType;
enum cudaEmulationStrategy_t {
  CUDA_EMULATION_STRATEGY_DEFAULT, CUDA_EMULATION_STRATEGY_PERFORMANT, CUDA_EMULATION_STRATEGY_EAGER,
};
typedef cudaEmulationStrategy_t cudaEmulationStrategy;
enum cudaEmulationMantissaControl_t {
  CUDA_EMULATION_MANTISSA_CONTROL_DYNAMIC, CUDA_EMULATION_MANTISSA_CONTROL_FIXED,
};
typedef cudaEmulationMantissaControl_t cudaEmulationMantissaControl;
enum cudaEmulationSpecialValuesSupport_t {
  CUDA_EMULATION_SPECIAL_VALUES_SUPPORT_DEFAULT = 65535, CUDA_EMULATION_SPECIAL_VALUES_SUPPORT_NONE = 0,
  CUDA_EMULATION_SPECIAL_VALUES_SUPPORT_INFINITY, CUDA_EMULATION_SPECIAL_VALUES_SUPPORT_NAN,
};
typedef cudaEmulationSpecialValuesSupport_t cudaEmulationSpecialValuesSupport;
enum libraryPropertyType_t {
  MAJOR_VERSION, MINOR_VERSION, PATCH_LEVEL,
};
typedef libraryPropertyType_t libraryPropertyType;

constexpr int
    cudaArrayColorAttachment = 0x20, cudaArrayCubemap = 0x04, cudaArrayDefault = 0x00,
    cudaArrayDeferredMapping = 0x80, cudaArrayLayered = 0x01, cudaArraySparse = 0x40,
    cudaArraySparsePropertiesSingleMipTail = 0x1, cudaArraySurfaceLoadStore = 0x02,
    cudaArrayTextureGather = 0x08, cudaDeviceBlockingSync = 0x04, cudaDeviceLmemResizeToMax = 0x10,
    cudaDeviceMask = 0xff, cudaDeviceScheduleMask = 0x07, cudaDeviceSyncMemops = 0x80,
    cudaEventRecordDefault = 0x00, cudaEventWaitDefault = 0x00, cudaExternalMemoryDedicated = 0x1,
    cudaExternalSemaphoreSignalSkipNvSciBufMemSync = 0x01,
    cudaExternalSemaphoreWaitSkipNvSciBufMemSync = 0x02, cudaGraphKernelNodePortDefault = 0,
    cudaGraphKernelNodePortLaunchCompletion = 2, cudaGraphKernelNodePortProgrammatic = 1,
    cudaInitDeviceFlagsAreValid = 0x01, cudaIpcMemLazyEnablePeerAccess = 0x01,
    cudaNvSciSyncAttrSignal = 0x1, cudaNvSciSyncAttrWait = 0x2, cudaOccupancyDefault = 0x00,
    cudaOccupancyDisableCachingOverride = 0x01, cudaPeerAccessDefault = 0x00, cudaSurfaceType1D = 0x01,
    cudaSurfaceType1DLayered = 0xF1, cudaSurfaceType2D = 0x02, cudaSurfaceType2DLayered = 0xF2,
    cudaSurfaceType3D = 0x03, cudaSurfaceTypeCubemap = 0x0C, cudaSurfaceTypeCubemapLayered = 0xFC,
    cudaTextureType1D = 0x01, cudaTextureType1DLayered = 0xF1, cudaTextureType2D = 0x02,
    cudaTextureType2DLayered = 0xF2, cudaTextureType3D = 0x03, cudaTextureTypeCubemap = 0x0C,
    cudaTextureTypeCubemapLayered = 0xFC, cudaInvalidDeviceId = -2;
