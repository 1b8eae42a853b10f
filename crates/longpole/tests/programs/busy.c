/* Eight threads that compute, allocate and take signals, and three that wait, until standard input
 * ends. Every round must give the same result, and no wait may end early. */
#define _GNU_SOURCE
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/time.h>
#include <unistd.h>
#include "counted.h"

static volatile int ends, wrong;
static volatile long ticks;

TRACED static unsigned long mix(unsigned long x) { return x * 6364136223846793005UL + 1442695040888963407UL; }
TRACED static unsigned long same(unsigned long x) { return x; }
TRACED static double scale(double x, double y) { return x * 0.999 + y; }
TRACED static long descend(int n) { long r = n ? descend(n - 1) + n : 0; NOT_A_TAIL_CALL(); return r; }
TRACED static void on_tick(int signal) { ticks += same(1); }

TRACED static unsigned long one_round(void) {
    unsigned long x = 1;
    double y = 0;
    errno = 1234;
    for (int i = 0; i < 2000; i++) {
        x = same(mix(x)) + descend(i % 7);
        y = scale(y, x >> 40);
        for (int j = 0; j < 300; j++) x ^= x << 13, x ^= x >> 7, y += 0.25;
        if (i % 50 == 0) free(memset(malloc(x % 5000 + 1), 1, 1)), errno = 1234;
    }
    return x + (unsigned long)y + errno;
}

static void *compute(void *expected) {
    sigset_t none;
    sigemptyset(&none);
    pthread_sigmask(SIG_SETMASK, &none, NULL);
    while (!ends) wrong |= one_round() != (unsigned long)expected;
    return NULL;
}

static void *wait_for_events(void *unused) {
    struct epoll_event event = {.events = EPOLLHUP};
    int set = epoll_create1(0);
    epoll_ctl(set, EPOLL_CTL_ADD, 0, &event);
    wrong |= 2 * (epoll_wait(set, &event, 1, -1) != 1);
    return NULL;
}

static void *take_naps(void *unused) {
    while (!ends) wrong |= 4 * (usleep(same(20000)) != 0);
    return NULL;
}

/* With an argument the first thread computes too, and is the one that loads the runtime. */
int main(int count, char **arguments) {
    pthread_t threads[10];
    sigset_t alarm;
    char byte;
    void *expected = (void *)one_round();
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    sigemptyset(&alarm);
    sigaddset(&alarm, SIGALRM);
    sigprocmask(SIG_BLOCK, &alarm, NULL);
    signal(SIGALRM, on_tick);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL);
    for (int i = 0; i < 10; i++) pthread_create(&threads[i], NULL, i < 8 ? compute : i < 9 ? wait_for_events : take_naps, expected);
    printf("ready %d\n", getpid());
    fflush(stdout);
    while (count > 1 && !poll(&(struct pollfd){0, POLLIN}, 1, 0)) wrong |= one_round() != (unsigned long)expected;
    wrong |= 8 * (read(0, &byte, 1) != 0);
    ends = 1;
    for (int i = 0; i < 10; i++) pthread_join(threads[i], NULL);
    printf("wrong %d\n", wrong);
}
