/* The queues of the DMA engines, which copy for real. Packets are words, with the operation in the first byte. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "driver.h"

enum { NOTHING = 0, COPY = 1, FENCE = 5, TRAP = 6, POLL = 8, ATOMIC_ADD = 10, FILL = 11, TIMESTAMP = 13 };
enum { RECTANGLE = 4 };

static uint32_t bits(uint32_t word, int first, int count) { return word >> first & ((1u << count) - 1); }

static uint64_t wide(const uint32_t *words) { return words[0] | (uint64_t)words[1] << 32; }

static void *pointer(const uint32_t *words) { return host_address(wide(words)); }

/* One side of a rectangular copy is five words: an address, a corner, and the pitches of rows and slices. */
static char *row_of(const uint32_t *side, uint64_t y, uint64_t z, int element_log2) {
    y += bits(side[2], 16, 14), z += bits(side[3], 0, 11);
    uint64_t element = bits(side[2], 0, 14) + y * (bits(side[3], 13, 19) + 1) + z * (bits(side[4], 0, 28) + 1);
    return (char *)pointer(side) + (element << element_log2);
}

static void copy_rectangle(const uint32_t *packet) {
    int element_log2 = bits(packet[0], 29, 3);
    for (uint32_t z = 0; z <= bits(packet[12], 0, 11); z++)
        for (uint32_t y = 0; y <= bits(packet[11], 16, 14); y++)
            memmove(row_of(packet + 6, y, z, element_log2), row_of(packet + 1, y, z, element_log2), (bits(packet[11], 0, 14) + 1) << element_log2);
}

static void fill(uint32_t *words, uint32_t value, uint32_t count) {
    while (count--) *words++ = value;
}

/* Returns the packet's length in words, or 0 if it has to wait. */
static int run(const uint32_t *packet) {
    switch (bits(packet[0], 0, 8)) {
    case NOTHING: return 1 + bits(packet[0], 16, 14);
    case COPY:
        if (bits(packet[0], 8, 8) == RECTANGLE) return copy_rectangle(packet), 13;
        return memmove(pointer(packet + 5), pointer(packet + 3), bits(packet[1], 0, 30) + 1), 7;
    case FENCE: return STORE(*(uint32_t *)pointer(packet + 1), packet[3]), 4;
    case TRAP: return set_event(packet[1]), 2;
    case POLL: {
        bool is_of_memory = bits(packet[0], 31, 1);
        return is_of_memory && (LOAD(*(uint32_t *)pointer(packet + 1)) & packet[4]) != packet[3] ? 0 : 6;
    }
    case ATOMIC_ADD: return __atomic_fetch_add((uint64_t *)pointer(packet + 1), wide(packet + 3), __ATOMIC_SEQ_CST), 8;
    case FILL: return fill(pointer(packet + 1), packet[3], bits(packet[4], 0, 22) / 4 + 1), 5;
    case TIMESTAMP: return STORE(*(uint64_t *)pointer(packet + 1), now()), 3;
    default: fprintf(stderr, "null driver: unknown DMA packet %#x\n", packet[0]), abort();
    }
}

bool advance_dma(struct queue *queue) {
    bool has_work = false;
    for (uint64_t index = *queue->read_index; index < LOAD(*queue->write_index);) {
        has_work = true;
        int words = run((uint32_t *)(queue->ring + index % queue->ring_bytes));
        if (!words) break;
        STORE(*queue->read_index, index += words * sizeof(uint32_t));
    }
    return has_work;
}
