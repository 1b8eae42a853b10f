/* Traps after every instruction of a traced call, and unwinds from the handler each time. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <string.h>
#include <ucontext.h>
#include <unwind.h>
#include "counted.h"

static long steps_in_runtime, lost;

TRACED long stepped(long x) { COUNT(); return x + 1; }
TRACED long jumper(long x) { COUNT(); return stepped(x * 2); }

#define TOGGLE_STEPPING() __asm__ volatile("int3" ::: "memory")

TRACED long anchor(int stepping) {
    if (stepping) TOGGLE_STEPPING();
    long result = stepped(1) + jumper(2);
    if (stepping) TOGGLE_STEPPING();
    return result;
}

int main(void);

static _Unwind_Reason_Code visit(struct _Unwind_Context *context, void *found) {
    void *function = _Unwind_FindEnclosingFunction((void *)_Unwind_GetIP(context));
    *(int *)found += function == (void *)anchor || function == (void *)main;
    return _URC_NO_REASON;
}

static void on_trap(int signal, siginfo_t *info, void *context) {
    enum { TRAP_FLAG = 0x100 };
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    if (info->si_code == SI_KERNEL) registers[REG_EFL] ^= TRAP_FLAG;
    Dl_info place;
    /* Thunks belong to no module, and have no unwind information. */
    if (!dladdr((void *)registers[REG_RIP], &place)) return;
    int found = 0;
    _Unwind_Backtrace(visit, &found);
    lost += found != 2;
    steps_in_runtime += strstr(place.dli_fname, "runtime-") != NULL;
}

int main(void) {
    sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = on_trap, .sa_flags = SA_SIGINFO}, NULL);
    long sum = 0;
    /* The first round makes the return slots, which is done with signals blocked. */
    for (volatile int round = 0; round < 2; round++) sum += anchor(round);
    printf("%ld, lost %ld times\n", sum, lost);
    fprintf(stderr, "steps in the runtime: %ld\n", steps_in_runtime);
}
