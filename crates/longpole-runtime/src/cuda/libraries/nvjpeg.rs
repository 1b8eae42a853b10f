//! nvJPEG's functions, up to CUDA 13.0.

use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;

use longpole_spool::feature;
use longpole_spool::gpu::{Api, ValueKind};

use super::Library;
use crate::gpu::signatures::INT;

pub static NVJPEG: Library = Library {
    api: Api::Jpeg,
    feature: feature::JPEG_CALLS,
    prefix: "nvjpeg",
    known_by: "nvjpegCreateSimple",
    declarations: DECLARATIONS,
    types,
    is_loaded: AtomicBool::new(false),
    functions: OnceLock::new(),
};

/// Whatever the functions below take by value is a handle or an enum.
fn types(name: &str) -> Option<ValueKind> {
    const HANDLES: [&str; 7] =
        ["Handle_t", "State_t", "Params_t", "Stream_t", "Decoder_t", "Pinned_t", "Device_t"];
    Some(if HANDLES.iter().any(|end| name.ends_with(end)) { ValueKind::Pointer } else { INT })
}

const DECLARATIONS: &str = "
GetProperty GetCudartProperty: libraryPropertyType type; int* value
CreateSimple: nvjpegHandle_t* handle
Create: nvjpegBackend_t backend; nvjpegDevAllocator_t* dev_allocator; nvjpegHandle_t* handle
CreateEx: nvjpegBackend_t backend; nvjpegDevAllocator_t* dev_allocator; \
    nvjpegPinnedAllocator_t* pinned_allocator; unsigned int flags; nvjpegHandle_t* handle
CreateExV2: nvjpegBackend_t backend; nvjpegDevAllocatorV2_t* dev_allocator; \
    nvjpegPinnedAllocatorV2_t* pinned_allocator; unsigned int flags; nvjpegHandle_t* handle
Destroy: nvjpegHandle_t handle
SetDeviceMemoryPadding SetPinnedMemoryPadding: size_t padding; nvjpegHandle_t handle
GetDeviceMemoryPadding GetPinnedMemoryPadding: size_t* padding; nvjpegHandle_t handle
GetHardwareDecoderInfo: nvjpegHandle_t handle; unsigned int* num_engines; \
    unsigned int* num_cores_per_engine
GetHardwareEncoderInfo: nvjpegHandle_t handle; unsigned int* num_engines

JpegStateCreate: nvjpegHandle_t handle; nvjpegJpegState_t* jpeg_handle
JpegStateDestroy: nvjpegJpegState_t jpeg_handle
GetImageInfo: nvjpegHandle_t handle; const unsigned char* data; size_t length; int* nComponents; \
    nvjpegChromaSubsampling_t* subsampling; int* widths; int* heights
Decode: nvjpegHandle_t handle; nvjpegJpegState_t jpeg_handle; const unsigned char* data; \
    size_t length; nvjpegOutputFormat_t output_format; nvjpegImage_t* destination; \
    cudaStream_t stream
DecodeBatchedInitialize: nvjpegHandle_t handle; nvjpegJpegState_t jpeg_handle; int batch_size; \
    int max_cpu_threads; nvjpegOutputFormat_t output_format
DecodeBatchedPreAllocate: nvjpegHandle_t handle; nvjpegJpegState_t jpeg_handle; int batch_size; \
    int width; int height; nvjpegChromaSubsampling_t chroma_subsampling; \
    nvjpegOutputFormat_t output_format
DecodeBatchedParseJpegTables: nvjpegHandle_t handle; nvjpegJpegState_t jpeg_handle; \
    const unsigned char* data; size_t length
DecodeBatched: nvjpegHandle_t handle; nvjpegJpegState_t jpeg_handle; \
    const unsigned char* const* data; const size_t* lengths; nvjpegImage_t* destinations; \
    cudaStream_t stream
DecodeBatchedEx: nvjpegHandle_t handle; nvjpegJpegState_t jpeg_handle; \
    const unsigned char* const* data; const size_t* lengths; nvjpegImage_t* destinations; \
    nvjpegDecodeParams_t* decode_params; cudaStream_t stream
DecodeBatchedSupported: nvjpegHandle_t handle; nvjpegJpegStream_t jpeg_stream; int* is_supported
DecodeBatchedSupportedEx: nvjpegHandle_t handle; nvjpegJpegStream_t jpeg_stream; \
    nvjpegDecodeParams_t decode_params; int* is_supported

