/* The stand-in for libcupti, playing events and synchronisations on two GPUs and three contexts. */
#define MORE_NAMES \
    RUNTIME_NAME(cudaEventRecord_v3020), RUNTIME_NAME(cudaEventRecordWithFlags_ptsz_v11010), RUNTIME_NAME(cudaStreamWaitEvent_v3020), \
    RUNTIME_NAME(cudaEventSynchronize_v3020), RUNTIME_NAME(cudaStreamSynchronize_v3020), RUNTIME_NAME(cudaStreamSynchronize_ptsz_v7000), \
    RUNTIME_NAME(cudaDeviceSynchronize_v3020), RUNTIME_NAME(cudaThreadSynchronize_v3020), RUNTIME_NAME(cudaEventQuery_v3020), \
    RUNTIME_NAME(cudaEventDestroy_v3020), RUNTIME_NAME(cudaStreamBeginCapture_v10000), RUNTIME_NAME(cudaStreamEndCapture_v10000), \
    DRIVER_NAME(cuEventRecord), DRIVER_NAME(cuStreamWaitEvent_ptsz), DRIVER_NAME(cuStreamSynchronize), DRIVER_NAME(cuStreamQuery), \
    DRIVER_NAME(cuCtxSynchronize), DRIVER_NAME(cuLaunchHostFunc), NEWER_NAMES
#include <cupti_version.h>
#if CUPTI_API_VERSION >= 130000
#define NEWER_NAMES DRIVER_NAME(cuCtxSynchronize_v2)
#define CONTEXT CUpti_ActivityContext3
#else
#define NEWER_NAMES
#define CONTEXT CUpti_ActivityContext
#endif
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include "cupti_double.c"

static struct CUctx_st first_gpu = {1, 7, 8}, second_gpu = {2, 20, 21}, green = {3};
static struct CUstream_st blocking = {11, &first_gpu}, non_blocking = {12, &first_gpu}, far = {22, &second_gpu}, in_green = {30, &green};
static const CUevent event = (CUevent)0x1000, other_event = (CUevent)0x2000;

