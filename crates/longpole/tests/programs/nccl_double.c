/* Stands in for libnccl, and with PROGRAM is a program that opens it. CUDA's stand-in launches its kernel. */
#include <dlfcn.h>
#include <stddef.h>
#include <stdio.h>

typedef struct { char internal[128]; } ncclUniqueId;
int ncclCommInitRank(void **comm, int ranks, ncclUniqueId id, int rank);
int ncclAllReduce(const void *from, void *to, size_t count, int type, int operation, void *comm, void *stream);
const char *ncclGetErrorString(int result);

#ifdef PROGRAM
int main(int argc, char **argv) {
    void *library = dlopen(argv[1], RTLD_NOW), *comm;
#define CALL(name) ((__typeof__(name) *)dlsym(library, #name))
    int began = CALL(ncclCommInitRank)(&comm, 8, (ncclUniqueId){{[0] = 1, [127] = 2}}, 5);
    int reduced = CALL(ncclAllReduce)((void *)0x10, (void *)0x20, 1000, 7, 2, comm, (void *)0x40);
    printf("%d %d %s\n", began, reduced, CALL(ncclGetErrorString)(reduced));
}
#else
int ncclGetVersion(int *version) { return 0; }
const char *ncclGetErrorString(int result) { return "invalid argument"; }

int ncclCommInitRank(void **comm, int ranks, ncclUniqueId id, int rank) {
    *comm = (void *)0x30;
    return ncclGetVersion(NULL) + (ranks != 8 || rank != 5 || id.internal[0] != 1 || id.internal[127] != 2);
}

void play(void);
int pncclAllReduce(const void *from, void *to, size_t count, int type, int operation, void *comm, void *stream) {
    play();
    return stream == (void *)0x40 ? 4 : 0;
}
__typeof__(ncclAllReduce) ncclAllReduce __attribute__((weak, alias("pncclAllReduce")));
#endif
