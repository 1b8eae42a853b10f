/* Events, by which the GPU wakes the host's threads. */
#include <errno.h>
#include <pthread.h>
#include <string.h>
#include "driver.h"

enum { MOST_EVENTS = KFD_SIGNAL_EVENT_LIMIT };

/* A waiter says which age it saw last, so that several can wait for one event and none misses it. */
static struct event { bool used, is_signal, resets_itself, is_set; uint64_t age; } events[MOST_EVENTS];
static uint32_t mutex, changes;

static void forget(void) { memset(events, 0, sizeof events), mutex = 0; }

__attribute__((constructor)) static void forget_at_fork(void) { pthread_atfork(NULL, NULL, forget); }

int create_event(struct kfd_ioctl_create_event_args *request) {
    lock(&mutex);
    uint32_t id = 1;
    while (id < MOST_EVENTS && events[id].used) id++;
    if (id < MOST_EVENTS) events[id] = (struct event){true, request->event_type == KFD_IOC_EVENT_SIGNAL, request->auto_reset, .age = 1};
    unlock(&mutex);
    request->event_id = request->event_slot_index = request->event_trigger_data = id;
    /* Without a page the runtime gives its signals no mailbox, and then asks for no interrupts. */
    request->event_page_offset = 1;
    return id < MOST_EVENTS ? 0 : ENOMEM;
}

int destroy_event(uint32_t id) {
    lock(&mutex);
    events[id].used = false;
    unlock(&mutex);
    return 0;
}

int set_event(uint32_t id) {
    lock(&mutex);
    events[id].is_set = true, events[id].age++, changes++;
    unlock(&mutex);
    wake_all(&changes);
    return 0;
}

int reset_event(uint32_t id) {
    lock(&mutex);
    events[id].is_set = false;
    unlock(&mutex);
    return 0;
}

/* The age is the first word of a waiter's entry. Older headers have no name for it. */
static bool take(struct kfd_event_data *entry) {
    struct event *event = &events[entry->event_id];
    bool happened = event->is_set;
    if (event->resets_itself) event->is_set = false;
    uint64_t last_age;
    memcpy(&last_age, entry, sizeof last_age);
    if (!event->is_signal || !last_age) return happened;
    memcpy(entry, &event->age, sizeof event->age);
    return happened || last_age != event->age;
}

/* The runtimes never wait for all of several events. */
int wait_for_events(struct kfd_ioctl_wait_events_args *request) {
    uint64_t deadline = now() + request->timeout * 1000000ull;
    for (;;) {
        bool happened = false;
        lock(&mutex);
        for (uint32_t i = 0; i < request->num_events; i++) happened |= take((struct kfd_event_data *)request->events_ptr + i);
        uint32_t changes_seen = changes;
        unlock(&mutex);
        uint64_t time = now();
        request->wait_result = happened ? KFD_IOC_WAIT_RESULT_COMPLETE : KFD_IOC_WAIT_RESULT_TIMEOUT;
        if (happened || time >= deadline) return 0;
        sleep_while(&changes, changes_seen, deadline - time);
    }
}
