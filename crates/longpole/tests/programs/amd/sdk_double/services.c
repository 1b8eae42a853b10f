/* The SDK's life, names, agents, contexts and buffers. */
#include "double.h"

Line *script;
Context contexts[8];
Subscriber subscribers[64];
Buffer *buffer_of_kind[64], *sample_buffer;
static Buffer buffers[8];
static int context_count, buffer_count, state, opener;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static rocprofiler_tool_configure_result_t *tools[2];
static rocprofiler_internal_thread_library_cb_t before_thread, after_thread;
enum { NEW, INITIALISING, RUNNING, ENDED };

__attribute__((constructor)) static void read_script(void) {
    FILE *file = fopen(getenv("SDK_SCRIPT"), "r");
    size_t count = 0, room = 0;
    script = calloc(1 << 18, sizeof *script);
    for (char *text = NULL; getline(&text, &room, file) > 0; text = NULL) {
        char **words = script[count++].words = calloc(strlen(text) / 2 + 2, sizeof *words);
        for (text[strcspn(text, "\n")] = 0; text;) *words++ = strsep(&text, "\t");
    }
    fclose(file);
}

Line *find(const char *command, Line *line) {
    for (line = line ? line + 1 : script; line->words; line++)
        if (IS(line->words[0], command)) return line;
    return NULL;
}

#define BOTH(name) {#name, {R(CALLBACK_TRACING_##name), R(BUFFER_TRACING_##name)}}
static const struct { const char *name; int numbers[2]; } KINDS[] = {
    BOTH(HSA_CORE_API), BOTH(HSA_AMD_EXT_API), BOTH(HSA_IMAGE_EXT_API), BOTH(HSA_FINALIZE_EXT_API), BOTH(HIP_RUNTIME_API),
    BOTH(HIP_COMPILER_API), BOTH(MEMORY_COPY), BOTH(KERNEL_DISPATCH), BOTH(SCRATCH_MEMORY), BOTH(RCCL_API),
    BOTH(MEMORY_ALLOCATION), BOTH(ROCDECODE_API), {"CODE_OBJECT", {R(CALLBACK_TRACING_CODE_OBJECT)}},
#ifndef SDK_0_6
    BOTH(ROCJPEG_API),
#endif
};

static int kind_at(size_t place, int of_buffers) {
    int kind = KINDS[place].numbers[of_buffers];
#ifdef SDK_0_6
    /* It has a kind for page migration there. */
    kind += of_buffers && kind >= 12;
#endif
    return kind;
}

int kind_number(int of_buffers, const char *name) {
    for (size_t i = 0; i < COUNT(KINDS); i++)
        if (IS(KINDS[i].name, name)) return kind_at(i, of_buffers);
    return 0;
}

static const char *kind_name(int of_buffers, int kind) {
    for (size_t i = 0; i < COUNT(KINDS); i++)
        if (kind && kind_at(i, of_buffers) == kind) return KINDS[i].name;
    return "NONE";
}

/* A kind's operations are the words of its `operations` line, so their numbers are those of no release. */
static char **operations_of(const char *kind) {
    static char *none[1], *objects[] = {"CODE_OBJECT_NONE", "CODE_OBJECT_LOAD", "CODE_OBJECT_DEVICE_KERNEL_SYMBOL_REGISTER", NULL};
    if (IS(kind, "CODE_OBJECT")) return objects;
    for (Line *line = script; line->words && IS(line->words[0], "operations"); line++)
        if (IS(line->words[1], kind)) return line->words + 2;
    return none;
}

int operation_number(const char *kind, const char *name) {
    char **names = operations_of(kind);
    for (int i = 0; names[i]; i++)
        if (IS(names[i], name)) return i;
    return 999;
}

#define NAMES(family, of_buffers) \
    Status rocprofiler_iterate_##family##_tracing_kinds(int (*visit)(int, void *), void *data) { \
        for (int kind = 0; kind < 32; kind++) visit(kind, data); \
        return 0; \
    } \
    Status rocprofiler_query_##family##_tracing_kind_name(int kind, const char **name, uint64_t *length) { \
        return *length = strlen(*name = kind_name(of_buffers, kind)), 0; \
    } \
    Status rocprofiler_iterate_##family##_tracing_kind_operations(int kind, int (*visit)(int, int, void *), void *data) { \
        for (int i = 0; operations_of(kind_name(of_buffers, kind))[i]; i++) visit(kind, i, data); \
        return 0; \
    } \
    Status rocprofiler_query_##family##_tracing_kind_operation_name(int kind, int operation, const char **name, uint64_t *length) { \
        return *length = strlen(*name = operations_of(kind_name(of_buffers, kind))[operation]), 0; \
    }
