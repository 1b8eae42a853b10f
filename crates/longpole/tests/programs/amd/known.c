/* HIP work whose counts and bytes are known. The argument names a scenario, which prints "ok" if all went as it should.
 * Every launch is of 64 blocks of 256 threads, and every buffer and copy of 4 MiB. */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
#include "hip.h"
#include "kernels.h"

enum { BYTES = 4 << 20, BLOCKS = 64, THREADS = 256 };

#define EXPECT(expected, call) do { \
    int result = (call); \
    if (result != (expected)) fprintf(stderr, "line %d: %s gave %d\n", __LINE__, #call, result), exit(1); \
} while (0)
#define CHECK(call) EXPECT(0, call)

/* HIP knows a kernel by an address in the host's program. */
static char fill, scale, reverse;

__attribute__((constructor)) static void register_kernels(void) {
    static const struct { unsigned magic, version; const void *bundle, *unused; } wrapper = {0x48495046, 1, kernels_bundle};
    void **binary = __hipRegisterFatBinary(&wrapper);
    __hipRegisterFunction(binary, &fill, FILL_SYMBOL, FILL_SYMBOL, -1, NULL, NULL, NULL, NULL, NULL);
    __hipRegisterFunction(binary, &scale, SCALE_SYMBOL, SCALE_SYMBOL, -1, NULL, NULL, NULL, NULL, NULL);
    __hipRegisterFunction(binary, &reverse, REVERSE_SYMBOL, REVERSE_SYMBOL, -1, NULL, NULL, NULL, NULL, NULL);
}

static void launch(char *kernel, int times, void *values, hipStream_t stream) {
    while (times--)
        CHECK(hipLaunchKernel(kernel, (dim3){BLOCKS, 1, 1}, (dim3){THREADS, 1, 1}, (void *[]){&values, &(float){2}}, 0, stream));
}

static void *device_buffer(void) {
    void *buffer;
    CHECK(hipMalloc(&buffer, BYTES));
    return buffer;
}

static hipStream_t new_stream(void) {
    hipStream_t stream;
    CHECK(hipStreamCreate(&stream));
    return stream;
}

static double milliseconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e3 + time.tv_nsec / 1e6;
}

static void compute_20_ms(void) {
    for (double end = milliseconds() + 20; milliseconds() < end;) {}
}

void prepare_on_host(void) { compute_20_ms(); }
void finish_on_host(void) { compute_20_ms(); }

/* 2 hipMalloc and 2 hipHostMalloc, all freed. 2 hipMemcpy and 2 hipMemcpyAsync, one of each to the device and one back.
 * 1 hipMemset. 3 streams created and destroyed, the third after the first has gone. 1 hipSetDevice, which fails with 101.
 * 10 hipLaunchKernel: fill once on the default stream, scale 2 times on the first stream and 3 times on the second, and
 * fill 4 times on the third. 1 hipModuleLaunchKernel: reverse, on the default stream.
 * 3 hipStreamSynchronize and 1 hipDeviceSynchronize. */
static void basic(void) {
    void *first = device_buffer(), *second = device_buffer(), *sent, *received;
    CHECK(hipHostMalloc(&sent, BYTES, 0));
    CHECK(hipHostMalloc(&received, BYTES, 0));
    CHECK(hipMemset(second, 0, BYTES));
    launch(&fill, 1, second, NULL);
    /* The other way round, HIP 7.2 would copy back with a kernel. */
    CHECK(hipMemcpy(received, first, BYTES, hipMemcpyDeviceToHost));
    CHECK(hipMemcpy(first, memset(sent, 1, BYTES), BYTES, hipMemcpyHostToDevice));

    hipStream_t a = new_stream(), b = new_stream();
    CHECK(hipMemcpyAsync(first, sent, BYTES, hipMemcpyHostToDevice, a));
    launch(&scale, 2, first, a);
    launch(&scale, 3, second, b);
    CHECK(hipMemcpyAsync(received, second, BYTES, hipMemcpyDeviceToHost, b));
    CHECK(hipStreamSynchronize(a));
    CHECK(hipStreamSynchronize(b));
    CHECK(hipStreamDestroy(a));
    hipStream_t c = new_stream();
    launch(&fill, 4, first, c);
    CHECK(hipStreamSynchronize(c));

    hipModule_t module;
    hipFunction_t function;
    CHECK(hipModuleLoadData(&module, kernels_code_object));
    CHECK(hipModuleGetFunction(&function, module, REVERSE_SYMBOL));
    CHECK(hipModuleLaunchKernel(function, BLOCKS, 1, 1, THREADS, 1, 1, 0, NULL, (void *[]){&first, &(float){2}}, NULL));
    CHECK(hipDeviceSynchronize());
    CHECK(hipModuleUnload(module));

    EXPECT(hipErrorInvalidDevice, hipSetDevice(99));
    CHECK(hipStreamDestroy(b));
    CHECK(hipStreamDestroy(c));
    CHECK(hipHostFree(sent));
    CHECK(hipHostFree(received));
    CHECK(hipFree(first));
    CHECK(hipFree(second));
}

