/* Makes 1000 calls, says "ready", and then ends, or fails to, as its argument says. */
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>
#include "counted.h"

static volatile sig_atomic_t interrupts;

TRACED void before(void) { NOT_A_TAIL_CALL(); }
TRACED void after(void) { NOT_A_TAIL_CALL(); }
static void on_interrupt(int signal) { interrupts++; }

TRACED void still_open(const char *how) {
    char byte;
    /* In a file, so that it can be read after a kill. */
    int file = open("count", O_RDWR | O_CREAT | O_TRUNC, 0600);
    (void)!ftruncate(file, sizeof(long));
    volatile long *count = mmap(NULL, sizeof(long), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    printf("ready %d\n", getpid());
    fflush(stdout);
    if (!strcmp(how, "kill")) raise(SIGKILL);
    if (!strcmp(how, "_exit")) _exit(5);
    if (!strcmp(how, "abort")) abort();
    if (!strcmp(how, "segfault")) *(volatile int *)0 = 0;
    if (!strcmp(how, "exec")) execl("/bin/sh", "sh", "-c", "exit 6", NULL);
    if (!strcmp(how, "killed-child")) {
        if (!fork()) after(), raise(SIGKILL);
        wait(NULL);
    }
    if (!strcmp(how, "daemon") && fork()) return;
    if (!strcmp(how, "wait") || !strcmp(how, "daemon")) {
        (void)!read(0, &byte, 1);
        /* Many times what the spool holds. */
        for (int i = 0; i < 3000000; i++) after();
        puts("finished");
        fflush(stdout);
    }
    if (!strcmp(how, "count-interrupts")) {
        while (!interrupts) usleep(1000);
        for (int i = 0; i < 50; i++) usleep(10000), after();
        printf("%d\n", interrupts);
    }
    if (!strcmp(how, "spin"))
        for (;; ++*count) after();
}

int main(int argc, char **argv) {
    if (!strcmp(argv[1], "count-interrupts")) signal(SIGINT, on_interrupt);
    for (int i = 0; i < 1000; i++) before();
    still_open(argv[1]);
    return 0;
}