NAMES(callback, 0)
NAMES(buffer, 1)

/* `version MAJOR MINOR` */
Status rocprofiler_get_version(uint32_t *major, uint32_t *minor, uint32_t *patch) {
#ifdef SDK_0_6
    *major = 0, *minor = 6, *patch = 0;
#else
    *major = 1, *minor = 2, *patch = 1;
#endif
    EACH(line, "version") *major = number(line->words[1]), *minor = number(line->words[2]);
    return 0;
}

/* `refuse FUNCTION STATUS_NAME`. Such a status is 100 and the number of its line. */
const char *rocprofiler_get_status_name(Status status) {
    if (status >= 100) return script[status - 100].words[2];
    return status == R(STATUS_ERROR_CONFIGURATION_LOCKED) ? "ROCPROFILER_STATUS_ERROR_CONFIGURATION_LOCKED" : "ROCPROFILER_STATUS_ERROR";
}

Status admit(const char *function) {
    EACH(line, "refuse") if (IS(line->words[1], function)) return 100 + (line - script);
    int is_locked = state != INITIALISING && (strstr(function, "_configure_") || strstr(function, "_buffer"));
    return is_locked ? R(STATUS_ERROR_CONFIGURATION_LOCKED) : 0;
}

/* `agent HANDLE NODE CPU|ARCHITECTURE` */
Status rocprofiler_query_available_agents(rocprofiler_agent_version_t version, rocprofiler_query_available_agents_cb_t visit, size_t size, void *data) {
    rocprofiler_agent_v0_t agents[32];
    const void *pointers[32];
    size_t count = 0;
    if (version != R(AGENT_INFO_VERSION_0) || size > sizeof *agents) return R(STATUS_ERROR_INCOMPATIBLE_ABI);
    EACH(line, "agent") {
        char **word = line->words;
        agents[count] = (rocprofiler_agent_v0_t){.size = sizeof *agents, .id = {number(word[1])}, .node_id = number(word[2]), .name = word[3],
            .type = IS(word[3], "CPU") ? R(AGENT_TYPE_CPU) : R(AGENT_TYPE_GPU), .product_name = "Stand-in", .runtime_visibility.hsa = 1};
        pointers[count] = &agents[count];
        count++;
    }
    return visit(version, pointers, count, data);
}

Status rocprofiler_create_context(uint64_t *context) { return *context ? R(STATUS_ERROR_CONTEXT_ID_NOT_ZERO) : (*context = ++context_count, 0); }
Status rocprofiler_start_context(uint64_t context) { return contexts[context].is_started = 1, 0; }

Status rocprofiler_configure_external_correlation_id_request_service(rocprofiler_context_id_t context,
        const rocprofiler_external_correlation_id_request_kind_t *kinds, size_t count, rocprofiler_external_correlation_id_request_cb_t request, void *data) {
    while (count--) contexts[context.handle].requests |= 1u << kinds[count];
    return contexts[context.handle].request = request, 0;
}

AsyncId correlate(uint64_t context, int request, uint64_t internal) {
    AsyncId id = {internal};
    if (contexts[context].requests >> request & 1)
        contexts[context].request(gettid(), (rocprofiler_context_id_t){context}, request, 0, internal, &id.external, NULL);
    return id;
}

Status rocprofiler_configure_callback_tracing_service(rocprofiler_context_id_t context, rocprofiler_callback_tracing_kind_t kind,
        const rocprofiler_tracing_operation_t *operations, size_t count, rocprofiler_callback_tracing_cb_t call, void *data) {
    ADMIT();
    subscribers[kind] = (Subscriber){(void *)call, data};
    memset(subscribers[kind].wants, !count, sizeof subscribers->wants);
    while (count--) subscribers[kind].wants[operations[count]] = 1;
    return 0;
}

