// Confines itself with seccomp in the way that the first argument names, and then works and waits.
// With more arguments it runs them as a command instead.
#include "blocking.h"
#include <linux/filter.h>
#include <linux/futex.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <stddef.h>
#include <sys/prctl.h>

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define ALLOW BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)
#define KILL BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS)
#define ON(call, action) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##call, 0, 1), action
#define PROGRAM(rules) &(struct sock_fprog){sizeof rules / sizeof *rules, rules}

static struct sock_filter allowed[] = {
    LOAD(nr), ON(read, ALLOW), ON(write, ALLOW), ON(close, ALLOW), ON(futex, ALLOW),
    ON(clock_nanosleep, ALLOW), ON(exit_group, ALLOW), KILL,
};
static struct sock_filter denied[] = {LOAD(nr), ON(reboot, KILL), ALLOW};
static struct sock_filter denied_to_us[] = {LOAD(nr), ON(mremap, KILL), ALLOW};
static int ends[2];
static volatile int reader;

static void compute(void) {
    for (volatile int n = 0; n < 30000000; n++) {}
}

static void *read_and_compute(void *unused) {
    char byte;
    reader = gettid();
    CHECK(read(ends[0], &byte, 1) == 1);
    compute();
    write(1, "read\n", 5);
    exit(0);
}

int main(int count, char **arguments) {
    const char *way = arguments[1];
    CHECK(!pipe(ends) && !prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    if (count > 2) {
        CHECK(!prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, PROGRAM(denied_to_us)));
        return execvp(arguments[2], arguments + 2);
    } else if (!strcmp(way, "strict")) {
        // The kernel refuses this inside a container that has a filter.
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT);
        compute();
        write(1, "strict\n", 7);
        syscall(SYS_exit, 0);
    } else if (!strcmp(way, "threads")) {
        pthread_t thread;
        pthread_create(&thread, NULL, read_and_compute, NULL);
        until_asleep(&reader);
        CHECK(!syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, PROGRAM(allowed)));
        write(ends[1], "", 1);
        for (;;) sleep(100);
    } else if (!strcmp(way, "allowlist")) {
        CHECK(!prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, PROGRAM(allowed)));
    } else {
        // These only ask what the kernel offers.
        CHECK(syscall(SYS_seccomp, SECCOMP_SET_MODE_STRICT, 1, NULL) == -1);
        CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, NULL) == -1);
        CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, 8L) == -1);
        CHECK(!prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, PROGRAM(denied)));
    }
    compute();
    usleep(20000);
    syscall(SYS_futex, ends, FUTEX_WAKE, 1);
    write(1, "done\n", 5);
    close(ends[1]);
}
