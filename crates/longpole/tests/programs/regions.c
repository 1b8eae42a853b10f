/* Marks and ranges around ROCTx's pauses. With an argument, a mark every millisecond for a second or so. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <unistd.h>

void roctxMarkA(const char *);
int roctxRangePushA(const char *), roctxRangePop(void);

int main(int count, char **arguments) {
    for (int i = 0; count > 1 && i < 900; i++) roctxMarkA("tick"), usleep(1000);
    if (count > 1) return 0;

    /* The ROCTx that the tests have is older than these. */
    int (*pause)(uint64_t) = dlsym(RTLD_DEFAULT, "roctxProfilerPause");
    int (*resume)(uint64_t) = dlsym(RTLD_DEFAULT, "roctxProfilerResume");
    int (*get_thread_id)(uint64_t *) = dlsym(RTLD_DEFAULT, "roctxGetThreadId");
    uint64_t thread;
    if (get_thread_id(&thread) != 0 || thread != (uint64_t)gettid()) return 1;

    roctxRangePushA("before");
    if (resume(0) != 0) return 2;
    roctxMarkA("inside");
    roctxRangePop();
    roctxRangePushA("across the pause");
    if (pause(thread) != 0) return 3;
    roctxMarkA("paused");
    roctxRangePop();
    resume(0);
    roctxMarkA("inside");
    puts("ok");
}