static void describe(void) {
#define STREAM(id, context, how) \
    ADD(CUpti_ActivityStream, .kind = CUPTI_ACTIVITY_KIND_STREAM, .streamId = id, .contextId = context, .flag = CUPTI_ACTIVITY_STREAM_CREATE_FLAG_##how)
    STREAM(7, 1, NULL), STREAM(8, 1, DEFAULT), STREAM(11, 1, DEFAULT), STREAM(12, 1, NON_BLOCKING), STREAM(13, 1, NON_BLOCKING);
    ADD(CONTEXT, .kind = CUPTI_ACTIVITY_KIND_CONTEXT, .contextId = 1, .deviceId = 0, .nullStreamId = 7);
    ADD(CONTEXT, .kind = CUPTI_ACTIVITY_KIND_CONTEXT, .contextId = 2, .deviceId = 1, .nullStreamId = 20);
    STREAM(22, 2, NON_BLOCKING);
#if CUPTI_API_VERSION >= 130000
    ADD(CONTEXT, .kind = CUPTI_ACTIVITY_KIND_CONTEXT, .contextId = 3, .deviceId = 1, .isGreenContext = 1, .parentContextId = 2);
    STREAM(30, 3, NON_BLOCKING);
#endif
    ADD(DEVICE, .kind = CUPTI_ACTIVITY_KIND_DEVICE, .id = 0, .uuid = {{1}}, .name = "First GPU");
    ADD(DEVICE, .kind = CUPTI_ACTIVITY_KIND_DEVICE, .id = 1, .uuid = {{2}}, .name = "Second GPU");
}

static void *worker(void *nothing) { return nothing; }

void play(void) {
    start_runtime();
    /* As CUPTI does. */
    pthread_t thread;
    pthread_create(&thread, NULL, worker, NULL);
    pthread_join(thread, NULL);
    current = &first_gpu;
    /* A runtime call and the driver call inside it are one step. */
    cudaEventRecord_v3020_params record = {.event = event, .stream = &blocking};
    call(RUNTIME_ID(cudaEventRecord_v3020), CUPTI_API_ENTER, &record, 0, 1);
    DRIVER(0, cuEventRecord, .hEvent = event, .hStream = &blocking);
    call(RUNTIME_ID(cudaEventRecord_v3020), CUPTI_API_EXIT, &record, 0, 1);
    RUNTIME(0, cudaStreamWaitEvent_v3020, .stream = &far, .event = event);
    RUNTIME(cudaErrorInvalidResourceHandle, cudaStreamSynchronize_v3020, .stream = (CUstream)0x10);
    if (getenv("KILLED")) raise(SIGKILL);

    /* The default streams, by each of their names. */
    RUNTIME(0, cudaStreamSynchronize_v3020, .stream = NULL);
    RUNTIME(0, cudaStreamSynchronize_v3020, .stream = cudaStreamPerThread);
    RUNTIME(0, cudaStreamSynchronize_ptsz_v7000, .stream = cudaStreamLegacy);
    RUNTIME(0, cudaEventRecordWithFlags_ptsz_v11010, .event = other_event, .stream = NULL);
    whole_call(RUNTIME_ID(cudaDeviceSynchronize_v3020), NULL, 0);
    current = &second_gpu;
    DRIVER(0, cuStreamWaitEvent_ptsz, .hStream = CU_STREAM_LEGACY, .hEvent = other_event);
    whole_call(RUNTIME_ID(cudaThreadSynchronize_v3020), NULL, 0);
    current = &first_gpu;
    whole_call(DRIVER_ID(cuCtxSynchronize), NULL, 0);

    /* A capture that draws in a second stream and fails, beside a stream that does real work. */
    RUNTIME(0, cudaStreamBeginCapture_v10000, .stream = &non_blocking);
    RUNTIME(0, cudaEventRecord_v3020, .event = event, .stream = &non_blocking);
    RUNTIME(0, cudaStreamWaitEvent_v3020, .stream = &blocking, .event = event);
    RUNTIME(0, cudaEventRecord_v3020, .event = other_event, .stream = &blocking);
    RUNTIME(0, cudaEventRecord_v3020, .event = other_event, .stream = &far);
    DRIVER(0, cuLaunchHostFunc, .hStream = &blocking);
    DRIVER(0, cuLaunchHostFunc, .hStream = &far);
    RUNTIME(cudaErrorStreamCaptureUnjoined, cudaStreamEndCapture_v10000, .stream = &non_blocking);
    RUNTIME(0, cudaEventRecord_v3020, .event = event, .stream = &blocking);

    /* A new event gets the handle of an old one. */
    RUNTIME(0, cudaEventDestroy_v3020, .event = event);
    RUNTIME(0, cudaEventSynchronize_v3020, .event = event);
    DRIVER(0, cuEventRecord, .hEvent = event, .hStream = &non_blocking);
    RUNTIME(0, cudaEventSynchronize_v3020, .event = event);

    /* Looks that are no wait. */
    RUNTIME(0, cudaEventQuery_v3020, .event = event);
    RUNTIME(cudaErrorNotReady, cudaEventQuery_v3020, .event = event);
    usleep(1000);
    RUNTIME(0, cudaEventQuery_v3020, .event = event);
    RUNTIME(cudaErrorNotReady, cudaEventQuery_v3020, .event = event);
    whole_call(RUNTIME_ID(cudaLaunchKernel_v7000), NULL, 0);
    RUNTIME(0, cudaEventQuery_v3020, .event = event);
    /* Loops that are. A pause just before the last poll would end a loop, so there are several. */
    for (int loop = 0; loop < 3; loop++) {
        for (int i = 0; i < 100; i++) RUNTIME(cudaErrorNotReady, cudaEventQuery_v3020, .event = other_event);
        RUNTIME(0, cudaEventQuery_v3020, .event = other_event);
    }
    for (int loop = 0; loop < 3; loop++) {
        for (int i = 0; i < 100; i++) DRIVER(CUDA_ERROR_NOT_READY, cuStreamQuery, .hStream = &far);
        DRIVER(0, cuStreamQuery, .hStream = &far);
    }

#if CUPTI_API_VERSION >= 130000
    DRIVER(0, cuCtxSynchronize_v2, .ctx = &second_gpu);
    DRIVER(0, cuStreamSynchronize, .hStream = &in_green);
#endif
    if (!getenv("UNDESCRIBED")) describe();
}