Buffer *buffer_with(uint64_t id) { return &buffers[id]; }

Status rocprofiler_create_buffer(rocprofiler_context_id_t context, size_t size, size_t watermark, rocprofiler_buffer_policy_t policy,
        rocprofiler_buffer_tracing_cb_t read, void *data, rocprofiler_buffer_id_t *id) {
    ADMIT();
    if (policy != R(BUFFER_POLICY_LOSSLESS) || watermark > size) return R(STATUS_ERROR_INVALID_ARGUMENT);
    buffers[id->handle = ++buffer_count] = (Buffer){context.handle, 0, read, calloc(1 << 18, sizeof(void *))};
    return 0;
}

Status rocprofiler_configure_buffer_tracing_service(rocprofiler_context_id_t context, rocprofiler_buffer_tracing_kind_t kind,
        const rocprofiler_tracing_operation_t *operations, size_t count, rocprofiler_buffer_id_t id) {
    ADMIT();
    return buffer_of_kind[kind] = &buffers[id.handle], 0;
}

void append(Buffer *buffer, uint32_t category, uint32_t kind, const void *record, size_t size) {
    rocprofiler_record_header_t *header = malloc(sizeof *header);
    *header = (rocprofiler_record_header_t){.category = category, .kind = kind, .payload = memcpy(malloc(size), record, size)};
    pthread_mutex_lock(&lock);
    if (contexts[buffer->context].is_started) buffer->headers[buffer->count++] = header;
    pthread_mutex_unlock(&lock);
}

/* The latest first. */
static void *deliver(void *argument) {
    Buffer *buffer = argument;
    for (size_t low = 0, high = buffer->count - 1; low < high; low++, high--) {
        rocprofiler_record_header_t *header = buffer->headers[low];
        buffer->headers[low] = buffer->headers[high], buffer->headers[high] = header;
    }
    buffer->read((rocprofiler_context_id_t){buffer->context}, (rocprofiler_buffer_id_t){buffer - buffers}, buffer->headers, buffer->count, NULL, buffer->dropped);
    buffer->count = 0;
    return NULL;
}

Status rocprofiler_flush_buffer(rocprofiler_buffer_id_t id) {
    pthread_t thread;
    if (state == ENDED) abort();
    pthread_mutex_lock(&lock);
    if (buffers[id.handle].count) {
        before_thread(R(LIBRARY), NULL);
        pthread_create(&thread, NULL, deliver, &buffers[id.handle]);
        after_thread(R(LIBRARY), NULL);
        pthread_join(thread, NULL);
    }
    pthread_mutex_unlock(&lock);
    return 0;
}

Status rocprofiler_at_internal_thread_create(rocprofiler_internal_thread_library_cb_t before, rocprofiler_internal_thread_library_cb_t after, int libraries, void *data) {
    return before_thread = before, after_thread = after, 0;
}

static void finalise(void) {
    /* As the real one crashes on its parent's queues. */
    if (opener && opener != getpid()) abort();
    for (size_t i = 0; i < COUNT(tools); i++)
        if (tools[i] && tools[i]->finalize) tools[i]->finalize(tools[i]->tool_data);
    state = ENDED;
}

#pragma weak rocprofiler_configure
static void initialise(rocprofiler_configure_func_t forced) {
    rocprofiler_configure_func_t clients[] = {forced, rocprofiler_configure};
    state = INITIALISING;
    atexit(finalise);
    for (size_t i = 0; i < COUNT(tools); i++)
        if (clients[i]) tools[i] = clients[i](10201, "1.2.1", i, &(rocprofiler_client_id_t){0});
    for (size_t i = 0; i < COUNT(tools); i++)
        if (tools[i] && tools[i]->initialize) tools[i]->initialize(NULL, tools[i]->tool_data);
    state = RUNNING;
}

Status rocprofiler_force_configure(rocprofiler_configure_func_t configure) {
    if (state != NEW) return R(STATUS_ERROR_CONFIGURATION_LOCKED);
    setenv("ROCPROFILER_REGISTER_FORCE_LOAD", "1", 1);
    return initialise(configure), 0;
}

int rocprofiler_set_api_table(const char *name) {
    if (state == NEW) initialise(NULL);
    if (IS(name, "hsa")) opener = getpid();
    return 0;
}
