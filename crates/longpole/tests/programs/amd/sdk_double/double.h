/* A stand-in for rocprofiler-sdk that plays the script in $SDK_SCRIPT: a command on each line, with tabs between its words.
 * It is 1.2.1, on AMD's headers as triton ships them, or with -DSDK_0_6 the SDK of ROCm 6.4. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* triton's SDK headers are newer than its HIP headers. */
typedef struct hipArrayMemoryRequirements hipArrayMemoryRequirements;
struct hsa_agent_s;
#include <rocprofiler-sdk/agent.h>
#include <rocprofiler-sdk/buffer.h>
#include <rocprofiler-sdk/buffer_tracing.h>
#include <rocprofiler-sdk/callback_tracing.h>
#include <rocprofiler-sdk/external_correlation.h>
#include <rocprofiler-sdk/internal_threading.h>
#include <rocprofiler-sdk/registration.h>

#define R(name) ROCPROFILER_##name
#define COUNT(array) (sizeof(array) / sizeof *(array))
#define IS(word, text) (!strcmp(word, text))
typedef rocprofiler_status_t Status;
typedef rocprofiler_async_correlation_id_t AsyncId;

#ifdef SDK_0_6
typedef AsyncId HostId;
typedef struct { uint64_t context_id, thread_id; HostId correlation_id; int kind, operation, phase; void *payload; } Callback;
#else
typedef rocprofiler_correlation_id_t HostId;
typedef rocprofiler_callback_tracing_record_t Callback;
#endif

/* What triton's headers leave out. */
typedef struct { uint64_t size; int kind, operation; AsyncId id; uint64_t thread, start, end, to, from, bytes, to_address, from_address; } Copy;
typedef struct { uint64_t size; int kind, operation; HostId id; uint64_t thread, start, end, agent, address, bytes; } Allocation;
typedef struct { uint64_t size; int kind, operation; HostId id; uint64_t agent, queue, thread, start, end; int flags; uint64_t bytes; } Scratch;
typedef struct { const void *sendbuff; void *recvbuff; size_t count; int datatype, op; void *comm; hipStream_t stream; } AllReduce;
typedef struct { uint64_t size; AsyncId id; uint64_t start, end; rocprofiler_kernel_dispatch_info_t info; } Counted;
typedef struct { uint64_t size, hardware, object, offset, mask, time, dispatch; AsyncId id; uint32_t workgroup[4]; } HostTrap;
typedef struct {
    uint64_t size;
    uint8_t flags, wave, issued : 1, type : 5;
    uint64_t hardware, object, offset, mask;
    uint32_t workgroup[3], waves;
    uint64_t time, dispatch;
    AsyncId id;
    uint32_t reason : 4, arbiter : 28, memory;
} Stochastic;

typedef struct { char **words; } Line;
extern Line *script;
/* The next line after `line`, or from the start, that has this command. */
Line *find(const char *command, Line *line);
#define EACH(line, command) for (Line *line = find(command, NULL); line; line = find(command, line))
static inline uint64_t number(const char *word) { return strtoull(word, NULL, 0); }

/* Kinds and operations have their numbers by their names. */
int kind_number(int of_buffers, const char *name);
int operation_number(const char *kind, const char *name);

typedef struct { void (*call)(Callback, rocprofiler_user_data_t *, void *); void *data; char wants[1024]; } Subscriber;
typedef struct { uint64_t context, dropped; rocprofiler_buffer_tracing_cb_t read; rocprofiler_record_header_t **headers; size_t count; } Buffer;
typedef struct { int is_started; unsigned requests; rocprofiler_external_correlation_id_request_cb_t request; } Context;
extern Context contexts[];
extern Subscriber subscribers[];
extern Buffer *buffer_of_kind[], *sample_buffer;

/* Refuses as the script says, and outside a tool's initialisation. */
Status admit(const char *function);
#define ADMIT() do { Status refusal = admit(__func__); if (refusal) return refusal; } while (0)
void append(Buffer *buffer, uint32_t category, uint32_t kind, const void *record, size_t size);
Buffer *buffer_with(uint64_t id);
AsyncId correlate(uint64_t context, int request, uint64_t internal);

/* measurements.c */
void count_dispatch(rocprofiler_buffer_tracing_kernel_dispatch_record_t *kernel, char **values);
void play_sample(char **words);
