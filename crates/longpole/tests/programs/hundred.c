/* A hundred functions that take turns. The one that the argument names does 10% more work. */
#include <stdlib.h>
#include "counted.h"

static int slow = -1;
static volatile unsigned long sink;

#define ONE(n) TRACED void f##n(void) { \
    unsigned long x = sink; \
    for (int i = 1##n - 100 == slow ? 22000 : 20000; i; i--) x = x * x + 1; \
    sink = x; }
#define CALL(n) f##n();
#define TEN(what, n) what(n##0) what(n##1) what(n##2) what(n##3) what(n##4) what(n##5) what(n##6) what(n##7) what(n##8) what(n##9)
#define ALL(what) TEN(what, 0) TEN(what, 1) TEN(what, 2) TEN(what, 3) TEN(what, 4) TEN(what, 5) TEN(what, 6) TEN(what, 7) TEN(what, 8) TEN(what, 9)

ALL(ONE)

int main(int count, char **arguments) {
    if (count > 1) slow = atoi(arguments[1]);
    for (int round = 0; round < 100; round++) { ALL(CALL) }
}
