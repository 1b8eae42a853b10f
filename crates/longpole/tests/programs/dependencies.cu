// Each kind of GPU dependency, in a marker range of its own. Kernels spin for the milliseconds
// given. Those whose names begin with "off_" are off their range's critical path, and the rest on it.
#include <cuda.h>
#include <nvtx3/nvToolsExt.h>
#include <semaphore.h>
#include <unistd.h>
#include <cstdio>
#include <cstdlib>
#include <thread>

// What `--default-stream per-thread` turns the plain names into.
extern "C" cudaError_t cudaEventRecord_ptsz(cudaEvent_t, cudaStream_t);
extern "C" cudaError_t cudaStreamSynchronize_ptsz(cudaStream_t);

__device__ long long now_ns() {
    long long time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
}

#define KERNEL(name) \
    extern "C" __global__ void name(int ms) { for (long long end = now_ns() + ms * 1000000LL; now_ns() < end;) {} }
#define LAUNCH(kernel, ms, stream) kernel<<<1, 1, 0, stream>>>(ms)
#define CHECK(call) if (int error = (call)) fprintf(stderr, "%s: %d\n", #call, error), exit(1)

static cudaStream_t first, second, third, relay, blocking, other_blocking;
static cudaEvent_t event, other_event;
static CUcontext second_context;
static char *memory, *spare_memory, *pinned;

KERNEL(produce) KERNEL(consume) KERNEL(off_after_record) KERNEL(off_unrelated)
static void events() {
    LAUNCH(produce, 8, first);
    CHECK(cudaEventRecord(event, first));
    LAUNCH(off_after_record, 2, first);
    LAUNCH(off_unrelated, 10, third);
    CHECK(cudaStreamWaitEvent(relay, event));
    CHECK(cudaEventRecordWithFlags(other_event, relay, cudaEventRecordDefault));
    CHECK(cudaStreamWaitEvent(second, other_event));
    LAUNCH(consume, 6, second);
    CHECK(cudaStreamSynchronize(second));
}

KERNEL(before_default) KERNEL(on_default) KERNEL(after_default) KERNEL(off_non_blocking)
static void default_stream() {
    LAUNCH(before_default, 4, blocking);
    LAUNCH(off_non_blocking, 10, first);
    LAUNCH(on_default, 4, 0);
    LAUNCH(after_default, 4, other_blocking);
    CHECK(cudaStreamSynchronize(other_blocking));
    CHECK(cudaStreamSynchronize(0));
    CHECK(cudaStreamSynchronize(cudaStreamLegacy));
}

KERNEL(on_own_stream) KERNEL(off_own_stream)
static void per_thread() {
    std::thread other([] {
        LAUNCH(on_own_stream, 12, cudaStreamPerThread);
        CHECK(cudaStreamSynchronize_ptsz(0));
    });
    LAUNCH(off_own_stream, 2, cudaStreamPerThread);
    CHECK(cudaEventRecord_ptsz(event, 0));
    CHECK(cudaStreamSynchronize(cudaStreamPerThread));
    other.join();
}

KERNEL(before_event_sync) KERNEL(off_behind_event) KERNEL(before_device_sync)
static void syncs() {
    LAUNCH(before_event_sync, 4, first);
    CHECK(cudaEventRecord(event, first));
    LAUNCH(off_behind_event, 2, first);
    CHECK(cudaEventSynchronize(event));
    LAUNCH(before_device_sync, 6, second);
    CHECK(cudaDeviceSynchronize());
}

KERNEL(driver_first) KERNEL(driver_second) KERNEL(driver_third) KERNEL(driver_fourth)
static void driver() {
    LAUNCH(driver_first, 3, first);
    CHECK(cuEventRecord(event, first));
    CHECK(cuStreamWaitEvent(second, event, 0));
    LAUNCH(driver_second, 3, second);
    CHECK(cuStreamSynchronize(second));
    LAUNCH(driver_third, 3, third);
    CHECK(cuEventRecordWithFlags(event, third, CU_EVENT_RECORD_DEFAULT));
    CHECK(cuEventSynchronize(event));
    LAUNCH(driver_fourth, 3, first);
    CHECK(cuCtxSynchronize());
}

KERNEL(before_copy) KERNEL(before_free)
static void implicit() {
    LAUNCH(before_copy, 4, blocking);
    CHECK(cudaMemcpy(pinned, memory, 4096, cudaMemcpyDeviceToHost));
    LAUNCH(before_free, 4, first);
    CHECK(cudaFree(spare_memory));
}

