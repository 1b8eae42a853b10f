/* Calls a linked library, and loads and unloads two others that only its RUNPATH can find. */
#include <dlfcn.h>
#include <stdio.h>

int api_of_linked(int);

static int call_plugin(const char *file, const char *function) {
    void *plugin = dlopen(file, RTLD_NOW);
    if (!plugin) return puts(dlerror());
    int sum = 0;
    for (int i = 0; i < 10; i++) sum += ((int (*)(int))dlsym(plugin, function))(i);
    dlclose(plugin);
    return sum;
}

int main(void) {
    for (int i = 0; i < 20; i++)
        printf("%d %d %d\n", api_of_linked(i), call_plugin("libfirst.so", "api_of_first"), call_plugin("libsecond.so", "api_of_second"));
}
