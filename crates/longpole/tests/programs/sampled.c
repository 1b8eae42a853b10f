// Spends its time in a way that its first argument names. Most parts take 200 ms of CPU time.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

// The barrier keeps the last call from becoming a jump.
#define FUNCTION(name, ...)                  \
    __attribute__((noipa)) void name(void) { \
        __VA_ARGS__;                         \
        asm volatile("" ::: "memory");       \
    }
// The clock is read seldom: that can end a turn on a busy CPU before the tick that the timer needs.
#define FOR_CPU_MS(ms) for (double end = cpu_ms() + ms; cpu_ms() < end;)
#define COMPUTE(ms) FOR_CPU_MS(ms) for (volatile int i = 0; i < 8000000; i++)

static double cpu_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

FUNCTION(in_library, COMPUTE(200))

#ifndef LIBRARY
FUNCTION(computes, COMPUTE(200))
FUNCTION(in_thread, COMPUTE(200))
FUNCTION(in_child, COMPUTE(200))
FUNCTION(in_handler, COMPUTE(200))
FUNCTION(in_fiber, COMPUTE(200))
FUNCTION(at_the_bottom, COMPUTE(200))
FUNCTION(reads_clock, struct timespec now;
         FOR_CPU_MS(200) for (int i = 0; i < 300000; i++) clock_gettime(CLOCK_MONOTONIC, &now))
FUNCTION(calls_library, ((void (*)(void))dlsym(dlopen("./late.so", RTLD_NOW), "in_library"))())

static void *thread_main(void *routine) {
    ((void (*)(void))routine)();
    return NULL;
}

static void handler(int signal) {
    in_handler();
    asm volatile("");
}

FUNCTION(raises, signal(SIGUSR1, handler); raise(SIGUSR1))

__attribute__((noipa)) void recurses(int depth) {
    volatile char padding[1000] = {0};
    depth ? recurses(depth - 1) : at_the_bottom();
    padding[0]++;
}

static void on_thread(void (*routine)(void)) {
    pthread_t thread;
    pthread_create(&thread, NULL, thread_main, routine);
    pthread_join(thread, NULL);
}

FUNCTION(everywhere, {
    on_thread(in_thread);
    if (fork() == 0) in_child(), _exit(0);
    wait(NULL);
    calls_library();
    reads_clock();
    raises();
    recurses(100);
})

FUNCTION(makes_calls, static char bytes[1 << 16]; int zero = open("/dev/zero", O_RDONLY);
         FOR_CPU_MS(400) for (int i = 0; i < 5000; i++) syscall(SYS_read, zero, bytes, sizeof bytes))

FUNCTION(naps, for (int i = 0; i < 100; i++) usleep(2000))
FUNCTION(polls, poll(NULL, 0, 300))
// No wrapper sees this one.
FUNCTION(sleeps_raw, struct timespec time = {0, 500000000}; long result = SYS_nanosleep;
         asm volatile("syscall" : "+a"(result) : "D"(&time), "S"(0) : "rcx", "r11", "memory"))
FUNCTION(blocks, naps(); polls(); sleeps_raw())

static int pipes[2][2];
FUNCTION(echoes, char byte; while (read(pipes[0][0], &byte, 1) > 0) write(pipes[1][1], &byte, 1))

// Switches as fast as it can for over two seconds, on one CPU, and loads a library near the end of that.
FUNCTION(switches, {
    cpu_set_t one = {0};
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);
    pipe(pipes[0]), pipe(pipes[1]);
    pthread_t echo;
    pthread_create(&echo, NULL, thread_main, echoes);
    char byte = 0;
    FOR_CPU_MS(1500) write(pipes[0][1], &byte, 1), read(pipes[1][0], &byte, 1);
    dlopen("./late.so", RTLD_NOW);
    close(pipes[0][1]);
    pthread_join(echo, NULL);
    usleep(1000000);
    calls_library();
})

static volatile int signals_seen, interruptions;
static void count_signal(int signal) { signals_seen++; }

FUNCTION(waits_often, sigset_t all; sigfillset(&all); FOR_CPU_MS(200) {
    for (volatile int i = 0; i < 20000; i++) {}
    struct timespec moment = {0, 1000};
    interruptions += nanosleep(&moment, NULL) + ppoll(NULL, 0, &moment, NULL) != 0;
    interruptions += sigtimedwait(&all, NULL, &moment) != -1 || errno != EAGAIN;
})
FUNCTION(blocks_signals, sigset_t all; sigfillset(&all); pthread_sigmask(SIG_BLOCK, &all, NULL);
         in_thread())
FUNCTION(idles, for (;;) pause())

// Does what a timer's signal could upset, and then runs the rest of its arguments.
static void is_touchy(char **rest) {
    for (int number = 1; number < NSIG; number++) signal(number, count_signal);
    waits_often();
    on_thread(blocks_signals);
    pthread_t idler;
    pthread_create(&idler, NULL, thread_main, idles);
    printf("setuid: %d\n", setuid(getuid()));
    pthread_cancel(idler);
    pthread_join(idler, NULL);

    static char fiber_stack[1 << 16];
    ucontext_t here, fiber;
    getcontext(&fiber);
    fiber.uc_stack = (stack_t){.ss_sp = fiber_stack, .ss_size = sizeof fiber_stack};
    fiber.uc_link = &here;
    makecontext(&fiber, in_fiber, 0);
    swapcontext(&here, &fiber);

    printf("signals: %d, interruptions: %d, next descriptor: %d\n", signals_seen, interruptions, dup(0));
    fflush(stdout);
    execv(rest[0], rest);
}

int main(int argc, char **argv) {
    // Signal handlers that ask for it run here, as in Rust, Go and Python.
    static char signal_stack[1 << 16];
    sigaltstack(&(stack_t){.ss_sp = signal_stack, .ss_size = sizeof signal_stack}, NULL);
    if (!strcmp(argv[1], "everywhere")) everywhere();
    if (!strcmp(argv[1], "kernel")) computes(), makes_calls();
    if (!strcmp(argv[1], "switches")) switches();
    if (!strcmp(argv[1], "blocks")) blocks();
    if (!strcmp(argv[1], "computes")) computes();
    if (!strcmp(argv[1], "computes_twice")) computes(), getchar(), computes();
    if (!strcmp(argv[1], "touchy")) is_touchy(argv + 2);
    if (!strcmp(argv[1], "ready")) printf("ready %d\n", getpid()), fflush(stdout), getchar(), computes();
    return 0;
}
#endif
