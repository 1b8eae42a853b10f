// The program of docs/tutorial.md. In each step one thread renders while another sorts.
//   cc -O2 -g -pthread slow.c -o slow
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { STEPS = 20, KEYS = 16000, PIXELS = 6000000 };
static int keys[KEYS];

__attribute__((noinline)) void *render(void *unused) {
    volatile double shade = 1;
    for (int pixel = 0; pixel < PIXELS; pixel++) shade = shade * 0.5 + 1;
    return unused;
}

static int by_value(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }

__attribute__((noinline)) void sort_keys(void) {
#ifdef FIXED
    qsort(keys, KEYS, sizeof *keys, by_value);
#else
    for (int next = 1; next < KEYS; next++)
        for (int at = next; at > 0 && by_value(&keys[at - 1], &keys[at]) > 0; at--) {
            int moved = keys[at];
            keys[at] = keys[at - 1];
            keys[at - 1] = moved;
        }
#endif
}

int main(void) {
    for (int step = 0; step < STEPS; step++) {
        pthread_t renderer;
        pthread_create(&renderer, NULL, render, NULL);
        for (int key = 0; key < KEYS; key++) keys[key] = rand() % 100000;
        sort_keys();
        pthread_join(renderer, NULL);
    }
    printf("%d\n", keys[KEYS / 2]);
}
