// chase<1> and then chase<3>, which takes three times as long, wait for memory on one line, on every multiprocessor.
// Prints each one's cycles, summed over those. Only the second is between the profiler's start and stop.
// With an argument, it is killed a second later.
#include <signal.h>
#include <unistd.h>
#include <cstdio>

extern "C" cudaError_t cudaProfilerStart();
extern "C" cudaError_t cudaProfilerStop();

template <int Rounds> __global__ void chase(volatile unsigned *next, unsigned long long *cycles) {
    long long began = clock64();
    unsigned at = blockIdx.x * 64;
#pragma unroll 1
    for (int step = 0; step < Rounds * 1000000; step++)
        at = next[at] + blockIdx.x * 64;  // the hot line
    if (threadIdx.x == 0) atomicAdd(cycles, clock64() - began + at % 2);
}

int main(int argc, char **) {
    int multiprocessors;
    unsigned *next;
    unsigned long long *cycles, totals[2];
    cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, 0);
    cudaMalloc(&next, 1 << 20), cudaMemset(next, 0, 1 << 20);
    cudaMalloc(&cycles, sizeof totals), cudaMemset(cycles, 0, sizeof totals);
    chase<1><<<multiprocessors, 128>>>(next, cycles);
    cudaDeviceSynchronize();
    cudaProfilerStart();
    chase<3><<<multiprocessors, 128>>>(next, cycles + 1);
    cudaMemcpy(totals, cycles, sizeof totals, cudaMemcpyDeviceToHost);
    cudaProfilerStop();
    printf("%llu %llu\n", totals[0], totals[1]);
    fflush(stdout);
    if (argc > 1) sleep(1), raise(SIGKILL);
    return cudaGetLastError();
}
