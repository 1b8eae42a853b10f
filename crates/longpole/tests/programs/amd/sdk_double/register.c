/* Does as rocprofiler-register does: with any sign of a tool it loads the SDK, and aborts if it cannot. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>

int rocprofiler_register_library_api_table(const char *name, void *import, unsigned version, void **tables, unsigned long count, void *id) {
    enum { NO_TOOLS = 1 };
    const char *chosen = getenv("ROCPROFILER_REGISTER_LIBRARY");
    int sees_tool = chosen || getenv("ROCP_TOOL_LIBRARIES") || getenv("ROCPROFILER_REGISTER_FORCE_LOAD") || dlsym(RTLD_DEFAULT, "rocprofiler_configure");
    if (!sees_tool || getenv("ROCPROFILER_REGISTER_ENABLED")) return NO_TOOLS;
    if (!dlsym(RTLD_DEFAULT, "rocprofiler_set_api_table") && !dlopen(chosen ? chosen : "librocprofiler-sdk.so", RTLD_LAZY | RTLD_GLOBAL)) abort();
    return ((int (*)(const char *))dlsym(RTLD_DEFAULT, "rocprofiler_set_api_table"))(name);
}
