/* Counters and PC samples. */
#include "double.h"

#ifdef SDK_0_6
#define rocprofiler_create_counter_config rocprofiler_create_profile_config
#endif

static void (*on_dispatch)(Counted, uint64_t *, rocprofiler_user_data_t *, void *);
static void (*on_counts)(Counted, rocprofiler_counter_record_t *, size_t, rocprofiler_user_data_t, void *);
static uint64_t counting_context, configs[32][64], config_count;
static int is_stochastic;
enum { MOST_INSTANCES = 128 };

/* `counter NAME BLOCK EXPRESSION [INSTANCES]`. Its id is the number of its line. One whose block is `extra` must be in the extra definitions. */
static char *extra_definitions = "";

static size_t instances_of(uint64_t id) { return script[id].words[4] ? number(script[id].words[4]) : 4; }

/* `slots BLOCK COUNT`. */
static size_t slots_of(const char *block) {
    EACH(line, "slots") if (IS(line->words[1], block)) return number(line->words[2]);
    return 5;
}

Status rocprofiler_load_counter_definition(const char *yaml, size_t size, rocprofiler_counter_flag_t flags) {
    return flags == R(COUNTER_FLAG_APPEND_DEFINITION) ? (extra_definitions = strndup(yaml, size), 0) : R(STATUS_ERROR);
}

Status rocprofiler_iterate_agent_supported_counters(uint64_t agent, Status (*visit)(uint64_t, uint64_t *, size_t, void *), void *data) {
    uint64_t ids[1024], count = 0;
    EACH(line, "counter") if (!IS(line->words[2], "extra") || strstr(extra_definitions, line->words[1])) ids[count++] = line - script;
    return visit(agent, ids, count, data);
}

Status rocprofiler_query_counter_info(uint64_t id, rocprofiler_counter_info_version_id_t version, void *out) {
    typedef struct { uint64_t id; const char *name, *description, *block, *expression; uint8_t flags; } Info;
    char **word = script[id].words;
    *(Info *)out = (Info){id, word[1], "What it counts", word[2], word[3]};
    return version == R(COUNTER_INFO_VERSION_0) ? 0 : R(STATUS_ERROR_INCOMPATIBLE_ABI);
}

Status rocprofiler_iterate_counter_dimensions(uint64_t id, Status (*visit)(uint64_t, rocprofiler_counter_record_dimension_info_t *, size_t, void *), void *data) {
    return visit(id, &(rocprofiler_counter_record_dimension_info_t){.name = "DIMENSION_INSTANCE", .instance_size = instances_of(id), .id = 7}, 1, data);
}

Status rocprofiler_query_record_counter_id(uint64_t instance, uint64_t *id) { return *id = instance / MOST_INSTANCES, 0; }
Status rocprofiler_query_record_dimension_position(uint64_t instance, uint64_t dimension, size_t *place) { return *place = instance % MOST_INSTANCES, 0; }

Status rocprofiler_create_counter_config(uint64_t agent, uint64_t *ids, size_t count, uint64_t *config) {
    for (size_t i = 0, taken = 0; i < count; i++, taken = 0) {
        const char *block = script[ids[i]].words[2];
        for (size_t j = 0; j < count; j++) taken += IS(script[ids[j]].words[2], block);
        if (taken > slots_of(block)) return admit("too many counters") ?: R(STATUS_ERROR);
    }
    memcpy(configs[*config = ++config_count], ids, count * sizeof *ids);
    return 0;
}

Status rocprofiler_configure_callback_dispatch_counting_service(uint64_t context, void *dispatch, void *unused, void *counts, void *also_unused) {
    ADMIT();
    counting_context = context, on_dispatch = dispatch, on_counts = counts;
    return 0;
}

/* The text lists a value for each instance, or is the total of four. Halves and quarters of a total add up to it exactly. */
static double value_of(const char *text, size_t instance) {
    static const double SHARES[] = {0.25, 0, 0.5, 0.25};
    if (!strchr(text, ',')) return atof(text) * SHARES[instance];
    while (instance--) text = strchr(text, ',') + 1;
    return atof(text);
}

