// Launches `alone` once. Then replays a graph 40 times: a memset, `add`, `twice`, `add`, `store` and a copy to the host.
// Replays 10 to 14 are between the profiler's start and stop.
#include <cstdio>

extern "C" cudaError_t cudaProfilerStart();
extern "C" cudaError_t cudaProfilerStop();

__global__ void alone(int *data) { data[1024] = 0; }
__global__ void add(int *data, int amount) { data[0] += amount; }
__global__ void twice(int *data) { data[0] *= 2; }
__global__ void store(int *data) { data[1024] += data[0]; }

int main() {
    int *data, *result;
    cudaStream_t stream;
    cudaGraph_t graph;
    cudaGraphExec_t replay;
    cudaFree(nullptr);
    cudaMalloc(&data, 8192);
    cudaHostAlloc(&result, 2048, cudaHostAllocDefault);
    cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    alone<<<dim3(4, 3, 2), dim3(32, 5), 256, stream>>>(data);
    cudaSetDevice(99);
    cudaGetLastError();

    cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
    cudaMemsetAsync(data, 0, 4096, stream);
    add<<<1, 1, 0, stream>>>(data, 3);
    twice<<<1, 1, 0, stream>>>(data);
    add<<<1, 1, 0, stream>>>(data, 1);
    store<<<1, 1, 0, stream>>>(data);
    cudaMemcpyAsync(result, data + 1024, 2048, cudaMemcpyDeviceToHost, stream);
    cudaStreamEndCapture(stream, &graph);
    cudaGraphInstantiate(&replay, graph, 0);
    for (int i = 0; i < 40; i++) {
        if (i == 10) cudaProfilerStart();
        cudaGraphLaunch(replay, stream);
        if (i == 14) cudaProfilerStop();
    }
    cudaStreamSynchronize(stream);
    printf("%d %s\n", *result, cudaGetErrorName(cudaGetLastError()));
    cudaFree(data);
}
