/* A preloaded stand-in for AMD's kernel driver, KFD, on which the real HIP and HSA runtimes find gfx90a GPUs.
 * Kernels take time and are not executed. That includes HIP's own, so memsets and the copies that it does with
 * a kernel move nothing. Copies by the DMA engines move real bytes.
 *
 *   NULL_DRIVER_GPUS       1 (the default) or 2
 *   NULL_DRIVER_KERNEL_US  how long every kernel takes; 200 by default */
#pragma once
#include <dlfcn.h>
#include <linux/kfd_ioctl.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define EXPORTED __attribute__((visibility("default")))
#define LOAD(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)
#define STORE(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELEASE)

/* The function past this library, and so past a profiler that was preloaded before it. */
#define NEXT(name) ({ \
    static __typeof__(name) *found; \
    if (!LOAD(found)) STORE(found, (__typeof__(name) *)dlsym(RTLD_NEXT, #name)); \
    LOAD(found); \
})

enum { FIRST_GPU_ID = 1001, NS_PER_SECOND = 1000000000 };

/* system.c. A GPU is no thread of the program, so these stay out of a profiler's sight. */
long setting(const char *variable, long otherwise);
int gpu_count(void);
uint64_t now(void);
void sleep_while(uint32_t *word, uint32_t value, uint64_t most_ns);
void wake_all(uint32_t *word);
void lock(uint32_t *mutex), unlock(uint32_t *mutex);
void start_thread(void *(*run)(void *), void *argument);

/* memory.c. Functions that answer an ioctl return 0 or an error number. */
enum { DOORBELL_BYTES = 8192 };
int open_device(void);
bool is_device(int fd);
int allocate(struct kfd_ioctl_alloc_memory_of_gpu_args *), release(uint64_t handle);
uint64_t available_memory(uint32_t gpu_id);
uint64_t offset_in_device(uint64_t handle);
int map_at(uint64_t handle, uint64_t offset, uint64_t bytes, uint64_t address);
void *host_address(uint64_t gpu_address);

/* events.c */
int create_event(struct kfd_ioctl_create_event_args *), destroy_event(uint32_t id);
int set_event(uint32_t id), reset_event(uint32_t id), wait_for_events(struct kfd_ioctl_wait_events_args *);

/* queues.c */
enum { LOOKAHEAD = 256 };
struct queue {
    char *ring;
    uint64_t ring_bytes, *read_index, *write_index;
    /* For compute queues: when the packets before `seen` were first there, and when the last one ended. */
    uint64_t seen, seen_at[LOOKAHEAD], free_at;
};
int create_queue(struct kfd_ioctl_create_queue_args *), destroy_queue(uint32_t id);

/* compute.c and dma.c. Each does what a queue has ready, without waiting, and says whether it had work. */
bool advance_compute(struct queue *), advance_dma(struct queue *);
