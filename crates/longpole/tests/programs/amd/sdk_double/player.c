/* Stands for a program with its HIP and HSA. It has the SDK play its script, if an SDK comes to be loaded.
 * An argument makes it a profiler too: `force-early` or `force-late`, or `started` for one that was there before HIP. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define IS(word, text) (!strcmp(word, text))

static int (*hand_over)(const char *, void *, unsigned, void **, unsigned long, void *);

static int begin(void *finalizer, void *data) { return printf("%s began\n", (char *)data); }
static void end(void *data) { printf("%s ended\n", (char *)data); }

static void *configure(void) {
    static struct { size_t size; void *begin, *end, *data; } tool = {sizeof tool, begin, end, "own profiler"};
    return &tool;
}

#ifdef EXPORTS_TOOL
void *rocprofiler_configure(void) { return configure(); }
#endif

static void *of_sdk(const char *name) { return dlsym(dlopen("rocm/librocprofiler-sdk.so.1", RTLD_LAZY | RTLD_GLOBAL), name); }
static void force(void) { printf("forced: %d\n", ((int (*)(void *))of_sdk("rocprofiler_force_configure"))(configure)); }

/* Returns whether this is the child. */
static int fork_and_wait(void) {
    int status;
    fflush(stdout);
    if (!fork()) return 1;
    wait(&status);
    printf("child: %d\n", status);
    return 0;
}

static void act(char **word) {
    if (IS(word[0], "hsa")) hand_over("hsa", NULL, 0, NULL, 1, NULL);
    if (IS(word[0], "sleep")) usleep(1000 * atoi(word[1]));
    if (IS(word[0], "signal")) raise(atoi(word[1]));
    if (IS(word[0], "is caught")) printf("%d\n", signal(atoi(word[1]), SIG_DFL) != SIG_DFL);
    if (IS(word[0], "push")) ((int (*)(char *))dlsym(RTLD_DEFAULT, "roctxRangePushA"))(word[1]);
    if (IS(word[0], "pop")) ((int (*)(void))dlsym(RTLD_DEFAULT, "roctxRangePop"))();
    if (IS(word[0], "_exit")) _exit(0);
    if (IS(word[0], "go on in child") && !fork_and_wait()) exit(0);
    if (IS(word[0], "child exits") && fork_and_wait()) exit(0);
}

int main(int argc, char **argv) {
    const char *role = argc > 1 ? argv[1] : "";
#ifdef LINKED
    extern int rocprofiler_register_library_api_table();
    hand_over = rocprofiler_register_library_api_table;
#else
    hand_over = dlsym(dlopen("rocm/librocprofiler-register.so.0", RTLD_LAZY | RTLD_LOCAL), "rocprofiler_register_library_api_table");
#endif
    if (IS(role, "force-early")) force();
    if (IS(role, "started")) ((int (*)(const char *))of_sdk("rocprofiler_set_api_table"))("");
    hand_over("hip", NULL, 0, NULL, 1, NULL);
    if (IS(role, "force-late")) force();
    void (*play)(void (*)(char **)) = dlsym(RTLD_DEFAULT, "double_play");
    if (play) play(act);
    printf("%s%s\n", play ? "played" : "no SDK", getenv("ROCPROFILER_REGISTER_FORCE_LOAD") ? ", forced" : "");
}
