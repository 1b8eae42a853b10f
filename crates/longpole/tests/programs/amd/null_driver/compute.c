/* Compute queues: the packets of one run in order, and queues run beside each other.
 * Times are reckoned, not read: however late this thread is woken, a kernel takes exactly its time, and one
 * that was already waiting follows the one before it at once. */
#include <hsa/amd_hsa_signal.h>
#include <hsa/hsa_ext_amd.h>
#include "driver.h"

enum { NS_BETWEEN_PACKETS = 1000 };

union packet {
    uint16_t header;
    hsa_kernel_dispatch_packet_t dispatch;
    hsa_barrier_and_packet_t barrier;
    hsa_amd_barrier_value_packet_t value_barrier;
};

static uint64_t kernel_ns;

__attribute__((constructor)) static void read_settings(void) { kernel_ns = setting("NULL_DRIVER_KERNEL_US", 200) * 1000; }

static union packet *packet_at(struct queue *queue, uint64_t index) {
    return (union packet *)(queue->ring + index * sizeof(union packet) % queue->ring_bytes);
}

static uint8_t type_of(union packet *packet) { return LOAD(packet->header); }

static int64_t value_of(hsa_signal_t signal) { return LOAD(((amd_signal_t *)signal.handle)->value); }

static bool holds(hsa_amd_barrier_value_packet_t *barrier) {
    if (!barrier->signal.handle) return true;
    int64_t value = value_of(barrier->signal) & barrier->mask;
    switch (barrier->cond) {
    case HSA_SIGNAL_CONDITION_EQ: return value == barrier->value;
    case HSA_SIGNAL_CONDITION_NE: return value != barrier->value;
    case HSA_SIGNAL_CONDITION_LT: return value < barrier->value;
    default: return value >= barrier->value;
    }
}

enum readiness { WAITING, RELEASED, INDEPENDENT };

static enum readiness readiness_of(union packet *packet) {
    uint8_t type = type_of(packet);
    if (type == HSA_PACKET_TYPE_VENDOR_SPECIFIC && packet->value_barrier.header.AmdFormat == HSA_AMD_PACKET_TYPE_BARRIER_VALUE)
        return holds(&packet->value_barrier) ? RELEASED : WAITING;
    if (type != HSA_PACKET_TYPE_BARRIER_AND && type != HSA_PACKET_TYPE_BARRIER_OR) return INDEPENDENT;
    int given = 0, done = 0;
    for (hsa_signal_t *signal = packet->barrier.dep_signal; signal < packet->barrier.dep_signal + 5; signal++)
        if (signal->handle) given++, done += !value_of(*signal);
    if (!given) return INDEPENDENT;
    return done >= (type == HSA_PACKET_TYPE_BARRIER_AND ? given : 1) ? RELEASED : WAITING;
}

static void complete(amd_signal_t *signal, uint64_t start, uint64_t end) {
    /* The signal may be gone as soon as its value has changed. */
    uint32_t event = signal->event_mailbox_ptr ? signal->event_id : 0;
    signal->start_ts = start, signal->end_ts = end;
    __atomic_fetch_sub(&signal->value, 1, __ATOMIC_SEQ_CST);
    if (event) set_event(event);
}

static void note_new_packets(struct queue *queue) {
    while (queue->seen < LOAD(*queue->write_index) && queue->seen - *queue->read_index < LOOKAHEAD &&
           queue->seen - *queue->read_index < queue->ring_bytes / sizeof(union packet) &&
           type_of(packet_at(queue, queue->seen)) != HSA_PACKET_TYPE_INVALID)
        queue->seen_at[queue->seen++ % LOOKAHEAD] = now();
}

static bool finish_first_packet(struct queue *queue) {
    uint64_t index = *queue->read_index;
    union packet *packet = packet_at(queue, index);
    enum readiness readiness = readiness_of(packet);
    if (readiness == WAITING) return false;
    uint64_t start = queue->seen_at[index % LOOKAHEAD];
    if (start < queue->free_at + NS_BETWEEN_PACKETS) start = queue->free_at + NS_BETWEEN_PACKETS;
    uint64_t end = start + (type_of(packet) == HSA_PACKET_TYPE_KERNEL_DISPATCH ? kernel_ns : 0), time = now();
    if (time < end) return false;
    if (readiness == RELEASED) end = time;

    /* Every kind of packet has its signal in the same place. */
    amd_signal_t *signal = (amd_signal_t *)packet->dispatch.completion_signal.handle;
    queue->free_at = end;
    STORE(packet->header, HSA_PACKET_TYPE_INVALID);
    STORE(*queue->read_index, index + 1);
    if (signal) complete(signal, start, end);
    return true;
}

bool advance_compute(struct queue *queue) {
    note_new_packets(queue);
    bool has_work = *queue->read_index < queue->seen;
    while (*queue->read_index < queue->seen && finish_first_packet(queue)) {}
    return has_work;
}
