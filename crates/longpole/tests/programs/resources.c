// Touches 16,384 new pages. Then it sleeps 200 times, while as many brief threads write 20 MB and read 10 MB.
// Then it spins until it has had 500 ms of CPU time. It rests before and after all that.
#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

static void rest(void) { usleep(300000); }

static void *input_and_output(void *unused) {
    static char bytes[100000];
    int out = open("/dev/null", O_WRONLY), in = open("/dev/zero", O_RDONLY);
    if (write(out, bytes, sizeof bytes) < 0 || read(in, bytes, sizeof bytes / 2) < 0) _exit(1);
    return close(out), close(in), NULL;
}

int main(void) {
    prctl(PR_SET_NAME, "a) 1 (b");
    rest();
    char *pages = mmap(NULL, 16384 * 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(pages, 16384 * 4096, MADV_NOHUGEPAGE);
    memset(pages, 1, 16384 * 4096);
    pthread_t thread;
    for (int i = 0; i < 200; i++) pthread_create(&thread, NULL, input_and_output, NULL), usleep(500), pthread_join(thread, NULL);
    while (clock() < CLOCKS_PER_SEC / 2) continue;
    rest();
}
