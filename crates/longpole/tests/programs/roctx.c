#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

void roctxMarkA(const char *), roctxRangeStop(uint64_t);
int roctxRangePushA(const char *), roctxRangePop(void);
uint64_t roctxRangeStartA(const char *);

static void *stop(void *id) { usleep(20000); roctxRangeStop((uint64_t)id); return NULL; }

int main(void) {
    static char huge[100001];
    pthread_t thread;
    pthread_create(&thread, NULL, stop, (void *)roctxRangeStartA("across threads"));
    printf("%d", roctxRangePushA("epoch"));
    for (int i = 0; i < 3; i++) {
        printf(" %d", roctxRangePushA("step"));
        usleep(10000);
        roctxMarkA("checkpoint");
        printf(" %d", roctxRangePop());
    }
    printf(" %d\n", roctxRangePop());
    roctxMarkA("=1+1,\"quoted\"\n\033[31m\xff");
    roctxMarkA(memset(huge, 'x', sizeof huge - 1));
    pthread_join(thread, NULL);
}