/* One chain, in which nothing overlaps: prepare_on_host (20 ms); fill on stream A; scale on stream B, which waits for
 * an event after fill; hipStreamSynchronize of B; reverse on A, hipEventSynchronize; reverse on B, polled for with
 * hipEventQuery; reverse on A, hipDeviceSynchronize; finish_on_host (20 ms). So 5 launches and 3 hipEventRecord. */
static void events(void) {
    void *values = device_buffer();
    hipStream_t a = new_stream(), b = new_stream();
    hipEvent_t filled, awaited, polled;
    CHECK(hipEventCreate(&filled));
    CHECK(hipEventCreate(&awaited));
    CHECK(hipEventCreate(&polled));

    prepare_on_host();
    launch(&fill, 1, values, a);
    CHECK(hipEventRecord(filled, a));
    CHECK(hipStreamWaitEvent(b, filled, 0));
    launch(&scale, 1, values, b);
    CHECK(hipStreamSynchronize(b));

    launch(&reverse, 1, values, a);
    CHECK(hipEventRecord(awaited, a));
    CHECK(hipEventSynchronize(awaited));

    launch(&reverse, 1, values, b);
    CHECK(hipEventRecord(polled, b));
    int state;
    while ((state = hipEventQuery(polled)) == hipErrorNotReady) usleep(100);
    CHECK(state);

    launch(&reverse, 1, values, a);
    CHECK(hipDeviceSynchronize());
    finish_on_host();

    CHECK(hipEventDestroy(filled));
    CHECK(hipEventDestroy(awaited));
    CHECK(hipEventDestroy(polled));
    CHECK(hipFree(values));
}

/* One buffer each from hipMallocAsync, hipMemCreate and hipMallocManaged, freed before the next, and fill once on each. */
static void virtual(void) {
    void *values;
    hipStream_t stream = new_stream();
    CHECK(hipMallocAsync(&values, BYTES, stream));
    launch(&fill, 1, values, stream);
    CHECK(hipFreeAsync(values, stream));
    CHECK(hipStreamSynchronize(stream));

    hipMemHandle_t memory;
    hipMemLocation gpu = {hipMemLocationTypeDevice, 0};
    CHECK(hipMemAddressReserve(&values, BYTES, 0, NULL, 0));
    CHECK(hipMemCreate(&memory, BYTES, &(hipMemAllocationProp){.type = hipMemAllocationTypePinned, .location = gpu}, 0));
    CHECK(hipMemMap(values, BYTES, 0, memory, 0));
    CHECK(hipMemSetAccess(values, BYTES, &(hipMemAccessDesc){gpu, hipMemAccessFlagsProtReadWrite}, 1));
    launch(&fill, 1, values, stream);
    CHECK(hipStreamSynchronize(stream));
    CHECK(hipMemUnmap(values, BYTES));
    CHECK(hipMemRelease(memory));
    CHECK(hipMemAddressFree(values, BYTES));

    CHECK(hipMallocManaged(&values, BYTES, hipMemAttachGlobal));
    launch(&fill, 1, values, stream);
    CHECK(hipStreamSynchronize(stream));
    CHECK(hipFree(values));
}

/* 3 hipLaunchKernel are captured, fill once and scale twice. */
static void run_graph(void *values, hipStream_t stream, int launches, int waits) {
    hipGraph_t captured;
    hipGraphExec_t ready;
    CHECK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
    launch(&fill, 1, values, stream);
    launch(&scale, 2, values, stream);
    CHECK(hipStreamEndCapture(stream, &captured));
    CHECK(hipGraphInstantiate(&ready, captured, NULL, NULL, 0));
    while (launches--) CHECK(hipGraphLaunch(ready, stream));
    if (waits) CHECK(hipStreamSynchronize(stream));
    CHECK(hipGraphExecDestroy(ready));
    CHECK(hipGraphDestroy(captured));
}

