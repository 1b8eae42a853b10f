/* Stands in for libcupti, built on NVIDIA's own headers. Run as a program's library, it starts the
 * runtime as the driver would, and delivers what one GPU cannot: a copy between two GPUs, a kernel
 * whose clock puts it before its launch, and one that never finishes. */
#include <cupti_activity.h>
#include <cupti_version.h>
#include <dlfcn.h>
#include <stdlib.h>

static CUpti_CallbackFunc on_call;
static CUpti_TimestampCallbackFunc now;
static CUpti_BuffersCallbackRequestFunc request;
static CUpti_BuffersCallbackCompleteFunc complete;
static uint8_t *buffer;
static size_t records;
enum { STRIDE = 1024 };

CUptiResult cuptiGetVersion(uint32_t *version) { *version = CUPTI_API_VERSION; return CUPTI_SUCCESS; }
CUptiResult cuptiGetResultString(CUptiResult result, const char **text) { *text = "CUPTI_ERROR_OF_THE_DOUBLE"; return CUPTI_SUCCESS; }
CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t id, const char **name) { return CUPTI_ERROR_INVALID_PARAMETER; }
CUptiResult cuptiEnableCallback(uint32_t on, CUpti_SubscriberHandle who, CUpti_CallbackDomain domain, CUpti_CallbackId id) { return CUPTI_SUCCESS; }
CUptiResult cuptiActivityRegisterTimestampCallback(CUpti_TimestampCallbackFunc clock) { now = clock; return CUPTI_SUCCESS; }
CUptiResult cuptiActivitySetAttribute(CUpti_ActivityAttribute attribute, size_t *size, void *value) { return CUPTI_SUCCESS; }
CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) { return CUPTI_SUCCESS; }
CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext context, uint32_t stream, size_t *dropped) { *dropped = 0; return CUPTI_SUCCESS; }

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle *who, CUpti_CallbackFunc callback, void *data) {
    on_call = callback;
    return getenv("ANOTHER_PROFILER") ? CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED : CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc lend, CUpti_BuffersCallbackCompleteFunc take_back) {
    request = lend, complete = take_back;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNextRecord(uint8_t *start, size_t bytes, CUpti_Activity **record) {
    *record = (CUpti_Activity *)(*record ? (uint8_t *)*record + STRIDE : start);
    return (uint8_t *)*record < start + bytes && (*record)->kind ? CUPTI_SUCCESS : CUPTI_ERROR_MAX_LIMIT_REACHED;
}

/* The unfinished kernel holds the buffer back until the flush is forced. */
CUptiResult cuptiActivityFlushAll(uint32_t flags) {
    if (flags & CUPTI_ACTIVITY_FLAG_FLUSH_FORCED) complete(NULL, 0, buffer, 0, records * STRIDE);
    return CUPTI_SUCCESS;
}

#define ADD(type, ...) *(type *)(buffer + STRIDE * records++) = (type){__VA_ARGS__}

static void call(CUpti_CallbackDomain domain, CUpti_ApiCallbackSite site, const char *name, uint32_t correlation) {
    int result = 0;
    on_call(NULL, domain, 1, &(CUpti_CallbackData){.callbackSite = site, .functionName = name, .functionReturnValue = &result, .correlationId = correlation});
}

void play(void) {
    ((int (*)(void))dlsym(dlopen(getenv("CUDA_INJECTION64_PATH"), RTLD_NOW), "InitializeInjection"))();
    if (!request) return;
    size_t size, most;
    request(&buffer, &size, &most);

    uint64_t too_early = now();
    call(CUPTI_CB_DOMAIN_RUNTIME_API, CUPTI_API_ENTER, "cudaLaunchKernel", 7);
    call(CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_API_ENTER, "cuLaunchKernel", 7);
    call(CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_API_EXIT, "cuLaunchKernel", 7);
    call(CUPTI_CB_DOMAIN_RUNTIME_API, CUPTI_API_EXIT, "cudaLaunchKernel", 7);
    ADD(KERNEL, .kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, .name = "_Z5earlyv", .start = too_early, .end = now(), .correlationId = 7,
        .deviceId = 1, .streamId = 13, .gridX = 2, .gridY = 3, .gridZ = 4, .blockX = 5, .blockY = 6, .blockZ = 7, .registersPerThread = 40,
        .staticSharedMemory = 100, .dynamicSharedMemory = 28, .localMemoryPerThread = 16);
    ADD(KERNEL, .kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, .name = "_Z4hungv");

    uint64_t start = now(), end = now();
    ADD(PEER_COPY, .kind = CUPTI_ACTIVITY_KIND_MEMCPY2, .bytes = 1000, .start = start, .end = end, .srcDeviceId = 1, .dstDeviceId = 0, .correlationId = 8);
    ADD(COPY, .kind = CUPTI_ACTIVITY_KIND_MEMCPY, .copyKind = CUPTI_ACTIVITY_MEMCPY_KIND_DTOH, .bytes = 2000, .start = start, .end = end, .correlationId = 9);
    ADD(MEMSET, .kind = CUPTI_ACTIVITY_KIND_MEMSET, .bytes = 3000, .start = start, .end = end, .correlationId = 10);
    ADD(MEMORY, .kind = CUPTI_ACTIVITY_KIND_MEMORY2, .memoryOperationType = CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_ALLOCATION,
        .memoryKind = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE, .address = 0x1000, .bytes = 4000, .timestamp = start, .deviceId = 1);

    /* Last, as when another thread's buffer comes back first. */
    ADD(DEVICE, .kind = CUPTI_ACTIVITY_KIND_DEVICE, .id = 0, .uuid = {{1}}, .name = "First GPU");
    ADD(DEVICE, .kind = CUPTI_ACTIVITY_KIND_DEVICE, .id = 1, .uuid = {{2}}, .name = "Second GPU");
}
