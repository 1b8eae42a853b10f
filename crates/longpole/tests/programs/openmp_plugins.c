/* With PLUGIN, a library with one region. Otherwise a program with no OpenMP of its own, which
 * looks for some, then loads the libraries that it is given and runs them in turn, twice. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

#ifdef PLUGIN
#include <omp.h>

/* The numbers add up only if the region and the question go to the same runtime. */
int run(int threads) {
    int sum = 0;
#pragma omp parallel num_threads(threads)
    {
#pragma omp barrier
        __atomic_add_fetch(&sum, 1 + omp_get_thread_num(), __ATOMIC_SEQ_CST);
    }
    return sum;
}
#else
__attribute__((weak)) void GOMP_barrier(void);

static void probe(void) {
    printf("%d %d %d\n", !!GOMP_barrier, !!dlsym(RTLD_DEFAULT, "GOMP_parallel"), !!dlsym(RTLD_DEFAULT, "ompt_start_tool"));
}

int main(int argc, char **argv) {
    probe();
    for (int round = 0; round < 2; round++) {
        for (int i = 1; i < argc; i++) {
            void *library = dlopen(argv[i], RTLD_LOCAL | (i % 2 ? RTLD_NOW : RTLD_LAZY | RTLD_DEEPBIND));
            if (!library) return puts(dlerror()), 1;
            printf("%d\n", ((int (*)(int))dlsym(library, "run"))(3));
        }
    }
    probe();
    return 0;
}
#endif
