// NCCL with one rank: three all-reduces of 1000 floats, and a send to itself in a group.
#include <nccl.h>
#include <cstdio>

int main() {
    float *from, *to, last = 2.5;
    ncclUniqueId id;
    ncclComm_t comm;
    cudaStream_t stream;
    cudaMalloc(&from, 4000), cudaMalloc(&to, 4000), cudaStreamCreate(&stream);
    cudaMemcpy(from + 999, &last, 4, cudaMemcpyHostToDevice);
    if (ncclGetUniqueId(&id) || ncclCommInitRank(&comm, 1, id, 0)) return 1;
    for (int i = 0; i < 3; i++) ncclAllReduce(from, to, 1000, ncclFloat, ncclMax, comm, stream);
    ncclGroupStart();
    ncclSend(to, 500, ncclFloat, 0, comm, stream);
    ncclRecv(from, 500, ncclFloat, 0, comm, stream);
    ncclGroupEnd();
    cudaStreamSynchronize(stream);
    cudaMemcpy(&last, to + 999, 4, cudaMemcpyDeviceToHost);
    printf("%.1f %d\n", last, ncclCommDestroy(comm));
}
