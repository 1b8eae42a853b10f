// Five kernels with known work, each bound by something else:
//   nvcc -O2 -arch=native kernels.cu -o kernels && longpole profile -n kernels -- ./kernels
#include <cstdio>

constexpr int THREADS = 256, LAUNCHES = 3;
constexpr size_t FLOATS = 1 << 29;

// Reads 2 GiB, and writes as much.
__global__ void copy(float4 *to, const float4 *from) {
    size_t at = size_t(blockIdx.x) * THREADS + threadIdx.x;
    to[at] = from[at];
}

// Reads one float of every 64 bytes, so all 2 GiB come from DRAM for a sixteenth of them.
__global__ void strided(float *to, const float *from) {
    size_t at = (size_t(blockIdx.x) * THREADS * 8 + threadIdx.x) * 16;
    int bits = 0;
    for (int i = 0; i < 8; i++) bits |= __float_as_int(from[at + i * THREADS * 16]);
    if (bits) *to = 1;
}

// 2^20 threads do 2^14 FMAs each.
__global__ void fma_loop(float *to, float factor) {
    float x[8];
    for (int i = 0; i < 8; i++) x[i] = threadIdx.x + i;
#pragma unroll 16
    for (int round = 0; round < 2048; round++)
        for (int i = 0; i < 8; i++) x[i] = fmaf(x[i], factor, factor);
    for (int i = 0; i < 8; i++)
        if (x[i] < 0) *to = x[i];
}

// 2^13 warps do 2^10 loads each, in which all 32 threads hit one bank.
__global__ void bank_conflicts(float *to) {
    __shared__ volatile int tile[32][32];
    for (int row = threadIdx.x / 32; row < 32; row += THREADS / 32) tile[row][threadIdx.x % 32] = 0;
    __syncthreads();
    int bits = 0;
    for (int round = 0; round < 1024; round++) bits |= tile[threadIdx.x % 32][round % 32];
    if (bits) *to = 1;
}

// 2 * 4096^3 operations. A thread has 8 by 8 of a block's 128 by 128 sums, and `left` is transposed.
constexpr int SIDE = 4096, TILE = 128, DEPTH = 8;

__global__ void __launch_bounds__(THREADS, 2) gemm(float *product, const float *left, const float *right) {
    __shared__ float4 tiles[2][DEPTH][TILE / 4];
    int x = threadIdx.x % 16, y = threadIdx.x / 16, row = threadIdx.x / 32, column = threadIdx.x % 32;
    float sums[8][8] = {};
    for (int k = 0; k < SIDE; k += DEPTH) {
        tiles[0][row][column] = ((const float4 *)(left + (k + row) * SIDE + blockIdx.y * TILE))[column];
        tiles[1][row][column] = ((const float4 *)(right + (k + row) * SIDE + blockIdx.x * TILE))[column];
        __syncthreads();
#pragma unroll
        for (int d = 0; d < DEPTH; d++) {
            float4 a[] = {tiles[0][d][y], tiles[0][d][y + 16]}, b[] = {tiles[1][d][x], tiles[1][d][x + 16]};
#pragma unroll
            for (int i = 0; i < 64; i++) sums[i / 8][i % 8] += ((float *)a)[i / 8] * ((float *)b)[i % 8];
        }
        __syncthreads();
    }
    auto place = [](int thread, int i) { return i / 4 * 64 + thread * 4 + i % 4; };
#pragma unroll
    for (int i = 0; i < 64; i++)
        product[(blockIdx.y * TILE + place(y, i / 8)) * SIDE + blockIdx.x * TILE + place(x, i % 8)] = sums[i / 8][i % 8];
}

int main() {
    float *to, *from;
    cudaMalloc(&to, FLOATS * sizeof(float));
    cudaMalloc(&from, FLOATS * sizeof(float));
    cudaMemset(from, 0, FLOATS * sizeof(float));
    for (int launch = 0; launch < LAUNCHES; launch++) {
        copy<<<FLOATS / 4 / THREADS, THREADS>>>((float4 *)to, (float4 *)from);
        strided<<<FLOATS / 16 / 8 / THREADS, THREADS>>>(to, from);
        fma_loop<<<(1 << 20) / THREADS, THREADS>>>(to, 0.5f);
        bank_conflicts<<<(1 << 18) / THREADS, THREADS>>>(to);
        gemm<<<dim3(SIDE / TILE, SIDE / TILE), THREADS>>>(to, from, from + SIDE * SIDE);
    }
    cudaError_t outcome = cudaDeviceSynchronize();
    if (outcome) fprintf(stderr, "%s\n", cudaGetErrorString(outcome));
    return outcome != cudaSuccess;
}
