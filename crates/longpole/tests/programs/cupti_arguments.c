/* The stand-in for libcupti, making each call that `calls.h` lists. Byte n of the parameters is 128 + n.
 * For each call it prints a line: the name, then each member's name, offset and size, and whether it is a float. */
#include <stddef.h>

#include "names.h"
#include "cupti_double.c"

/* In place of cudart_removed.h, which NVIDIA does not ship. */
#define __dv
typedef int cudaOutputMode_t;
#include <generated_cudart_removed_meta.h>

#define MEMBER(call, name) {#name, offsetof(call##_params, name), sizeof((call##_params *)0)->name, _Generic(((call##_params *)0)->name, float: 1, default: 0)}
static const struct { CUpti_CallbackDomain domain; uint32_t id; struct { const char *name; int offset, size, is_float; } members[20]; } calls[] = {
#include "calls.h"
};

void play(void) {
    start_runtime();
    _Alignas(8) unsigned char parameters[128];
    for (int i = 0; i < 128; i++) parameters[i] = 128 + i;
    for (size_t i = 0; i < sizeof calls / sizeof *calls; i++) {
        printf("%s", names[calls[i].domain][calls[i].id]);
        for (__auto_type it = calls[i].members; it->name; it++) printf(" %s:%d:%d:%d", it->name, it->offset, it->size, it->is_float);
        puts("");
        /* They fail, so that nobody follows the pointers. */
        whole_call(calls[i].domain, calls[i].id, parameters, 1 + i);
    }
}
