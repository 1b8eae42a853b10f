// WORK(name) defines a function that computes for about so many microseconds, or for half as long
// if the environment variable FASTER names it.
#include <stdlib.h>
#include <string.h>

#define WORK(name) \
    __attribute__((noinline)) void name(long microseconds) { \
        const char *faster = getenv("FASTER"); \
        long steps = microseconds * (faster && !strcmp(faster, #name) ? 400 : 800); \
        for (unsigned long state = 1; steps > 0; steps--) { \
            state = state * state + 1; \
            __asm__ volatile("" : "+r"(state)); \
        } \
    }