DecoderCreate: nvjpegHandle_t nvjpeg_handle; nvjpegBackend_t implementation; \
    nvjpegJpegDecoder_t* decoder_handle
DecoderDestroy: nvjpegJpegDecoder_t decoder_handle
DecoderJpegSupported: nvjpegJpegDecoder_t decoder_handle; nvjpegJpegStream_t jpeg_stream; \
    nvjpegDecodeParams_t decode_params; int* is_supported
DecoderStateCreate: nvjpegHandle_t nvjpeg_handle; nvjpegJpegDecoder_t decoder_handle; \
    nvjpegJpegState_t* decoder_state
DecodeJpeg: nvjpegHandle_t handle; nvjpegJpegDecoder_t decoder; nvjpegJpegState_t decoder_state; \
    nvjpegJpegStream_t jpeg_bitstream; nvjpegImage_t* destination; \
    nvjpegDecodeParams_t decode_params; cudaStream_t stream
DecodeJpegHost: nvjpegHandle_t handle; nvjpegJpegDecoder_t decoder; \
    nvjpegJpegState_t decoder_state; nvjpegDecodeParams_t decode_params; \
    nvjpegJpegStream_t jpeg_stream
DecodeJpegTransferToDevice: nvjpegHandle_t handle; nvjpegJpegDecoder_t decoder; \
    nvjpegJpegState_t decoder_state; nvjpegJpegStream_t jpeg_stream; cudaStream_t stream
DecodeJpegDevice: nvjpegHandle_t handle; nvjpegJpegDecoder_t decoder; \
    nvjpegJpegState_t decoder_state; nvjpegImage_t* destination; cudaStream_t stream

DecodeParamsCreate: nvjpegHandle_t handle; nvjpegDecodeParams_t* decode_params
DecodeParamsDestroy: nvjpegDecodeParams_t decode_params
DecodeParamsSetOutputFormat: nvjpegDecodeParams_t decode_params; nvjpegOutputFormat_t output_format
DecodeParamsSetROI: nvjpegDecodeParams_t decode_params; int offset_x; int offset_y; \
    int roi_width; int roi_height
DecodeParamsSetAllowCMYK: nvjpegDecodeParams_t decode_params; int allow_cmyk
DecodeParamsSetScaleFactor: nvjpegDecodeParams_t decode_params; nvjpegScaleFactor_t scale_factor
DecodeParamsSetExifOrientation: nvjpegDecodeParams_t decode_params; \
    nvjpegExifOrientation_t orientation

JpegStreamCreate: nvjpegHandle_t handle; nvjpegJpegStream_t* jpeg_stream
JpegStreamDestroy: nvjpegJpegStream_t jpeg_stream
JpegStreamParse: nvjpegHandle_t handle; const unsigned char* data; size_t length; \
    int save_metadata; int save_stream; nvjpegJpegStream_t jpeg_stream
JpegStreamParseHeader JpegStreamParseTables: nvjpegHandle_t handle; const unsigned char* data; \
    size_t length; nvjpegJpegStream_t jpeg_stream
JpegStreamGetJpegEncoding: nvjpegJpegStream_t jpeg_stream; nvjpegJpegEncoding_t* jpeg_encoding
JpegStreamGetFrameDimensions: nvjpegJpegStream_t jpeg_stream; unsigned int* width; \
    unsigned int* height
JpegStreamGetComponentsNum: nvjpegJpegStream_t jpeg_stream; unsigned int* components_num
JpegStreamGetComponentDimensions: nvjpegJpegStream_t jpeg_stream; unsigned int component; \
    unsigned int* width; unsigned int* height
JpegStreamGetExifOrientation: nvjpegJpegStream_t jpeg_stream; \
    nvjpegExifOrientation_t* orientation_flag
JpegStreamGetSamplePrecision: nvjpegJpegStream_t jpeg_stream; unsigned int* precision
JpegStreamGetChromaSubsampling: nvjpegJpegStream_t jpeg_stream; \
    nvjpegChromaSubsampling_t* chroma_subsampling

BufferPinnedCreate: nvjpegHandle_t handle; nvjpegPinnedAllocator_t* pinned_allocator; \
    nvjpegBufferPinned_t* buffer
