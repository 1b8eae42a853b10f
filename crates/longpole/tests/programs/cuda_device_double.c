/* Stands in for the driver of one GPU with 100 SMs at 1 GHz and 1,000 GB/s of DRAM. $CAPABILITY is its compute capability, as in 90.
 * It leaves the PTX that it is given in N.ptx, and each round of a kernel takes a microsecond. */
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

CUresult cuInit(unsigned flags) { return CUDA_SUCCESS; }
CUresult cuDeviceGet(CUdevice *device, int ordinal) { return (*device = ordinal) ? CUDA_ERROR_INVALID_DEVICE : CUDA_SUCCESS; }
CUresult cuCtxGetDevice(CUdevice *device) { return *device = 0; }
CUresult cuDeviceGetName(char *name, int room, CUdevice device) { return snprintf(name, room, "NVIDIA Stand-in"), CUDA_SUCCESS; }
CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device) { return *uuid = (CUuuid){{1}}, CUDA_SUCCESS; }

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
#define IS(name) [CU_DEVICE_ATTRIBUTE_##name]
    int capability = atoi(getenv("CAPABILITY"));
    int values[CU_DEVICE_ATTRIBUTE_MAX] = {
        IS(COMPUTE_CAPABILITY_MAJOR) = capability / 10, IS(COMPUTE_CAPABILITY_MINOR) = capability % 10, IS(MULTIPROCESSOR_COUNT) = 100,
        IS(CLOCK_RATE) = 1000000, IS(MEMORY_CLOCK_RATE) = 1000000, IS(GLOBAL_MEMORY_BUS_WIDTH) = 4000, IS(L2_CACHE_SIZE) = 32 << 20,
        IS(WARP_SIZE) = 32, IS(MAX_THREADS_PER_BLOCK) = 1024, IS(MAX_THREADS_PER_MULTIPROCESSOR) = 2048,
        IS(MAX_REGISTERS_PER_MULTIPROCESSOR) = 65536, IS(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR) = 200 << 10,
    };
    return *value = values[attribute], CUDA_SUCCESS;
}

/* Every handle is one of a kernel, and none of a function. */
CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction function) { return CUDA_ERROR_INVALID_HANDLE; }

CUresult cuKernelGetAttribute(int *value, CUfunction_attribute attribute, CUkernel kernel, CUdevice device) {
    *value = attribute == CU_FUNC_ATTRIBUTE_NUM_REGS ? 40 : attribute == CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES ? 100 : 0;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) { return CUDA_SUCCESS; }
CUresult cuCtxSetCurrent(CUcontext context) { return CUDA_SUCCESS; }
CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) { return CUDA_SUCCESS; }
CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) { return CUDA_SUCCESS; }

CUresult cuModuleLoadData(CUmodule *module, const void *code) {
    static int count;
    char name[16];
    sprintf(name, "%d.ptx", count++);
    FILE *file = fopen(name, "w");
    return fputs(code, file), fclose(file);
}

static double microseconds;

CUresult cuLaunchKernel(CUfunction function, unsigned blocks_x, unsigned blocks_y, unsigned blocks_z, unsigned threads_x, unsigned threads_y,
        unsigned threads_z, unsigned shared_bytes, CUstream stream, void **arguments, void **extra) {
    return microseconds += *(size_t *)arguments[2], CUDA_SUCCESS;
}

struct CUevent_st { double microseconds; };
CUresult cuEventCreate(CUevent *event, unsigned flags) { return *event = malloc(sizeof **event), CUDA_SUCCESS; }
CUresult cuEventRecord(CUevent event, CUstream stream) { return event->microseconds = microseconds, CUDA_SUCCESS; }
CUresult cuEventSynchronize(CUevent event) { return CUDA_SUCCESS; }

#undef cuEventElapsedTime
CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
    return *milliseconds = (end->microseconds - start->microseconds) / 1000, CUDA_SUCCESS;
}