/* 5 hipGraphLaunch run 15 kernels. */
static void graph(void) {
    void *values = device_buffer();
    run_graph(values, new_stream(), 5, 1);
    CHECK(hipFree(values));
}

/* 20 graphs are launched once each, and destroyed: every other one while it still runs. */
static void brief_graphs(void) {
    void *values = device_buffer();
    hipStream_t stream = new_stream();
    for (int i = 0; i < 20; i++) {
        if (i == 10) sleep(1);
        run_graph(values, stream, 1, i % 2);
    }
}

static void *launch_on_own_stream(void *values) {
    hipStream_t stream = new_stream();
    launch(&scale, 25, values, stream);
    CHECK(hipStreamSynchronize(stream));
    CHECK(hipStreamDestroy(stream));
    return NULL;
}

/* 4 threads, each of which launches scale 25 times on a stream of its own. */
static void threads(void) {
    void *values = device_buffer();
    pthread_t workers[4];
    for (int i = 0; i < 4; i++) CHECK(pthread_create(&workers[i], NULL, launch_on_own_stream, values));
    for (int i = 0; i < 4; i++) CHECK(pthread_join(workers[i], NULL));
    CHECK(hipFree(values));
}

/* A buffer on each GPU. fill 2 times on GPU 0, scale 3 times on GPU 1, then 1 hipMemcpyPeer from 0 to 1. */
static void two_gpus(void) {
    void *values[2];
    for (int gpu = 0; gpu < 2; gpu++) {
        CHECK(hipSetDevice(gpu));
        values[gpu] = device_buffer();
        launch(gpu ? &scale : &fill, 2 + gpu, values[gpu], NULL);
        CHECK(hipDeviceSynchronize());
    }
    CHECK(hipMemcpyPeer(values[1], 1, values[0], 0, BYTES));
    CHECK(hipDeviceSynchronize());
    CHECK(hipFree(values[0]));
    CHECK(hipFree(values[1]));
}

/* fill 2 times, then a child that only exits, then scale 3 times. */
static void forks(void) {
    void *values = device_buffer();
    launch(&fill, 2, values, NULL);
    CHECK(hipDeviceSynchronize());
    int status;
    if (!fork()) exit(0);
    wait(&status);
    CHECK(status);
    launch(&scale, 3, values, NULL);
    CHECK(hipDeviceSynchronize());
    CHECK(hipFree(values));
}

/* What the compiler makes of `fill<<<BLOCKS, THREADS>>>`, up to the launch. */
static void chevrons(void) {
    CHECK(__hipPushCallConfiguration((dim3){BLOCKS, 1, 1}, (dim3){THREADS, 1, 1}, 0, NULL));
    CHECK(__hipPopCallConfiguration(&(dim3){0}, &(dim3){0}, &(size_t){0}, &(hipStream_t){0}));
}

/* fill 10 times, and nothing waits for them. */
static void unsynced(void) { launch(&fill, 10, device_buffer(), NULL); }

/* fill 7 times on a stream, all done, but the program waits only for an event. */
static void timed(void) {
    hipStream_t stream = new_stream();
    hipEvent_t done;
    CHECK(hipEventCreate(&done));
    launch(&fill, 7, device_buffer(), stream);
    CHECK(hipEventRecord(done, stream));
    CHECK(hipEventSynchronize(done));
}

static void timed_and_gone(void) { timed(), puts("ok"), fflush(stdout), _exit(0); }
static void timed_and_killed(void) { timed(), sleep(1), raise(SIGKILL); }

/* fill 3 times, all done a second before the end. */
static void killed(void) {
    launch(&fill, 3, device_buffer(), NULL);
    CHECK(hipDeviceSynchronize());
    sleep(1);
    raise(SIGKILL);
}

int main(int argc, char **argv) {
    static const struct { const char *name; void (*play)(void); } scenarios[] = {
        {"basic", basic},       {"events", events}, {"virtual", virtual},   {"graph", graph}, {"threads", threads},
        {"two_gpus", two_gpus}, {"fork", forks},    {"unsynced", unsynced}, {"kill", killed}, {"brief_graphs", brief_graphs},
        {"chevrons", chevrons}, {"timed", timed}, {"timed_exit", timed_and_gone}, {"timed_kill", timed_and_killed}};
    for (size_t i = 0; argc == 2 && i < sizeof scenarios / sizeof *scenarios; i++)
        if (!strcmp(argv[1], scenarios[i].name)) return scenarios[i].play(), puts("ok"), 0;
    fputs("name a scenario\n", stderr);
    return 2;
}
