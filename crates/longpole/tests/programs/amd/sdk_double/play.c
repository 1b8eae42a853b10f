/* Plays calls, code objects and GPU work. */
#include "double.h"

typedef struct {
    Callback record;
    rocprofiler_user_data_t user_data;
    char **words;
    union { rocprofiler_callback_tracing_hip_api_data_t hip; struct { uint64_t size, arguments[9], result; } other; };
} Call;
static Call calls[16];
static int depth;

#define ARGUMENT(function, name) {#function, #name, offsetof(rocprofiler_hip_api_args_t, function.name), sizeof calls->hip.args.function.name}
static const struct { const char *function, *name; size_t offset, size; } ARGUMENTS[] = {
    ARGUMENT(hipGetDeviceCount, count), ARGUMENT(hipMalloc, ptr), ARGUMENT(hipMalloc, size), ARGUMENT(hipFree, ptr),
    ARGUMENT(hipMemset, dst), ARGUMENT(hipMemset, value), ARGUMENT(hipMemset, sizeBytes), ARGUMENT(hipStreamDestroy, stream),
    ARGUMENT(hipMemcpy, dst), ARGUMENT(hipMemcpy, src), ARGUMENT(hipMemcpy, sizeBytes), ARGUMENT(hipMemcpy, kind),
    ARGUMENT(hipLaunchKernel, function_address), ARGUMENT(hipLaunchKernel, numBlocks), ARGUMENT(hipLaunchKernel, dimBlocks),
    ARGUMENT(hipLaunchKernel, args), ARGUMENT(hipLaunchKernel, sharedMemBytes), ARGUMENT(hipLaunchKernel, stream),
    ARGUMENT(hipEventRecord, event), ARGUMENT(hipEventRecord, stream), ARGUMENT(hipStreamSynchronize, stream),
    ARGUMENT(hipStreamWaitEvent, event), ARGUMENT(hipStreamWaitEvent, stream),
    ARGUMENT(hipMemcpyAsync, stream), {"ncclAllReduce", "op", offsetof(AllReduce, op), 4}, {"ncclAllReduce", "stream", offsetof(AllReduce, stream), 8},
};

static void notify(Callback record, rocprofiler_user_data_t *user_data) {
    Subscriber *subscriber = &subscribers[record.kind];
    if (subscriber->wants[record.operation]) subscriber->call(record, user_data, subscriber->data);
}

static void put_argument(Call *call, const char *name, const char *text) {
    union { uint64_t word; uint32_t sizes[3]; } value = {number(text)};
    sscanf(text, "{z=%u, y=%u, x=%u}", &value.sizes[2], &value.sizes[1], &value.sizes[0]);
    if (IS(text, "DeviceToHost")) value.word = hipMemcpyDeviceToHost;
    for (size_t i = 0; i < COUNT(ARGUMENTS); i++)
        if (IS(ARGUMENTS[i].function, call->words[2]) && IS(ARGUMENTS[i].name, name))
            memcpy((char *)&call->hip.args + ARGUMENTS[i].offset, &value, ARGUMENTS[i].size);
}

/* `enter KIND FUNCTION CORRELATION [NAME MANGLED_TYPE VALUE]...` */
static void enter(char **word) {
    static hipStream_t created;
    Call *call = &calls[depth++];
    *call = (Call){.words = word, .record = {.thread_id = gettid(), .correlation_id.internal = number(word[3]), .kind = kind_number(0, word[1]),
        .operation = operation_number(word[1], word[2]), .phase = R(CALLBACK_PHASE_ENTER), .payload = &call->hip}};
    call->hip.size = strstr(word[1], "HIP") ? sizeof call->hip : sizeof call->other;
    for (char **argument = word + 4; *argument; argument += 3) put_argument(call, argument[0], argument[2]);
    if (IS(word[2], "hipStreamCreate") && word[4]) created = (hipStream_t)number(word[6]), call->hip.args.hipStreamCreate.stream = &created;
    notify(call->record, &call->user_data);
}

/* `exit RESULT` */
static void leave(char **word) {
    Call *call = &calls[depth - 1];
    if (strstr(call->words[1], "HIP")) call->hip.retval.hipError_t_retval = number(word[1]);
    else call->other.result = number(word[1]);
    call->record.phase = R(CALLBACK_PHASE_EXIT);
    notify(call->record, &call->user_data);
    depth--;
}

Status rocprofiler_iterate_callback_tracing_kind_operation_args(Callback record,
        int (*visit)(int, int, uint32_t, const void *, int, const char *, const char *, const char *, int, void *), int most_dereferences, void *data) {
    Call *call = &calls[depth - 1];
    if (record.payload != call->record.payload || most_dereferences) abort();
    if (IS(call->words[1], "RCCL_API")) return R(STATUS_ERROR_NOT_IMPLEMENTED);
    for (char **argument = call->words + 4; *argument; argument += 3)
        visit(record.kind, record.operation, 0, NULL, 0, argument[1], argument[0], argument[2], 0, data);
    return 0;
}

static void load_and_unload(int operation, void *payload) {
    Callback record = {.kind = R(CALLBACK_TRACING_CODE_OBJECT), .operation = operation, .payload = payload};
    for (record.phase = R(CALLBACK_PHASE_LOAD); record.phase <= R(CALLBACK_PHASE_UNLOAD); record.phase++)
        notify(record, &(rocprofiler_user_data_t){0});
}

