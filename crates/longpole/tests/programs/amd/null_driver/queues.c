/* Two threads serve all queues, so that a long copy delays no kernel. They poll: a doorbell is a plain store. */
#include <errno.h>
#include <pthread.h>
#include <sys/prctl.h>
#include "driver.h"

enum { QUEUES_PER_ENGINE = 64, BUSY_POLL_NS = 40000, IDLE_POLL_NS = 250000, IDLE_AFTER_NS = 20000000 };

static struct engine {
    uint32_t mutex, queues_used;
    bool started;
    struct queue queues[QUEUES_PER_ENGINE];
} compute, dma;

static void forget(void) {
    compute.mutex = compute.queues_used = compute.started = 0;
    dma.mutex = dma.queues_used = dma.started = 0;
}

__attribute__((constructor)) static void forget_at_fork(void) { pthread_atfork(NULL, NULL, forget); }

static void *serve(void *argument) {
    struct engine *engine = argument;
    prctl(PR_SET_NAME, "null driver");
    prctl(PR_SET_TIMERSLACK, 1);
    for (uint64_t busy_at = now();;) {
        lock(&engine->mutex);
        for (struct queue *queue = engine->queues; queue < engine->queues + engine->queues_used; queue++)
            if (queue->ring && (engine == &compute ? advance_compute : advance_dma)(queue)) busy_at = now();
        unlock(&engine->mutex);
        sleep_while(&(uint32_t){0}, 0, now() - busy_at < IDLE_AFTER_NS ? BUSY_POLL_NS : IDLE_POLL_NS);
    }
    return NULL;
}

int create_queue(struct kfd_ioctl_create_queue_args *request) {
    struct engine *engine = request->queue_type == KFD_IOC_QUEUE_TYPE_COMPUTE_AQL ? &compute : &dma;
    lock(&engine->mutex);
    uint32_t slot = 0;
    while (slot < engine->queues_used && engine->queues[slot].ring) slot++;
    if (slot < QUEUES_PER_ENGINE) {
        engine->queues[slot] = (struct queue){(char *)request->ring_base_address, request->ring_size,
                                              (uint64_t *)request->read_pointer_address, (uint64_t *)request->write_pointer_address};
        if (slot == engine->queues_used) engine->queues_used++;
    }
    if (!engine->started) start_thread(serve, engine);
    engine->started = true;
    unlock(&engine->mutex);
    request->queue_id = slot + (engine == &dma ? QUEUES_PER_ENGINE : 0);
    request->doorbell_offset = request->queue_id * sizeof(uint64_t);
    return slot < QUEUES_PER_ENGINE ? 0 : ENOMEM;
}

int destroy_queue(uint32_t id) {
    struct engine *engine = id < QUEUES_PER_ENGINE ? &compute : &dma;
    lock(&engine->mutex);
    engine->queues[id % QUEUES_PER_ENGINE].ring = NULL;
    unlock(&engine->mutex);
    return 0;
}
