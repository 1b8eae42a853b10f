// Calls each function of entries.s ten times.
#include <dlfcn.h>
#include <cstdio>

extern "C" {
void just_returns(), one_byte();
int after_endbr(int), compares_global(), branches_early(int), loops_into_entry(int), loops_to_entry(int, int);
int calls_early(int), calls_pointer_early(int), table_into_entry(int), reads_carry(int), two_bytes(int);
int without_unwind_info(), neighbour();
long has_cold_part(long);
char *own_address(), *reads_return_address(), *jumps_to_reader(), *jumps_to_dlsym(const char *);

int throws_if_odd(int n) {
    if (n % 2) throw n;
    return n;
}
}

static bool is_in_this_program(void *address) {
    Dl_info theirs, ours;
    return dladdr(address, &theirs) && dladdr((void *)throws_if_odd, &ours) && theirs.dli_fbase == ours.dli_fbase;
}

int main() {
    for (int n = 0; n < 10; n++) {
        just_returns();
        one_byte();
        printf("%d %d %d %d ", after_endbr(n), own_address() == (char *)own_address, compares_global(), branches_early(n));
        printf("%d %d %d ", loops_into_entry(n + 1), loops_to_entry(n + 1, 100), table_into_entry(n + 1));
        printf("%ld %d %d %d %d ", has_cold_part(n), reads_carry(n), two_bytes(n), without_unwind_info(), neighbour());
        printf("%d %d ", is_in_this_program(reads_return_address()), is_in_this_program(jumps_to_reader()));
        printf("%d ", jumps_to_dlsym("pthread_create") == dlsym(RTLD_NEXT, "pthread_create"));
        try { printf("%d ", calls_early(n)); } catch (int thrown) { printf("caught %d ", thrown); }
        try { printf("%d\n", calls_pointer_early(n)); } catch (int thrown) { printf("caught %d\n", thrown); }
    }
}
