/* The stand-in for libcupti, with a range profiler. It counts ten metrics in a replay, and lacks those that have $LACKS in their name.
 * Each kernel takes 1 ms, and reads and writes 4 bytes for each thread. `copy` runs eight times, a collective once, and then `fill`. */
#define MORE_NAMES DRIVER_NAME(cuLaunchKernelEx), DRIVER_NAME(cuGraphLaunch)
#include <assert.h>
#include <cupti_profiler_host.h>
#include <cupti_profiler_target.h>
#include <cupti_range_profiler.h>
#include <cupti_target.h>

#include "cupti_double.c"

#define FUNCTION(name, type) \
    static CUptiResult do_##name(type *p); \
    CUptiResult name(type *p) { return assert(p->structSize == type##_STRUCT_SIZE && !p->pPriv), do_##name(p); } \
    static CUptiResult do_##name(type *p)
#define HOST(name) FUNCTION(cuptiProfilerHost##name, CUpti_Profiler_Host_##name##_Params)
#define RANGES(name) FUNCTION(cuptiRangeProfiler##name, CUpti_RangeProfiler_##name##_Params)

/* A configuration is the number of its metrics. */
struct CUpti_Profiler_Host_Object { size_t metrics; };
struct counts { size_t ranges, threads; };

HOST(Initialize) { return assert(p->profilerType == CUPTI_PROFILER_TYPE_RANGE_PROFILER), p->pHostObject = calloc(1, sizeof *p->pHostObject), 0; }
HOST(Deinitialize) { return free(p->pHostObject), 0; }
HOST(GetConfigImageSize) { return p->configImageSize = sizeof(size_t), 0; }
HOST(GetConfigImage) { return memcpy(p->pConfigImage, &p->pHostObject->metrics, p->configImageSize), 0; }
HOST(GetNumOfPasses) { return p->numOfPasses = (*(size_t *)p->pConfigImage + 9) / 10, 0; }

HOST(ConfigAddMetrics) {
    for (size_t i = 0; i < p->numMetrics; i++)
        if (strstr(p->ppMetricNames[i], getenv("LACKS") ?: "nothing")) return CUPTI_ERROR_INVALID_METRIC_NAME;
    return p->pHostObject->metrics += p->numMetrics, 0;
}

HOST(EvaluateToGpuValues) {
    for (size_t i = 0; i < p->numMetrics; i++) {
        const char *name = p->ppMetricNames[i];
        int is_time = !strcmp(name, "gpu__time_duration.sum") || strstr(name, "cycles_elapsed");
        p->pMetricValues[i] = is_time ? 1e6 : strstr(name, "dram__bytes") ? 4.0 * ((struct counts *)p->pCounterDataImage)->threads : 0;
    }
    return 0;
}

FUNCTION(cuptiProfilerInitialize, CUpti_Profiler_Initialize_Params) { return 0; }
FUNCTION(cuptiDeviceGetChipName, CUpti_Device_GetChipName_Params) { return p->pChipName = "GH100", 0; }

FUNCTION(cuptiProfilerGetCounterAvailability, CUpti_Profiler_GetCounterAvailability_Params) {
    return p->counterAvailabilityImageSize = 1, getenv("DENIED") ? CUPTI_ERROR_INSUFFICIENT_PRIVILEGES : 0;
}

static struct counts counted, *image;
static int is_counting;
/* As on a real GPU, an object takes one set of metrics. */
static size_t sized_metrics;

RANGES(Enable) { return assert(p->ctx == current && !enabled_kinds[CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL]), 0; }
RANGES(Disable) { return sized_metrics = 0; }
RANGES(GetCounterDataSize) { return assert(!sized_metrics), sized_metrics = p->numMetrics, p->counterDataSize = sizeof counted + sized_metrics, 0; }
RANGES(GetCounterDataInfo) { return p->numTotalRanges = ((struct counts *)p->pCounterDataImage)->ranges, 0; }
RANGES(Start) { return assert(!is_counting++), counted = (struct counts){0}, 0; }
RANGES(Stop) { return assert(is_counting--), 0; }
RANGES(DecodeData) { return *image = counted, 0; }

FUNCTION(cuptiRangeProfilerCounterDataImageInitialize, CUpti_RangeProfiler_CounterDataImage_Initialize_Params) {
    if (p->counterDataSize != sizeof counted + sized_metrics) return CUPTI_ERROR_UNKNOWN;
    return memset(p->pCounterData, 0, p->counterDataSize), 0;
}

RANGES(SetConfig) {
    assert(p->range == CUPTI_AutoRange && p->replayMode == CUPTI_KernelReplay);
    assert(*(size_t *)p->pConfig == sized_metrics);
    assert(p->numNestingLevels == 1 && p->minNestingLevel == 1 && p->targetNestingLevel == 1 && !p->passIndex);
    return image = (struct counts *)p->pCounterDataImage, 0;
}

static void run(uint32_t id, const void *parameters, const char *name, size_t threads) {
    symbol = name;
    call(CUPTI_CB_DOMAIN_DRIVER_API, id, CUPTI_API_ENTER, parameters, 0, ++correlation);
    counted.ranges += is_counting, counted.threads = threads;
    call(CUPTI_CB_DOMAIN_DRIVER_API, id, CUPTI_API_EXIT, parameters, 0, correlation);
}

void play(void) {
    current = &(struct CUctx_st){1};
    start_runtime();
    cuLaunchKernel_params plain = {(CUfunction)1, 1000, 100, 1, 1000, 1, 1, 28};
    for (int i = 0; i < 8; i++) run(CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel, &plain, "_Z4copyv", 100000000);
    run(CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel, &plain, "ncclDevKernel_AllReduce", 100000000);
    cuLaunchKernelEx_params configured = {&(CUlaunchConfig){2, 1, 1, 32, 1, 1}, (CUfunction)2};
    run(CUPTI_DRIVER_TRACE_CBID_cuLaunchKernelEx, &configured, "_Z4fillv", 64);
    if (getenv("GRAPH")) run(CUPTI_DRIVER_TRACE_CBID_cuGraphLaunch, &(cuGraphLaunch_params){0}, NULL, 64);
}
