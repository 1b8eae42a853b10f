/* The little of HIP's interface that the test programs use, the same in HIP 6 and 7. */
#pragma once
#include <stddef.h>

typedef struct { unsigned x, y, z; } dim3;
typedef void *hipStream_t, *hipEvent_t, *hipModule_t, *hipFunction_t, *hipGraph_t, *hipGraphExec_t, *hipMemHandle_t;
enum { hipErrorInvalidDevice = 101, hipErrorNotReady = 600 };
enum { hipMemcpyHostToDevice = 1, hipMemcpyDeviceToHost, hipMemcpyDeviceToDevice };
enum { hipStreamNonBlocking = 1, hipStreamCaptureModeGlobal = 0, hipMemAttachGlobal = 1 };
enum { hipMemAllocationTypePinned = 1, hipMemLocationTypeDevice = 1, hipMemAccessFlagsProtReadWrite = 3 };
typedef struct { int type, id; } hipMemLocation;
typedef struct { int type, handle_type; hipMemLocation location; void *unused[2]; } hipMemAllocationProp;
typedef struct { hipMemLocation location; int flags; } hipMemAccessDesc;

void **__hipRegisterFatBinary(const void *wrapper);
void __hipRegisterFunction(void **binary, const void *host_function, const char *device_function, const char *device_name,
                           unsigned thread_limit, void *thread, void *block, dim3 *block_size, dim3 *grid_size, int *warp_size);

int hipSetDevice(int), hipDeviceSynchronize(void);

int hipMalloc(void **, size_t), hipFree(void *);
int hipHostMalloc(void **, size_t, unsigned flags), hipHostFree(void *);
int hipMallocManaged(void **, size_t, unsigned flags);
int hipMallocAsync(void **, size_t, hipStream_t), hipFreeAsync(void *, hipStream_t);
int hipMemAddressReserve(void **, size_t, size_t alignment, void *wanted, unsigned long long flags), hipMemAddressFree(void *, size_t);
int hipMemCreate(hipMemHandle_t *, size_t, const hipMemAllocationProp *, unsigned long long flags), hipMemRelease(hipMemHandle_t);
int hipMemMap(void *, size_t, size_t offset, hipMemHandle_t, unsigned long long flags), hipMemUnmap(void *, size_t);
int hipMemSetAccess(void *, size_t, const hipMemAccessDesc *, size_t count);

int hipMemcpy(void *to, const void *from, size_t, int kind), hipMemcpyAsync(void *to, const void *from, size_t, int kind, hipStream_t);
int hipMemcpyPeer(void *to, int to_device, const void *from, int from_device, size_t);
int hipMemset(void *, int value, size_t);

int hipStreamCreate(hipStream_t *), hipStreamCreateWithFlags(hipStream_t *, unsigned flags), hipStreamDestroy(hipStream_t);
int hipStreamSynchronize(hipStream_t), hipStreamWaitEvent(hipStream_t, hipEvent_t, unsigned flags);
int hipEventCreate(hipEvent_t *), hipEventDestroy(hipEvent_t), hipEventRecord(hipEvent_t, hipStream_t);
int hipEventQuery(hipEvent_t), hipEventSynchronize(hipEvent_t);

int hipLaunchKernel(const void *host_function, dim3 blocks, dim3 threads, void **arguments, size_t shared_bytes, hipStream_t);
int hipModuleLoadData(hipModule_t *, const void *image), hipModuleUnload(hipModule_t);
int hipModuleGetFunction(hipFunction_t *, hipModule_t, const char *name);
int hipModuleLaunchKernel(hipFunction_t, unsigned blocks_x, unsigned blocks_y, unsigned blocks_z, unsigned threads_x, unsigned threads_y,
                          unsigned threads_z, unsigned shared_bytes, hipStream_t, void **arguments, void **extra);

int hipStreamBeginCapture(hipStream_t, int mode), hipStreamEndCapture(hipStream_t, hipGraph_t *);
int hipGraphInstantiate(hipGraphExec_t *, hipGraph_t, void *failed_node, char *log, size_t log_bytes);
int hipGraphLaunch(hipGraphExec_t, hipStream_t), hipGraphExecDestroy(hipGraphExec_t), hipGraphDestroy(hipGraph_t);
int __hipPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes, hipStream_t stream);
int __hipPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared_bytes, hipStream_t *stream);
