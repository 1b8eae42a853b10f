/* Opens the HIP library that the argument names, privately, as Python would.
 * 1 hipMalloc of 4 MiB, 3 hipModuleLaunchKernel of fill, 1 hipDeviceSynchronize and 1 hipFree. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include "hip.h"
#include "kernels.h"

#define CALL(name, ...) do { \
    int result = ((__typeof__(name) *)dlsym(hip, #name))(__VA_ARGS__); \
    if (result) fprintf(stderr, #name " gave %d\n", result), exit(1); \
} while (0)

int main(int argc, char **argv) {
    void *hip = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL), *values;
    if (!hip) return fprintf(stderr, "%s\n", dlerror()), 1;
    hipModule_t module;
    hipFunction_t fill;
    CALL(hipMalloc, &values, 4 << 20);
    CALL(hipModuleLoadData, &module, kernels_code_object);
    CALL(hipModuleGetFunction, &fill, module, FILL_SYMBOL);
    for (int i = 0; i < 3; i++) CALL(hipModuleLaunchKernel, fill, 64, 1, 1, 256, 1, 1, 0, NULL, (void *[]){&values, &(float){2}}, NULL);
    CALL(hipDeviceSynchronize);
    CALL(hipFree, values);
    puts("ok");
}
