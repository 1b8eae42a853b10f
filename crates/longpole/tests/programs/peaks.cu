// Uses the kinds of GPU memory that its arguments name, keeps its own books, and prints the peak and what is left.
#include <cuda.h>
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <string>

#define CHECK(call) if (int error = call) printf("line %d: error %d\n", __LINE__, error), exit(1)

constexpr long MB = 1 << 20;
static long held, peak;
static void book(long bytes) { peak = std::max(peak, held += bytes); }

__global__ void touch(char *data) { *data = 1; }

static void pools(cudaStream_t stream) {
    char *first, *second, *third;
    cudaMemPool_t pool;
    cudaMemPoolProps properties = {cudaMemAllocationTypePinned, cudaMemHandleTypeNone, {cudaMemLocationTypeDevice, 0}};
    CHECK(cudaMemPoolCreate(&pool, &properties));
    CHECK(cudaMallocAsync(&first, 5 * MB + 100, stream)); book(5 * MB + 100);
    CHECK(cudaMallocFromPoolAsync(&second, 3 * MB, pool, stream)); book(3 * MB);
    touch<<<1, 1, 0, stream>>>(first);
    CHECK(cudaFreeAsync(first, stream)); book(-5 * MB - 100);
    CHECK(cudaMallocAsync(&third, 4 * MB, stream)); book(4 * MB);
    CHECK(cudaStreamSynchronize(stream));
    CHECK(cudaFree(third)); book(-4 * MB);
}

// The first block is mapped twice, and its handle is released early. The last stays.
static void virtual_memory(cudaStream_t stream) {
    CUmemAllocationProp properties = {CU_MEM_ALLOCATION_TYPE_PINNED, CU_MEM_HANDLE_TYPE_NONE, {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
    CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUmemGenericAllocationHandle first, second, third;
    CUdeviceptr base;
    CHECK(cuMemAddressReserve(&base, 1024 * MB, 0, 0, 0));
    CHECK(cuMemCreate(&first, 8 * MB, &properties, 0)); book(8 * MB);
    CHECK(cuMemMap(base, 8 * MB, 0, first, 0));
    CHECK(cuMemMap(base + 8 * MB, 8 * MB, 0, first, 0));
    CHECK(cuMemRelease(first));
    CHECK(cuMemCreate(&second, 4 * MB, &properties, 0)); book(4 * MB);
    CHECK(cuMemMap(base + 16 * MB, 4 * MB, 0, second, 0));
    CHECK(cuMemSetAccess(base, 20 * MB, &access, 1));
    touch<<<1, 1, 0, stream>>>((char *)base);
    CHECK(cudaStreamSynchronize(stream));
    CHECK(cuMemUnmap(base, 20 * MB)); book(-8 * MB);
    CHECK(cuMemCreate(&third, 2 * MB, &properties, 0)); book(2 * MB);
    CHECK(cuMemRelease(second)); book(-4 * MB);
    CHECK(cuMemAddressFree(base, 1024 * MB));
}

// Each launch leaves one block, which the program frees except after the last.
static void graphs(cudaStream_t stream) {
    char *first, *second, *result;
    cudaGraph_t graph;
    cudaGraphExec_t replay;
    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    CHECK(cudaMallocAsync(&first, 16 * MB, stream));
    touch<<<1, 1, 0, stream>>>(first);
    CHECK(cudaFreeAsync(first, stream));
    CHECK(cudaMallocAsync(&second, 12 * MB, stream));
    CHECK(cudaMallocAsync(&result, 6 * MB, stream));
    touch<<<1, 1, 0, stream>>>(second);
    CHECK(cudaFreeAsync(second, stream));
    CHECK(cudaStreamEndCapture(stream, &graph));
    CHECK(cudaGraphInstantiate(&replay, graph, 0));
    for (int i = 0; i < 3; i++) {
        CHECK(cudaGraphLaunch(replay, stream));
        for (long change : {16, -16, 12, 6, -12}) book(change * MB);
        CHECK(cudaStreamSynchronize(stream));
        if (i == 2) break;
        CHECK(i ? cudaFree(result) : cudaFreeAsync(result, stream)); book(-6 * MB);
    }
}

int main(int argc, char **argv) {
    char *plain;
    cudaStream_t stream;
    CHECK(cudaMalloc(&plain, 1000)); book(1000);
    CHECK(cudaStreamCreate(&stream));
    for (int i = 1; i < argc; i++) {
        std::string kind = argv[i];
        (kind == "pools" ? pools : kind == "virtual" ? virtual_memory : graphs)(stream);
    }
    printf("%ld %ld\n", peak, held);
}
