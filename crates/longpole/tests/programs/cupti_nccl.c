/* The stand-in for libcupti, playing one of NCCL's kernels. */
#define MORE_NAMES
#include "cupti_double.c"

void play(void) {
    start_runtime();
    launch("ncclDevKernel_AllReduce_Sum_f32_RING_LL");
}