KERNEL(graph_root) KERNEL(long_branch) KERNEL(off_short_branch) KERNEL(graph_join)
static void graph() {
    cudaGraph_t captured;
    cudaGraphExec_t runnable;
    CHECK(cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal));
    LAUNCH(graph_root, 2, first);
    CHECK(cudaEventRecord(event, first));
    CHECK(cudaStreamWaitEvent(second, event));
    LAUNCH(off_short_branch, 2, first);
    LAUNCH(long_branch, 5, second);
    CHECK(cudaEventRecord(other_event, second));
    CHECK(cudaStreamWaitEvent(first, other_event));
    CHECK(cudaMemsetAsync(memory, 0, 4096, first));
    CHECK(cudaMemcpyAsync(pinned, memory, 4096, cudaMemcpyDeviceToHost, first));
    LAUNCH(graph_join, 2, first);
    CHECK(cudaStreamEndCapture(first, &captured));
    CHECK(cudaGraphInstantiate(&runnable, captured, 0));
    for (int i = 0; i < 2; i++) CHECK(cudaGraphLaunch(runnable, third));
    CHECK(cudaEventRecord(event, third));
    CHECK(cudaStreamWaitEvent(second, event));
    CHECK(cudaStreamSynchronize(second));
}

KERNEL(polled_event) KERNEL(polled_stream)
static void polling() {
    LAUNCH(polled_event, 4, first);
    CHECK(cudaEventRecord(event, first));
    while (cudaEventQuery(event) == cudaErrorNotReady) {}
    LAUNCH(polled_stream, 4, second);
    while (cudaStreamQuery(second) == cudaErrorNotReady) {}
    CHECK(cudaEventQuery(event));
}

KERNEL(off_old_handles) KERNEL(on_new_handles)
static void reuse() {
    cudaStream_t stream;
    cudaEvent_t brief;
    CHECK(cudaStreamCreate(&stream));
    CHECK(cudaEventCreate(&brief));
    LAUNCH(off_old_handles, 4, first);
    CHECK(cudaEventRecord(brief, first));
    CHECK(cudaStreamSynchronize(stream));
    CHECK(cudaEventDestroy(brief));
    CHECK(cudaStreamDestroy(stream));
    CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    CHECK(cudaEventCreate(&brief));
    CHECK(cudaStreamWaitEvent(stream, brief));
    LAUNCH(on_new_handles, 8, stream);
    CHECK(cudaStreamSynchronize(stream));
}

KERNEL(before_function) KERNEL(after_function) KERNEL(off_beside_function) KERNEL(before_callback)
static void host_functions() {
    static sem_t done;
    sem_init(&done, 0, 0);
    LAUNCH(before_function, 6, first);
    LAUNCH(off_beside_function, 3, second);
    CHECK(cudaLaunchHostFunc(first, [](void *) { usleep(3000); }, nullptr));
    LAUNCH(after_function, 4, first);
    CHECK(cudaStreamSynchronize(first));
    LAUNCH(before_callback, 5, second);
    CHECK(cudaStreamAddCallback(second, [](cudaStream_t, cudaError_t, void *) { sem_post(&done); }, nullptr, 0));
    sem_wait(&done);
}

KERNEL(in_first_context) KERNEL(off_second_context)
static void contexts() {
    LAUNCH(in_first_context, 30, first);
    CHECK(cuCtxPushCurrent(second_context));
    LAUNCH(off_second_context, 1, 0);
    CHECK(cuCtxSynchronize());
    CHECK(cuStreamSynchronize(first));
    CHECK(cuCtxPopCurrent(nullptr));
}

KERNEL(warm_up)
int main() {
    // Loading a kernel at its first launch would wait for those that are running.
    setenv("CUDA_MODULE_LOADING", "EAGER", 1);
    for (auto stream : {&first, &second, &third, &relay}) CHECK(cudaStreamCreateWithFlags(stream, cudaStreamNonBlocking));
    for (auto stream : {&blocking, &other_blocking}) CHECK(cudaStreamCreate(stream));
    for (auto created : {&event, &other_event}) CHECK(cudaEventCreate(created));
    for (auto allocated : {&memory, &spare_memory}) CHECK(cudaMalloc(allocated, 4096));
    CHECK(cudaMallocHost(&pinned, 4096));
#if CUDA_VERSION >= 13000
    CHECK(cuCtxCreate(&second_context, nullptr, 0, 0));
#else
    CHECK(cuCtxCreate(&second_context, 0, 0));
#endif
    LAUNCH(warm_up, 0, 0);
    CHECK(cudaDeviceSynchronize());
    CHECK(cuCtxPopCurrent(nullptr));
    LAUNCH(warm_up, 0, 0);
    CHECK(cudaDeviceSynchronize());

#define RANGE(name) nvtxRangePushA(#name), name(), nvtxRangePop()
    RANGE(events), RANGE(default_stream), RANGE(per_thread), RANGE(syncs), RANGE(driver);
    RANGE(implicit), RANGE(graph), RANGE(polling), RANGE(reuse), RANGE(host_functions), RANGE(contexts);
    puts(cudaGetErrorName(cudaGetLastError()));
}
