// Wakes a futex in each of many shared pages, and prints how often the process read a file for it.
#include "blocking.h"
#include <linux/futex.h>
#include <sys/mman.h>

static long reads(void) {
    char text[256] = "";
    read(open("/proc/thread-self/io", O_RDONLY), text, sizeof text - 1);
    return strstr(text, "syscr:") ? atol(strstr(text, "syscr:") + 6) : 0;
}

int main(void) {
    enum { MAPPINGS = 100, PAGES = 50 };
    char *mappings[MAPPINGS];
    for (int n = 0; n < MAPPINGS; n++)
        mappings[n] = mmap(NULL, PAGES * 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    long before = reads();
    for (int page = 0; page < PAGES; page++)
        for (int n = 0; n < MAPPINGS; n++) syscall(SYS_futex, mappings[n] + page * 4096, FUTEX_WAKE, 1);
    printf("%ld\n", reads() - before);
}
