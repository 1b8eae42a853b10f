// The kernels of known.c. The tests have no compiler for them, so the results are kept beside this file:
//
//   flags="-x hip --offload-arch=gfx90a --offload-device-only -nogpuinc -nogpulib -mcode-object-version=5 -O2 -g -fuse-cuid=none -fdebug-compilation-dir=."
//   clang++-22 $flags --no-gpu-bundle-output kernels.hip -o kernels.hsaco
//   clang++-22 $flags --gpu-bundle-output kernels.hip -o kernels.hipfb
#define KERNEL __attribute__((global))
#define INDEX (__builtin_amdgcn_workgroup_id_x() * 256 + __builtin_amdgcn_workitem_id_x())

KERNEL void fill(float *values, float value) {
    values[INDEX] = value;
}

namespace physics {
template <typename Number> KERNEL void scale(Number *values, Number factor) {
    values[INDEX] *= factor;
}
template KERNEL void scale(float *, float);
}

// Uses 1,024 bytes of the workgroup's shared memory.
KERNEL void reverse(float *values, float offset) {
    __attribute__((shared)) float tile[256];
    unsigned lane = __builtin_amdgcn_workitem_id_x();
    tile[lane] = values[INDEX];
    __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "workgroup");
    __builtin_amdgcn_s_barrier();
    values[INDEX] = tile[255 - lane] + offset;
}