/* `values` are names, each with its text. */
void count_dispatch(rocprofiler_buffer_tracing_kernel_dispatch_record_t *kernel, char **values) {
    if (!contexts[counting_context].is_started) return;
    AsyncId id = correlate(counting_context, R(EXTERNAL_CORRELATION_REQUEST_KERNEL_DISPATCH), kernel->correlation_id.internal);
    Counted counted = {sizeof counted, id, .info = kernel->dispatch_info};
    rocprofiler_counter_record_t records[COUNT(*configs) * MOST_INSTANCES];
    rocprofiler_user_data_t user_data = {0};
    uint64_t config = 0, count = 0;
    on_dispatch(counted, &config, &user_data, NULL);
    for (size_t instance = MOST_INSTANCES; instance--;)
        for (uint64_t *counter = configs[config]; *counter; counter++)
            for (char **value = values; *value && instance < instances_of(*counter); value += 2)
                if (IS(value[0], script[*counter].words[1]))
                    records[count++] = (rocprofiler_counter_record_t){.id = *counter * MOST_INSTANCES + instance, .counter_value = value_of(value[1], instance)};
    counted.start = kernel->start_timestamp, counted.end = kernel->end_timestamp;
    if (count) on_counts(counted, records, count, user_data, NULL);
}

typedef struct { uint64_t size; rocprofiler_pc_sampling_method_t method; rocprofiler_pc_sampling_unit_t unit; uint64_t least, most, flags; } Offer;

Status rocprofiler_query_pc_sampling_agent_configurations(uint64_t agent, Status (*visit)(Offer *, size_t, void *), void *data) {
    Offer offers[] = {{sizeof(Offer), R(PC_SAMPLING_METHOD_HOST_TRAP), R(PC_SAMPLING_UNIT_TIME), 1, 1000000},
                      {sizeof(Offer), R(PC_SAMPLING_METHOD_STOCHASTIC), R(PC_SAMPLING_UNIT_CYCLES), 256, 1 << 30, 1}};
    ADMIT();
    return getenv("ROCPROFILER_PC_SAMPLING_BETA_ENABLED") ? visit(offers, COUNT(offers), data) : R(STATUS_ERROR_NOT_IMPLEMENTED);
}

Status rocprofiler_configure_pc_sampling_service(uint64_t context, uint64_t agent, int method, int unit, uint64_t interval, uint64_t buffer, int flags) {
    ADMIT();
    if (context == counting_context) return R(STATUS_ERROR_CONTEXT_CONFLICT);
    is_stochastic = method == R(PC_SAMPLING_METHOD_STOCHASTIC), sample_buffer = buffer_with(buffer);
    return 0;
}

/* A type or a reason is a place in the script's one line `types NAME...` or `reasons NAME...`. */
const char *rocprofiler_get_pc_sampling_instruction_type_name(int type) { return find("types", NULL)->words[1 + type]; }
const char *rocprofiler_get_pc_sampling_instruction_not_issued_reason_name(int reason) { return find("reasons", NULL)->words[1 + reason]; }

/* `sample OBJECT OFFSET TIME MASK DISPATCH CORRELATION [ISSUED TYPE REASON WAVES]`, or `sample` for an invalid one. */
void play_sample(char **word) {
    if (!sample_buffer) return;
    if (!word[1]) return append(sample_buffer, R(BUFFER_CATEGORY_PC_SAMPLING), R(PC_SAMPLING_RECORD_INVALID_SAMPLE), &(uint64_t){8}, 8);
    AsyncId id = correlate(sample_buffer->context, R(EXTERNAL_CORRELATION_REQUEST_KERNEL_DISPATCH), number(word[6]));
#define COMMON .size = sizeof record, .object = number(word[1]), .offset = number(word[2]), .time = number(word[3]), .mask = number(word[4]), .dispatch = number(word[5]), .id = id
    if (is_stochastic) {
        Stochastic record = {COMMON, .issued = number(word[7]), .type = number(word[8]), .reason = number(word[9]), .waves = number(word[10]), .arbiter = 0xfffffff};
        append(sample_buffer, R(BUFFER_CATEGORY_PC_SAMPLING), R(PC_SAMPLING_RECORD_STOCHASTIC_V0_SAMPLE), &record, sizeof record);
    } else {
        HostTrap record = {COMMON};
        int kind = R(PC_SAMPLING_RECORD_HOST_TRAP_V0_SAMPLE);
#ifdef SDK_0_6
        kind = 1;
#endif
        append(sample_buffer, R(BUFFER_CATEGORY_PC_SAMPLING), kind, &record, sizeof record);
    }
}
