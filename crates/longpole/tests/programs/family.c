/* Starts children in every way there is, some with an empty environment. */
#define _GNU_SOURCE
#include <spawn.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>
#include "counted.h"

TRACED void in_parent(void) { COUNT(); }
TRACED void after_fork(void) { COUNT(); }
TRACED void after_exec(void) { COUNT(); }

static void reap(void) {
    int status;
    for (int i = 0; i < 3000; i++) in_parent();
    wait(&status);
    printf("%d\n", status);
    fflush(stdout);
}

static void be_forked_child(void) {
    forget_counts();
    for (int i = 0; i < 3000; i++) after_fork();
    exit(3);
}

int main(int argc, char **argv) {
    if (argc > 1) {
        for (int i = 0; i < 100; i++) after_exec();
        return argc;
    }
    char *arguments[] = {argv[0], "child", NULL}, *nothing[] = {NULL}, command[4200];
    pid_t pid;
    in_parent();

    if (!fork()) be_forked_child();
    reap();
    /* No fork handler runs for this one. */
    if (!syscall(SYS_fork)) be_forked_child();
    reap();
    if (!vfork()) execv("/no/such/program", arguments), _exit(9);
    reap();

    if (!vfork()) execve(argv[0], arguments, nothing), _exit(1);
    reap();
    if (!fork()) clearenv(), execl(argv[0], argv[0], "1", "2", "3", "4", "5", "6", "7", NULL), _exit(1);
    reap();
    if (!fork()) execle(argv[0], argv[0], "1", "2", "3", "4", NULL, nothing), _exit(1);
    reap();
    if (!fork()) execlp(argv[0], argv[0], "1", NULL), _exit(1);
    reap();
    posix_spawn(&pid, argv[0], NULL, NULL, arguments, nothing);
    reap();
    snprintf(command, sizeof command, "exec %s child", argv[0]);
    printf("%d\n", system(command));
}
