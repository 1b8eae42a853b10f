/* fill twice, then scale 3 times between a resume and a pause and in the range "solver", then reverse 4 times. */
#define main known_main
#include "known.c"
#undef main
#include <dlfcn.h>

static int roctx(const char *name, const char *argument) {
    return ((int (*)(const char *))dlsym(dlopen(NULL, RTLD_NOW), name))(argument);
}

int main(void) {
    void *values = device_buffer();
    launch(&fill, 2, values, NULL);
    CHECK(roctx("roctxProfilerResume", 0));
    CHECK(roctx("roctxRangePushA", "solver"));
    launch(&scale, 3, values, NULL);
    CHECK(roctx("roctxRangePop", 0));
    CHECK(roctx("roctxProfilerPause", 0));
    launch(&reverse, 4, values, NULL);
    CHECK(hipDeviceSynchronize());
    puts("ok");
}
