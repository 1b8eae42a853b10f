/* Loops with known times: each of `two_phases` sleeps as its comment says. */
#include <stdlib.h>
#include <unistd.h>
#include "counted.h"

TRACED void nap(int milliseconds) { COUNT(); usleep(milliseconds * 1000); NOT_A_TAIL_CALL(); }

TRACED long two_phases(int rounds) {
    COUNT();
    long sum = 0;
    nap(40);
    for (long i = 0; i < rounds; i++) /* 20 ms */
        for (long j = 0; j < rounds; j++) nap(5), sum += i * j;
    nap(40);
    for (long i = 0; i < rounds; i++) nap(30), sum += i; /* 60 ms */
    nap(40);
    return sum;
}

/* A leaf: its variables are in the red zone, and it leaves its loop in two ways. */
TRACED double search(const double *values, long count, double wanted) {
    volatile double seen[4] = {1, 2, 3, 4};
    for (long i = 0; i < count; i++) {
        if (values[i] == wanted) return i + seen[i & 3];
        seen[i & 3] += values[i];
    }
    return -seen[0];
}

int main(int count, char **arguments) {
    double values[100], sum = 0;
    for (int i = 0; i < 100; i++) values[i] = i * count;
    for (int i = 0; i < 1000; i++) sum += search(values, i % 10 ? 100 : 0, i % 200);
    printf("%ld %f\n", two_phases(count + 1), sum);
}
