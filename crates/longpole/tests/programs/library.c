/* Built as several libraries, each with its own NAME. */
#include "counted.h"

#define JOIN(a, b) a##b
#define NAMED(prefix, name) JOIN(prefix, name)

TRACED static int NAMED(helper_of_, NAME)(int x) { COUNT(); return x * 2; }
TRACED int NAMED(api_of_, NAME)(int x) { COUNT(); return NAMED(helper_of_, NAME)(x) + 1; }
TRACED __attribute__((constructor)) static void NAMED(construct_, NAME)(void) { COUNT(); }
