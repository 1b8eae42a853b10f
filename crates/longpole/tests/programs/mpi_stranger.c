// As a library: a serial stand-in for MPI, or with PROFILED an MPI of an unknown kind.
// As a program: looks for MPI, then loads its argument and runs that library's `run`.
#include <dlfcn.h>
#include <stdio.h>

#ifdef LIBRARY
int MPI_Init(int *count, char ***arguments) { return 42; }
#ifdef PROFILED
int PMPI_Init(void) { return 0; }
int PMPI_Comm_rank(void) { return 0; }
int PMPI_Group_translate_ranks(void) { return 0; }
#endif
int run(int count, char **arguments) { return printf("%d\n", MPI_Init(&count, &arguments)) < 0; }
#else
int MPI_Finalize(void) __attribute__((weak));

int main(int count, char **arguments) {
    if (MPI_Finalize || dlsym(RTLD_DEFAULT, "MPI_Init") || dlsym(RTLD_DEFAULT, "PMPI_Init")) return 3;
    int (*run)(int, char **) = dlsym(dlopen(arguments[1], RTLD_NOW | RTLD_LOCAL), "run");
    return run(count - 1, arguments + 1);
}
#endif
