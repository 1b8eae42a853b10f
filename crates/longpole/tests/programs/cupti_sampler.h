/* The stand-in for libcupti's PC sampling. It is as strict about order and sizes as CUPTI's documents are. */
#include <cupti_pcsampling.h>
#include <pthread.h>
#include <stdio.h>

#define STALLED "smsp__pcsamp_warps_issue_stalled_"
enum { TOTAL = 10, SELECTED, MEMORY_WAIT, MEMORY_WAIT_NOT_ISSUED, BARRIER, AFTER_REASONS, REASONS = AFTER_REASONS - TOTAL };
static const char *const reason_names[REASONS] = {
    "smsp__pcsamp_sample_count", STALLED "selected", STALLED "long_scoreboard", STALLED "long_scoreboard_not_issued", STALLED "barrier"};

/* The GPU's samples, with those that were handed over before them. */
static struct sampled { const char *cubin, *function; uint64_t offset; uint32_t issued, memory, barrier; } sampled[10000];
static size_t sampled_count, handed_over, decoded;
static uint64_t dropped_samples;
static pthread_mutex_t sampler_lock = PTHREAD_MUTEX_INITIALIZER;
static CUpti_PCSamplingData *configured;
static CUcontext sampled_context;
static int starts_and_stops, is_started;

#define NEED(condition) if (!(condition)) return CUPTI_ERROR_INVALID_PARAMETER
#define TAKES(type) NEED(p->size == type##Size && !p->pPriv && p->ctx == sampled_context)

static uint64_t checksum(const char *cubin) { return 1000 + cubin[0]; }

static void hand_over(CUpti_PCSamplingData *data, size_t end) {
    for (data->totalNumPcs = 0; handed_over < end && data->totalNumPcs < data->collectNumPcs;) {
        struct sampled *it = &sampled[handed_over++];
        CUpti_PCSamplingPCData *pc = &data->pPcData[data->totalNumPcs++];
        pc->cubinCrc = checksum(it->cubin), pc->pcOffset = it->offset, pc->functionName = (char *)it->function, pc->stallReasonCount = REASONS;
        uint32_t counts[REASONS] = {it->issued + it->memory + it->barrier, it->issued, it->memory, it->memory / 2, it->barrier};
        for (int i = 0; i < REASONS; i++) pc->stallReason[i] = (CUpti_PCSamplingStallReason){TOTAL + i, counts[i]};
    }
    configured->remainingNumPcs = data->remainingNumPcs = end - handed_over;
}

CUptiResult cuptiPCSamplingEnable(CUpti_PCSamplingEnableParams *p) {
    if (getenv("DENIED")) return CUPTI_ERROR_INSUFFICIENT_PRIVILEGES;
    if (sampled_context) return CUPTI_ERROR_INVALID_OPERATION;
    sampled_context = p->ctx;
    TAKES(CUpti_PCSamplingEnableParams);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiPCSamplingDisable(CUpti_PCSamplingDisableParams *p) {
    TAKES(CUpti_PCSamplingDisableParams);
    hand_over(configured, sampled_count);
    sampled_context = NULL;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiPCSamplingStart(CUpti_PCSamplingStartParams *p) {
    TAKES(CUpti_PCSamplingStartParams);
    NEED(starts_and_stops && !is_started++);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiPCSamplingStop(CUpti_PCSamplingStopParams *p) {
    TAKES(CUpti_PCSamplingStopParams);
    NEED(starts_and_stops && is_started--);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiPCSamplingGetNumStallReasons(CUpti_PCSamplingGetNumStallReasonsParams *p) {
    TAKES(CUpti_PCSamplingGetNumStallReasonsParams);
    *p->numStallReasons = REASONS;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiPCSamplingGetStallReasons(CUpti_PCSamplingGetStallReasonsParams *p) {
    TAKES(CUpti_PCSamplingGetStallReasonsParams);
    NEED(p->numStallReasons == REASONS);
    for (int i = 0; i < REASONS; i++) p->stallReasonIndex[i] = TOTAL + i, strncpy(p->stallReasons[i], reason_names[i], CUPTI_STALL_REASON_STRING_SIZE);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiPCSamplingSetConfigurationAttribute(CUpti_PCSamplingConfigurationInfoParams *p) {
    TAKES(CUpti_PCSamplingConfigurationInfoParams);
    for (size_t i = 0; i < p->numAttributes; i++) {
        __auto_type value = p->pPCSamplingConfigurationInfo[i].attributeData;
#define ATTRIBUTE(name) break; case CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_##name
        switch (p->pPCSamplingConfigurationInfo[i].attributeType) {
        default: return CUPTI_ERROR_INVALID_PARAMETER;
        ATTRIBUTE(SAMPLING_PERIOD): printf("period %u\n", value.samplingPeriodData.samplingPeriod);
        ATTRIBUTE(COLLECTION_MODE): NEED(value.collectionModeData.collectionMode == CUPTI_PC_SAMPLING_COLLECTION_MODE_CONTINUOUS);
        ATTRIBUTE(STALL_REASON): NEED(value.stallReasonData.stallReasonCount == REASONS && value.stallReasonData.pStallReasonIndex[1] == SELECTED);
        ATTRIBUTE(ENABLE_START_STOP_CONTROL): starts_and_stops = value.enableStartStopControlData.enableStartStopControl;
        ATTRIBUTE(SAMPLING_DATA_BUFFER): configured = value.samplingDataBufferData.samplingDataBuffer;
        }
    }
    NEED(configured->size == sizeof *configured && configured->pPcData[1].size == sizeof *configured->pPcData);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiPCSamplingGetData(CUpti_PCSamplingGetDataParams *p) {
    TAKES(CUpti_PCSamplingGetDataParams);
    CUpti_PCSamplingData *data = p->pcSamplingData;
    pthread_mutex_lock(&sampler_lock);
    hand_over(data, decoded);
    data->droppedSamples = dropped_samples, dropped_samples = 0;
    pthread_mutex_unlock(&sampler_lock);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiGetCubinCrc(CUpti_GetCubinCrcParams *p) {
    NEED(p->size == CUpti_GetCubinCrcParamsSize && p->cubinSize == strlen(p->cubin) + 1);
    p->cubinCrc = checksum(p->cubin);
    return CUPTI_SUCCESS;
}

/* Each line has two instructions of 16 bytes. */
CUptiResult cuptiGetSassToSourceCorrelation(CUpti_GetSassToSourceCorrelationParams *p) {
    NEED(p->size == CUpti_GetSassToSourceCorrelationParamsSize && p->cubinSize == strlen(p->cubin) + 1 && strstr(p->cubin, p->functionName));
    p->lineNumber = 1 + p->pcOffset / 32, p->dirName = strdup("/src"), p->fileName = strdup("hot.cu");
    return CUPTI_SUCCESS;
}
