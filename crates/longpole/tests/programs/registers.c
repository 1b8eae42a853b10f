/* Values in registers that the ABI lets a callee destroy, and in AVX registers. */
#include <immintrin.h>
#include <stdio.h>

static long tiny_calls;

/* GCC sees what this uses, and with -fipa-ra keeps the caller's values in all other registers. */
static __attribute__((noinline, noclone)) long tiny(long x) { tiny_calls++; return x * 5 + 3; }

__attribute__((noipa)) double keeps_registers(long n) {
    long a = 1, b = 2, c = 3, d = 4, e = 5, f = 6, g = 7, h = 8, i = 9, j = 10, k = 11;
    double x = 0.5, y = 1.5, z = 2.5;
    while (n--) {
        a += tiny(k) & 255, b ^= a, c += b, d ^= c, e += d, f ^= e, g += f, h ^= g, i += h, j ^= i, k = (k + j) & 0xffff;
        x += y * 0.25, y = z - y, z += 1 / x;
    }
    return (a ^ b ^ c ^ d ^ e ^ f ^ g ^ h ^ i ^ j ^ k) % 1000003 + x + y + z;
}

#define VECTOR_TEST(isa, type, name)                                                               \
    __attribute__((noipa, target(isa))) type name(type a, type b, type c, type d, type e, type f, type g, type h) { \
        return (a + b * c - d) * 0.5 + (e - f + g * h) * 0.125;                                    \
    }                                                                                              \
    __attribute__((target(isa))) static void test_##name(void) {                                   \
        type sum = {0}, step;                                                                      \
        for (unsigned lane = 0; lane < sizeof step / 8; lane++) step[lane] = lane + 1;             \
        for (int n = 0; n < 100000; n++) sum = name(sum, step, step, step * 2, sum, step, step * 3, step); \
        for (unsigned lane = 0; lane < sizeof step / 8; lane++) printf("%.9f\n", sum[lane]);       \
        fprintf(stderr, "calls " #name " 100000\n");                                               \
    }

VECTOR_TEST("avx", __m256d, with_avx)
VECTOR_TEST("avx512f", __m512d, with_avx512)

int main(void) {
    printf("%.6f\n", keeps_registers(100000));
    fprintf(stderr, "calls tiny %ld\n", tiny_calls);
    test_with_avx();
    if (__builtin_cpu_supports("avx512f")) test_with_avx512();
}
