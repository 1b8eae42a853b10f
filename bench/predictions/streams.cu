// Four CUDA streams joined by events. A round takes 20 ms:
//
//   load 4 ─┬─ solve 12 ─┬─ reduce 4 ─┬─
//           └─ filter 9 ─┘            │
//   monitor 16 ───────────────────────┘
//
// `monitor` has the most time and is off the critical path. With `solve` twice as fast, the path
// moves to `filter`. FASTER names a kernel that is to take half its time.
// Prints the seconds that the range "run" took.
#include <nvtx3/nvToolsExt.h>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>

constexpr int ROUNDS = 25;

__device__ long long now_ns() {
    long long time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
}

// One thread each, so that the kernels overlap and do not slow each other.
#define KERNEL(name) \
    extern "C" __global__ void name(long long ns) { for (long long end = now_ns() + ns; now_ns() < end;) {} }
KERNEL(load) KERNEL(solve) KERNEL(filter) KERNEL(reduce) KERNEL(monitor)

static long long duration_ns(const char *kernel, int milliseconds) {
    const char *faster = getenv("FASTER");
    return milliseconds * (faster && !strcmp(faster, kernel) ? 500000LL : 1000000LL);
}
#define LAUNCH(kernel, milliseconds, stream) kernel<<<1, 1, 0, stream>>>(duration_ns(#kernel, milliseconds))

int main() {
    // Otherwise each kernel is loaded by its first launch, inside the timed part.
    setenv("CUDA_MODULE_LOADING", "EAGER", 1);
    cudaStream_t first, solving, filtering, monitoring;
    cudaEvent_t loaded, solved, filtered, monitored;
    for (auto stream : {&first, &solving, &filtering, &monitoring}) cudaStreamCreateWithFlags(stream, cudaStreamNonBlocking);
    for (auto event : {&loaded, &solved, &filtered, &monitored}) cudaEventCreateWithFlags(event, cudaEventDisableTiming);
    // A profiler sets itself up during the first launch.
    LAUNCH(load, 0, first);
    cudaDeviceSynchronize();

    nvtxRangePushA("run");
    auto began = std::chrono::steady_clock::now();
    for (int round = 0; round < ROUNDS; round++) {
        LAUNCH(load, 4, first);
        cudaEventRecord(loaded, first);
        LAUNCH(monitor, 16, monitoring);
        cudaEventRecord(monitored, monitoring);

        cudaStreamWaitEvent(solving, loaded);
        LAUNCH(solve, 12, solving);
        cudaEventRecord(solved, solving);
        cudaStreamWaitEvent(filtering, loaded);
        LAUNCH(filter, 9, filtering);
        cudaEventRecord(filtered, filtering);

        cudaStreamWaitEvent(first, solved);
        cudaStreamWaitEvent(first, filtered);
        LAUNCH(reduce, 4, first);
        cudaStreamWaitEvent(first, monitored);
        cudaStreamSynchronize(first);
    }
    std::chrono::duration<double> took = std::chrono::steady_clock::now() - began;
    nvtxRangePop();

    if (cudaError_t error = cudaGetLastError()) return fprintf(stderr, "%s\n", cudaGetErrorString(error)), 1;
    printf("%.6f\n", took.count());
}
