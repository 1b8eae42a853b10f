// With no argument, does this on the GPU, and nothing else:
//   100 scale<<<(4,2,1), (64,2,1), 256>>> on one stream, 50 offset<<<8, 128>>> on another, from another thread
//   3 copies of 4096 bytes to the device, 2 of 1024 back, 1 of 2048 within it, and 1 memset of 4096
//   2 device allocations (4096 and 8192 bytes) and 1 pinned (4096); the first and last are freed
// With an argument, launches 20 kernels and then ends as the argument says.
#include <nvtx3/nvToolsExt.h>
#include <signal.h>
#include <unistd.h>
#include <cstdio>
#include <string>
#include <thread>

__global__ void scale(float *data) { data[threadIdx.x] *= 1.0f; }
__global__ void offset(float *data) { atomicAdd(data, 1.0f); }
__global__ void hang(volatile float *data) { while (*data == 0) {} }

static int end_badly(std::string how) {
    float *data;
    cudaMalloc(&data, 4096);
    cudaMemset(data, 0, 4096);
    for (int i = 0; i < 20; i++) scale<<<1, 32>>>(data);
    if (how == "hung-kernel") hang<<<1, 1>>>(data);
    else if (how != "no-sync") cudaDeviceSynchronize();
    if (how == "_exit") _exit(0);
    if (how == "exec") execl("/bin/true", "true", nullptr);
    if (how == "interrupt") raise(SIGINT);
    if (how == "reset") return cudaDeviceReset();
    if (how == "no-sync") return 0;
    sleep(1);
    printf("ready %d\n", getpid());
    fflush(stdout);
    if (how == "abort") abort();
    if (how == "segfault") raise(SIGSEGV);
    if (how == "wait") return getchar();
    return raise(SIGKILL);
}

int main(int argc, char **argv) {
    if (argc > 1) return end_badly(argv[1]);
    float *first, *second, *host;
    cudaStream_t streams[2];
    cudaMalloc(&first, 4096);
    cudaMalloc(&second, 8192);
    cudaHostAlloc(&host, 4096, cudaHostAllocDefault);
    for (auto &stream : streams) cudaStreamCreate(&stream);
    for (int i = 0; i < 1024; i++) host[i] = i;

    nvtxRangePushA("compute");
    cudaMemset(second, 0, 4096);
    for (int i = 0; i < 3; i++) cudaMemcpy(first, host, 4096, cudaMemcpyHostToDevice);
    std::thread other([&] { for (int i = 0; i < 50; i++) offset<<<8, 128, 0, streams[1]>>>(second); });
    for (int i = 0; i < 100; i++) scale<<<dim3(4, 2), dim3(64, 2), 256, streams[0]>>>(first);
    other.join();
    cudaDeviceSynchronize();
    cudaMemcpy(first, second, 2048, cudaMemcpyDeviceToDevice);
    for (int i = 0; i < 2; i++) cudaMemcpy(host, first, 1024, cudaMemcpyDeviceToHost);
    nvtxRangePop();

    printf("%.0f %s\n", host[0], cudaGetErrorName(cudaGetLastError()));
    cudaFree(first);
    cudaFreeHost(host);
}
