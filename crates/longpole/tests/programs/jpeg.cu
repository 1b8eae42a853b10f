// Encodes a grey image of 64 by 48 with nvJPEG, decodes it twice, and prints a pixel.
#include <nvjpeg.h>
#include <cstdio>
#include <cstdlib>

#define CHECK(call) if (int error = call) printf("line %d: error %d\n", __LINE__, error), exit(1)

int main() {
    static unsigned char jpeg[1 << 16];
    size_t bytes = sizeof jpeg;
    unsigned char pixel;
    nvjpegHandle_t handle;
    nvjpegEncoderState_t encoder;
    nvjpegEncoderParams_t settings;
    nvjpegJpegState_t decoder;
    nvjpegImage_t image = {{}, {64 * 3}};
    CHECK(cudaMalloc(&image.channel[0], 64 * 48 * 3));
    CHECK(cudaMemset(image.channel[0], 128, 64 * 48 * 3));
    CHECK(nvjpegCreateSimple(&handle));
    CHECK(nvjpegEncoderStateCreate(handle, &encoder, 0));
    CHECK(nvjpegEncoderParamsCreate(handle, &settings, 0));
    CHECK(nvjpegEncoderParamsSetSamplingFactors(settings, NVJPEG_CSS_444, 0));
    CHECK(nvjpegEncodeImage(handle, encoder, settings, &image, NVJPEG_INPUT_RGBI, 64, 48, 0));
    CHECK(cudaDeviceSynchronize());
    CHECK(nvjpegEncodeRetrieveBitstream(handle, encoder, jpeg, &bytes, 0));
    CHECK(cudaMemset(image.channel[0], 0, 64 * 48 * 3));
    CHECK(cudaDeviceSynchronize());
    CHECK(nvjpegJpegStateCreate(handle, &decoder));
    for (int i = 0; i < 2; i++) {
        CHECK(nvjpegDecode(handle, decoder, jpeg, bytes, NVJPEG_OUTPUT_RGBI, &image, 0));
        CHECK(cudaMemcpy(&pixel, image.channel[0], 1, cudaMemcpyDeviceToHost));
    }
    printf("%d\n", pixel);
}
