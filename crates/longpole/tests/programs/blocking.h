// Makes sure that a call blocks, however loaded the machine is, by calls that are not recorded.
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : (printf("line %d failed\n", __LINE__), exit(1)))

static inline void unseen_nap(void) {
    struct timespec time = {0, 1000000};
    syscall(SYS_nanosleep, &time, 0);
}

// Waits until the thread, of any process, has been asleep for a millisecond.
static inline void until_asleep(volatile int *tid) {
    for (int seen = 0; seen < 2; unseen_nap()) {
        char path[64], text[128] = "";
        snprintf(path, sizeof path, "/proc/%d/stat", *tid);
        int file = open(path, O_RDONLY);
        syscall(SYS_read, file, text, sizeof text - 1);
        close(file);
        seen = strstr(text, ") S ") ? seen + 1 : 0;
    }
}

static inline struct timespec in_milliseconds(clockid_t clock, long count) {
    struct timespec time;
    clock_gettime(clock, &time);
    time.tv_nsec += count * 1000000;
    time.tv_sec += time.tv_nsec / 1000000000;
    time.tv_nsec %= 1000000000;
    return time;
}
