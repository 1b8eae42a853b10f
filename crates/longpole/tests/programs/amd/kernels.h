/* The compiled kernels.hip, placed in the program as hipcc would. The assembler needs this folder: -Wa,-I. */
#pragma once

__asm__(".pushsection .hip_fatbin, \"a\"\n"
        ".balign 4096\n"
        "kernels_bundle: .incbin \"kernels.hipfb\"\n"
        ".section .rodata\n"
        ".balign 16\n"
        "kernels_code_object: .incbin \"kernels.hsaco\"\n"
        ".popsection");
extern const char kernels_bundle[] __attribute__((visibility("hidden"))), kernels_code_object[] __attribute__((visibility("hidden")));

/* Each takes a pointer and a float. */
#define FILL_SYMBOL "_Z4fillPff"
#define SCALE_SYMBOL "_ZN7physics5scaleIfEEvPT_S1_"
#define REVERSE_SYMBOL "_Z7reversePff"
