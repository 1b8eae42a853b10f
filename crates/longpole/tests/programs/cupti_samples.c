/* The stand-in for libcupti, playing PC samples:
 *   hot(), line 1:    10 issued, 80 waiting for memory, at two instructions
 *   hot(), line 3:    2 issued, 8 at a barrier. These two are between the profiler's start and stop
 *   wide():           1 issued at each of 5000 instructions, with no lines
 *   hot(), line 4:    7 issued, which CUPTI decodes only when sampling ends */
#define MORE_NAMES DRIVER_NAME(cuProfilerStart), DRIVER_NAME(cuProfilerStop)
#include <signal.h>
#include <unistd.h>

#include "cupti_double.c"

static const char with_lines[] = "A .debug_line _Z3hotv", without_lines[] = "B _Z4widev";
static struct CUctx_st first = {1}, second = {2};

static void resource(CUpti_CallbackIdResource id, CUcontext context, void *descriptor) {
    if (enabled[CUPTI_CB_DOMAIN_RESOURCE][id])
        on_call(NULL, CUPTI_CB_DOMAIN_RESOURCE, id, &(CUpti_ResourceData){.context = context, .resourceDescriptor = descriptor});
}

/* The cubin is gone after the callback. */
static void load(const char *cubin) {
    char copy[64];
    resource(CUPTI_CBID_RESOURCE_MODULE_LOADED, &first, &(CUpti_ModuleResourceData){.cubinSize = strlen(cubin) + 1, .pCubin = strcpy(copy, cubin)});
    memset(copy, 0, sizeof copy);
}

static void sample(int is_decoded, struct sampled samples) {
    pthread_mutex_lock(&sampler_lock);
    if ((is_started || !starts_and_stops) && !getenv("SILENT")) sampled[sampled_count++] = samples;
    if (is_decoded) decoded = sampled_count;
    pthread_mutex_unlock(&sampler_lock);
}

void play(void) {
    start_runtime();
    resource(CUPTI_CBID_RESOURCE_CONTEXT_CREATED, &first, NULL);
    if (getenv("TWO_CONTEXTS")) resource(CUPTI_CBID_RESOURCE_CONTEXT_CREATED, &second, NULL);
    load(with_lines), load(without_lines);
    whole_call(DRIVER_ID(cuProfilerStart), NULL, 0);
    launch("_Z3hotv");
    sample(1, (struct sampled){with_lines, "_Z3hotv", 0x00, .issued = 4, .memory = 20});
    sample(1, (struct sampled){with_lines, "_Z3hotv", 0x10, .issued = 6, .memory = 60});
    sample(1, (struct sampled){with_lines, "_Z3hotv", 0x40, .issued = 2, .barrier = 8});
    whole_call(DRIVER_ID(cuProfilerStop), NULL, 0);
    launch("_Z4widev");
    for (int i = 0; i < 5000; i++) sample(1, (struct sampled){without_lines, "_Z4widev", 16 * i, .issued = 1});
    if (getenv("DROPPED")) dropped_samples = 33;
    sample(0, (struct sampled){with_lines, "_Z3hotv", 0x60, .issued = 7});
    if (getenv("KILLED")) {
        while (__atomic_load_n(&handed_over, __ATOMIC_RELAXED) < decoded) usleep(1000);
        sleep(1);
        raise(SIGKILL);
    }
    if (getenv("RESET")) resource(CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING, &first, NULL);
}