/* `symbol KERNEL NAME VGPRS AGPRS SGPRS` */
static void symbol(char **word) {
    rocprofiler_callback_tracing_code_object_kernel_symbol_register_data_t data = {.size = sizeof data, .kernel_id = number(word[1]),
        .kernel_name = word[2], .arch_vgpr_count = number(word[3]), .accum_vgpr_count = number(word[4]), .sgpr_count = number(word[5])};
    load_and_unload(R(CODE_OBJECT_DEVICE_KERNEL_SYMBOL_REGISTER), &data);
}

/* `object ID AGENT URI [FILE]`. The file is in memory, but only meanwhile. */
static void object(char **word) {
    static char image[1 << 16];
    size_t size = word[4] ? fread(image, 1, sizeof image, fopen(word[4], "r")) : 0;
    rocprofiler_callback_tracing_code_object_load_data_t data = {.size = sizeof data, .code_object_id = number(word[1]),
        .agent_id = {number(word[2])}, .uri = word[3], .memory_base = (uint64_t)image, .memory_size = size};
    load_and_unload(R(CODE_OBJECT_LOAD), &data);
    memset(image, 0, sizeof image);
}

/* When each queue's work ends. `drain` waits for all of them. */
static uint64_t busy_until[16];

static uint64_t now(void) {
    struct timespec time;
    return clock_gettime(CLOCK_BOOTTIME, &time), time.tv_sec * 1000000000ull + time.tv_nsec;
}

static void drain(void) {
    for (size_t queue = 0; queue < COUNT(busy_until); queue++)
        while (now() < busy_until[queue]) usleep(100);
}

/* Work is `KIND OPERATION CORRELATION START END`, and then its kind's own words. A kernel may have `queued DURATION` for its times. */
static void work(char **word) {
    uint64_t n[24] = {0}, thread = gettid();
    for (size_t i = 2; word[i] && i < COUNT(n); i++) n[i] = number(word[i]);
    if (IS(word[3], "queued")) n[3] = now() > busy_until[n[6]] ? now() : busy_until[n[6]], busy_until[n[6]] = n[4] += n[3];
    int kind = kind_number(1, word[0]), operation = operation_number(word[0], word[1]);
    Buffer *buffer = buffer_of_kind[kind];
#define ID(request) correlate(buffer ? buffer->context : 0, R(EXTERNAL_CORRELATION_REQUEST_##request), n[2])
#define HOST_ID(request) {.internal = n[2], .external = ID(request).external}
#define APPEND() if (buffer) append(buffer, R(BUFFER_CATEGORY_TRACING), kind, &record, record.size)
    if (IS(word[0], "KERNEL_DISPATCH")) {
        /* AGENT QUEUE KERNEL DISPATCH SCRATCH SHARED WORKGROUP*3 GRID*3 [COUNTER VALUE]... */
        rocprofiler_buffer_tracing_kernel_dispatch_record_t record = {.size = sizeof record, .kind = kind, .operation = operation,
            .correlation_id = ID(KERNEL_DISPATCH), .thread_id = thread, .start_timestamp = n[3], .end_timestamp = n[4],
            .dispatch_info = {.size = 72, .agent_id = {n[5]}, .queue_id = {n[6]}, .kernel_id = n[7], .dispatch_id = n[8], .private_segment_size = n[9],
                .group_segment_size = n[10], .workgroup_size = {n[11], n[12], n[13]}, .grid_size = {n[14], n[15], n[16]}}};
        if (IS(word[1], "truncated")) record.size = 64;
        count_dispatch(&record, word + 17);
        APPEND();
    } else if (IS(word[0], "MEMORY_COPY")) {
        /* TO FROM BYTES */
        Copy record = {sizeof record, kind, operation, ID(MEMORY_COPY), thread, n[3], n[4], n[5], n[6], n[7], 0xd57, 0x50c};
#ifdef SDK_0_6
        record.size = offsetof(Copy, to_address);
#endif
        APPEND();
    } else if (IS(word[0], "MEMORY_ALLOCATION")) {
        /* AGENT ADDRESS BYTES */
        Allocation record = {sizeof record, kind, operation, HOST_ID(MEMORY_ALLOCATION), thread, n[3], n[4], n[5], n[6], n[7]};
        APPEND();
    } else {
        /* AGENT QUEUE FLAGS BYTES */
        Scratch record = {sizeof record, kind, operation, HOST_ID(SCRATCH_MEMORY), n[5], n[6], thread, n[3], n[4], n[7], n[8]};
#ifdef SDK_0_6
        record.size = offsetof(Scratch, bytes);
#endif
        APPEND();
    }
}

/* `act` does the commands that are the program's own. */
void double_play(void (*act)(char **)) {
    for (Line *line = script; line->words; line++) {
        char **word = line->words;
        if (IS(word[0], "enter")) enter(word);
        else if (IS(word[0], "exit")) leave(word);
        else if (IS(word[0], "symbol")) symbol(word);
        else if (IS(word[0], "object")) object(word);
        else if (IS(word[0], "drain")) drain();
        else if (IS(word[0], "sample")) play_sample(word);
        else if (IS(word[0], "dropped")) buffer_of_kind[R(BUFFER_TRACING_KERNEL_DISPATCH)]->dropped += number(word[1]);
        else if (kind_number(1, word[0])) work(word);
        else act(word);
    }
}
