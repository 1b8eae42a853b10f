/* The stand-in for libcupti, playing five kernels, of which two are between a profiler's start and stop.
 * With RIVAL, another profiler comes after the first kernel; with FATAL, CUPTI gives up at the end. */
#define MORE_NAMES RUNTIME_NAME(cudaProfilerStart_v4000), RUNTIME_NAME(cudaProfilerStop_v4000), DRIVER_NAME(cuProfilerStart), DRIVER_NAME(cuProfilerStop)
#include "cupti_double.c"

static uint64_t rivals_clock(void) { return 1; }

static void rival(void) {
    CUpti_SubscriberHandle subscriber;
    int subscribed = cuptiSubscribe(&subscriber, NULL, NULL), clock = cuptiActivityRegisterTimestampCallback(rivals_clock);
    printf("%d %d %d\n", subscribed, clock, cuptiActivityRegisterCallbacks(NULL, NULL));
}

void play(void) {
    if (!start_runtime()) return rival();
    launch("before");
    if (getenv("RIVAL")) rival();
    /* As if CUDA had loaded the runtime during this call. */
    call(RUNTIME_ID(cudaProfilerStart_v4000), CUPTI_API_EXIT, NULL, 0, ++correlation);
    launch("in_runtime");
    whole_call(RUNTIME_ID(cudaProfilerStop_v4000), NULL, 0);
    launch("between");
    whole_call(DRIVER_ID(cuProfilerStart), NULL, 0);
    launch("in_driver");
    whole_call(DRIVER_ID(cuProfilerStop), NULL, 0);
    launch("after");
#if CUPTI_API_VERSION >= 130000
    if (getenv("FATAL") && enabled[CUPTI_CB_DOMAIN_STATE][CUPTI_CBID_STATE_FATAL_ERROR])
        on_call(NULL, CUPTI_CB_DOMAIN_STATE, CUPTI_CBID_STATE_FATAL_ERROR, &(CUpti_StateData){.notification = {CUPTI_ERROR_OUT_OF_MEMORY, "no memory"}});
#endif
}
