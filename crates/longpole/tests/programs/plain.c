/* Recursion, callbacks, many arguments, and a call with a known duration. */
#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <unistd.h>
#include "counted.h"

TRACED long fibonacci(int n) {
    COUNT();
    long result = n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
    NOT_A_TAIL_CALL();
    return result;
}

TRACED int compare(const void *a, const void *b) { COUNT(); return *(int *)a - *(int *)b; }

TRACED long on_the_stack(long a, long b, long c, long d, long e, long f, long g, long h) {
    COUNT();
    return a + 2 * b + 3 * c + 4 * d + 5 * e + 6 * f + 7 * g + 8 * h;
}

TRACED double variadic(int count, ...) {
    COUNT();
    va_list list;
    va_start(list, count);
    double sum = 0;
    while (count--) sum += va_arg(list, double);
    va_end(list);
    return sum;
}

TRACED long double on_the_x87_stack(long double x) { COUNT(); return x / 3; }
TRACED void set_errno(int value) { COUNT(); errno = value; }
TRACED void inner(void) { COUNT(); usleep(30000); NOT_A_TAIL_CALL(); }
TRACED void outer(void) { COUNT(); usleep(20000); inner(); }

int main(void) {
    COUNT();
    int numbers[500];
    for (int i = 0; i < 500; i++) numbers[i] = i * 7919 % 503;
    qsort(numbers, 500, sizeof *numbers, compare);
    long double sum = fibonacci(20) + numbers[250];
    for (int i = 0; i < 20000; i++) {
        set_errno(i);
        sum += on_the_stack(i, 2, 3, 4, 5, 6, 7, i) + variadic(3, 1.5, 2.5, (double)i) + on_the_x87_stack(i);
        sum += errno;
    }
    outer();
    printf("%.5Lf\n", sum);
    return 7;
}