BufferPinnedCreateV2: nvjpegHandle_t handle; nvjpegPinnedAllocatorV2_t* pinned_allocator; \
    nvjpegBufferPinned_t* buffer
BufferPinnedResize: nvjpegBufferPinned_t buffer; size_t size; cudaStream_t stream
BufferPinnedRetrieve: nvjpegBufferPinned_t buffer; size_t* size; void** ptr
BufferPinnedDestroy: nvjpegBufferPinned_t buffer
BufferDeviceCreate: nvjpegHandle_t handle; nvjpegDevAllocator_t* device_allocator; \
    nvjpegBufferDevice_t* buffer
BufferDeviceCreateV2: nvjpegHandle_t handle; nvjpegDevAllocatorV2_t* device_allocator; \
    nvjpegBufferDevice_t* buffer
BufferDeviceResize: nvjpegBufferDevice_t buffer; size_t size; cudaStream_t stream
BufferDeviceRetrieve: nvjpegBufferDevice_t buffer; size_t* size; void** ptr
BufferDeviceDestroy: nvjpegBufferDevice_t buffer
StateAttachPinnedBuffer: nvjpegJpegState_t decoder_state; nvjpegBufferPinned_t pinned_buffer
StateAttachDeviceBuffer: nvjpegJpegState_t decoder_state; nvjpegBufferDevice_t device_buffer

EncoderStateCreate: nvjpegHandle_t handle; nvjpegEncoderState_t* encoder_state; cudaStream_t stream
EncoderStateCreateWithBackend: nvjpegHandle_t handle; nvjpegEncoderState_t* encoder_state; \
    nvjpegEncBackend_t backend; cudaStream_t stream
EncoderStateDestroy: nvjpegEncoderState_t encoder_state
EncoderParamsCreate: nvjpegHandle_t handle; nvjpegEncoderParams_t* encoder_params; \
    cudaStream_t stream
EncoderParamsDestroy: nvjpegEncoderParams_t encoder_params
EncoderParamsSetQuality: nvjpegEncoderParams_t encoder_params; int quality; cudaStream_t stream
EncoderParamsSetEncoding: nvjpegEncoderParams_t encoder_params; nvjpegJpegEncoding_t etype; \
    cudaStream_t stream
EncoderParamsSetOptimizedHuffman: nvjpegEncoderParams_t encoder_params; int optimized; \
    cudaStream_t stream
EncoderParamsSetSamplingFactors: nvjpegEncoderParams_t encoder_params; \
    nvjpegChromaSubsampling_t chroma_subsampling; cudaStream_t stream
EncoderParamsSetRestartInterval: nvjpegEncoderParams_t encoder_params; \
    unsigned int restart_interval; cudaStream_t stream
EncoderParamsCopyMetadata: nvjpegEncoderState_t encoder_state; \
    nvjpegEncoderParams_t encode_params; nvjpegJpegStream_t jpeg_stream; cudaStream_t stream
EncoderParamsCopyQuantizationTables: nvjpegEncoderParams_t encode_params; \
    nvjpegJpegStream_t jpeg_stream; cudaStream_t stream
EncodeGetBufferSize: nvjpegHandle_t handle; nvjpegEncoderParams_t encoder_params; \
    int image_width; int image_height; size_t* max_stream_length
EncodeYUV: nvjpegHandle_t handle; nvjpegEncoderState_t encoder_state; \
    nvjpegEncoderParams_t encoder_params; const nvjpegImage_t* source; \
    nvjpegChromaSubsampling_t chroma_subsampling; int image_width; int image_height; \
    cudaStream_t stream
EncodeImage: nvjpegHandle_t handle; nvjpegEncoderState_t encoder_state; \
    nvjpegEncoderParams_t encoder_params; const nvjpegImage_t* source; \
    nvjpegInputFormat_t input_format; int image_width; int image_height; cudaStream_t stream
Encode: nvjpegHandle_t handle; nvjpegEncoderState_t encoder_state; \
    nvjpegEncoderParams_t encoder_params; const nvjpegImage_t* source; \
    nvjpegChromaSubsampling_t input_subsampling; nvjpegInputFormat_t input_format; \
    int image_width; int image_height; cudaStream_t stream
EncodeRetrieveBitstream EncodeRetrieveBitstreamDevice: nvjpegHandle_t handle; \
    nvjpegEncoderState_t encoder_state; unsigned char* data; size_t* length; cudaStream_t stream
";
