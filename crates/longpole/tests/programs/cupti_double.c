/* Stands in for libcupti, built on NVIDIA's own headers. Run as a program's library, it starts the
 * runtime as the driver would, and delivers what one GPU cannot: a copy between two GPUs, a kernel
 * whose clock puts it before its launch, and one that never finishes. */
#include <cupti.h>
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

static CUpti_CallbackFunc on_call;
static CUpti_TimestampCallbackFunc now;
static CUpti_BuffersCallbackRequestFunc request;
static CUpti_BuffersCallbackCompleteFunc complete;
static uint8_t *buffer;
static size_t records;
enum { STRIDE = 1024, IDS = 2048 };

#define RUNTIME_ID(name) CUPTI_CB_DOMAIN_RUNTIME_API, CUPTI_RUNTIME_TRACE_CBID_##name
#define DRIVER_ID(name) CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_DRIVER_TRACE_CBID_##name
#define RUNTIME_NAME(name) [CUPTI_CB_DOMAIN_RUNTIME_API][CUPTI_RUNTIME_TRACE_CBID_##name] = #name
#define DRIVER_NAME(name) [CUPTI_CB_DOMAIN_DRIVER_API][CUPTI_DRIVER_TRACE_CBID_##name] = #name
static const char *const names[3][IDS] = {
    RUNTIME_NAME(cudaLaunchKernel_v7000), DRIVER_NAME(cuLaunchKernel),
#ifdef MORE_NAMES
    MORE_NAMES
#endif
};
static char enabled[8][IDS], enabled_kinds[256];

struct CUctx_st { uint32_t id, default_stream, per_thread_stream; };
struct CUstream_st { uint32_t id; CUcontext context; };
static CUcontext current;
static const char *symbol;

CUptiResult cuptiGetVersion(uint32_t *version) { *version = CUPTI_API_VERSION; return CUPTI_SUCCESS; }
CUptiResult cuptiGetResultString(CUptiResult result, const char **text) { *text = "CUPTI_ERROR_OF_THE_DOUBLE"; return CUPTI_SUCCESS; }
CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t id, const char **name) { return (*name = names[domain][id]) ? CUPTI_SUCCESS : CUPTI_ERROR_INVALID_PARAMETER; }
CUptiResult cuptiEnableCallback(uint32_t on, CUpti_SubscriberHandle who, CUpti_CallbackDomain domain, CUpti_CallbackId id) { enabled[domain][id] = on; return CUPTI_SUCCESS; }
CUptiResult cuptiGetContextId(CUcontext context, uint32_t *id) { *id = context->id; return CUPTI_SUCCESS; }
CUptiResult cuptiActivityRegisterTimestampCallback(CUpti_TimestampCallbackFunc clock) { now = clock; return CUPTI_SUCCESS; }
CUptiResult cuptiActivitySetAttribute(CUpti_ActivityAttribute attribute, size_t *size, void *value) { return CUPTI_SUCCESS; }
CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) { enabled_kinds[kind] = 1; return CUPTI_SUCCESS; }
CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext context, uint32_t stream, size_t *dropped) { *dropped = 0; return CUPTI_SUCCESS; }

CUptiResult cuptiGetStreamIdEx(CUcontext context, CUstream stream, uint8_t per_thread, uint32_t *id) {
    if (stream ? context && context != stream->context : !context) return CUPTI_ERROR_INVALID_STREAM;
    *id = stream ? stream->id : per_thread ? context->per_thread_stream : context->default_stream;
    return CUPTI_SUCCESS;
}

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

/* The buffer is held back until the program's end, or with a hung kernel until the flush is forced. */
static int is_idle, has_hung_kernel;
static void on_end(void) { is_idle = !has_hung_kernel; }

CUptiResult cuptiActivityFlushAll(uint32_t flags) {
    if (buffer && (is_idle || flags & CUPTI_ACTIVITY_FLAG_FLUSH_FORCED)) complete(NULL, 0, buffer, 0, records * STRIDE), buffer = NULL;
    return CUPTI_SUCCESS;
}

#define ADD(type, ...) *(type *)(buffer + STRIDE * records++) = (type){__VA_ARGS__}

static void call(CUpti_CallbackDomain domain, uint32_t id, CUpti_ApiCallbackSite site, const void *parameters, int result, uint32_t correlation) {
    /* A function's name is its callback's, less the release that the runtime's end with. */
    char name[128];
    strcpy(name, names[domain][id]);
    if (domain == CUPTI_CB_DOMAIN_RUNTIME_API) *strrchr(name, '_') = 0;
    if (enabled[domain][id])
        on_call(NULL, domain, id, &(CUpti_CallbackData){.callbackSite = site, .functionName = name, .functionParams = parameters,
                                                        .functionReturnValue = &result, .context = current, .correlationId = correlation,
                                                        .symbolName = symbol});
}

static uint32_t correlation = 100;

static void whole_call(CUpti_CallbackDomain domain, uint32_t id, const void *parameters, int result) {
    call(domain, id, CUPTI_API_ENTER, parameters, 0, ++correlation);
    call(domain, id, CUPTI_API_EXIT, parameters, result, correlation);
}
#define RUNTIME(result, name, ...) whole_call(RUNTIME_ID(name), &(name##_params){__VA_ARGS__}, result)
#define DRIVER(result, name, ...) whole_call(DRIVER_ID(name), &(name##_params){__VA_ARGS__}, result)

static void launch(const char *name) {
    whole_call(RUNTIME_ID(cudaLaunchKernel_v7000), NULL, 0);
    CUpti_ActivityKind kind = enabled_kinds[CUPTI_ACTIVITY_KIND_KERNEL] ? CUPTI_ACTIVITY_KIND_KERNEL : CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL;
    uint64_t start = now(), end = now();
    if (enabled_kinds[kind]) ADD(KERNEL, .kind = kind, .name = name, .start = start, .end = end, .correlationId = correlation);
}

#include "cupti_sampler.h"

static int start_runtime(void) {
    ((int (*)(void))dlsym(dlopen(getenv("CUDA_INJECTION64_PATH"), RTLD_NOW), "InitializeInjection"))();
    atexit(on_end);
    size_t size, most;
    if (request) request(&buffer, &size, &most);
    return request != NULL;
}

#ifndef MORE_NAMES
void play(void) {
    if (!start_runtime()) return;
    uint64_t too_early = now();
    call(RUNTIME_ID(cudaLaunchKernel_v7000), CUPTI_API_ENTER, NULL, 0, 7);
    call(DRIVER_ID(cuLaunchKernel), CUPTI_API_ENTER, NULL, 0, 7);
    call(DRIVER_ID(cuLaunchKernel), CUPTI_API_EXIT, NULL, 0, 7);
    call(RUNTIME_ID(cudaLaunchKernel_v7000), CUPTI_API_EXIT, NULL, 0, 7);
    ADD(KERNEL, .kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, .name = "_Z5earlyv", .start = too_early, .end = now(), .correlationId = 7,
        .deviceId = 1, .streamId = 13, .gridX = 2, .gridY = 3, .gridZ = 4, .blockX = 5, .blockY = 6, .blockZ = 7, .registersPerThread = 40,
        .staticSharedMemory = 100, .dynamicSharedMemory = 28, .localMemoryPerThread = 16);
    ADD(KERNEL, .kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, .name = "_Z4hungv");
    has_hung_kernel = 1;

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
#endif
