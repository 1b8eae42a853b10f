//! The ceilings' kernels for AMD's GPUs.

use super::{Benchmark, SMALL_BYTES, THREADS};

/// The counters take a packed instruction for one, so the ceilings are those of plain ones.
pub const OPTIONS: [&str; 2] = ["-O3", "-fno-slp-vectorize"];
const WAVE: u32 = 64;

/// `result` is stored in a case that never comes, so that the work is not optimised away.
fn kernel(before: &str, round: &str, result: &str) -> String {
    format!(
        "template <class T, int N> using vector = T __attribute__((ext_vector_type(N)));
extern \"C\" __global__ void __launch_bounds__({THREADS}) ceiling(char* buffer, unsigned long mask, unsigned long rounds) {{
    {before}
    for (unsigned long round = 0; round < rounds; round++) {{ {round} }}
    if (!mask) *(double*)buffer = {result};
}}"
    )
}

/// Neighbouring threads read neighbouring 16 bytes, four times a round.
fn reads(column: &'static str, array: &str, memory: &str, step: &str) -> Benchmark {
    let before = format!(
        "{array} vector<unsigned, 4> sum = 0; unsigned at = (blockIdx.x * {THREADS} + threadIdx.x) * 16, step = {step};"
    );
    let round = format!(
        "for (int i = 0; i < 4; i++, at += step) sum ^= *(vector<unsigned, 4>*)({memory} + (at & (unsigned)mask));"
    );
    Benchmark {
        column,
        source: kernel(&before, &round, "sum.x ^ sum.y ^ sum.z ^ sum.w"),
        work: 4 * 16,
    }
}

fn multiplies(column: &'static str, number: &str) -> Benchmark {
    let before = format!(
        "{number} x[8], factor = mask; for (int i = 0; i < 8; i++) x[i] = threadIdx.x + i;"
    );
    let round =
        "_Pragma(\"unroll\") for (int i = 0; i < 128; i++) x[i % 8] = x[i % 8] * factor + factor;";
    Benchmark {
        column,
        source: kernel(&before, round, "x[0] + x[1] + x[2] + x[3] + x[4] + x[5] + x[6] + x[7]"),
        work: 2 * 128,
    }
}

/// `instruction` has the matrices' sizes in its name, as in `f32_32x32x8f16`.
fn matrices(
    column: &'static str,
    instruction: &str,
    [input, output]: [&str; 2],
    products: u32,
) -> Benchmark {
    let before = format!(
        "{input} a = {{}}, b = {{}}; asm(\"\" : \"+v\"(a), \"+v\"(b)); {output} c[4]; for (int i = 0; i < 4; i++) c[i] = i;"
    );
    let round = format!(
        "_Pragma(\"unroll\") for (int i = 0; i < 16; i++) c[i % 4] = __builtin_amdgcn_mfma_{instruction}(a, b, c[i % 4], 0, 0, 0);"
    );
    Benchmark {
        column,
        source: kernel(&before, &round, "(c[0] + c[1] + c[2] + c[3])[0]"),
        work: 16 * 2 * products / WAVE,
    }
}

pub fn benchmarks(architecture: &str) -> Vec<Benchmark> {
    const FLOATS: &str = "vector<float, 16>";
    const INTEGERS: &str = "vector<int, 16>";
    let whole_grid = format!("gridDim.x * {THREADS} * 16");
    // Its step depends on the mask, so that the compiler cannot tell that addresses repeat.
    let in_workgroup = "(unsigned)mask / 2 + 1";
    let array = format!(
        "__shared__ vector<unsigned, 4> array[{}]; array[threadIdx.x] = 1; __syncthreads();",
        SMALL_BYTES / 16
    );
    let mut all = vec![
        reads("HBMBw", "", "buffer", &whole_grid),
        reads("L2Bw", "", "buffer", &format!("{THREADS} * 16 * 17")),
        reads("L1Bw", "", "buffer", in_workgroup),
        reads("LDSBw", &array, "(char*)array", in_workgroup),
        multiplies("FP16Flops", "_Float16"),
        multiplies("FP32Flops", "float"),
        multiplies("FP64Flops", "double"),
    ];
    // Earlier architectures count no operations, and so have no roofline for them.
    if matches!(architecture, "gfx906" | "gfx908") {
        return all;
    }
    all.push(matrices("MFMAF32Flops", "f32_32x32x2f32", ["float", FLOATS], 32 * 32 * 2));
    all.push(matrices(
        "MFMAF64Flops",
        "f64_16x16x4f64",
        ["double", "vector<double, 4>"],
        16 * 16 * 4,
    ));
    let halves = [
        matrices("MFMAF16Flops", "f32_32x32x8f16", ["vector<_Float16, 4>", FLOATS], 32 * 32 * 8),
        matrices("MFMABF16Flops", "f32_32x32x8bf16_1k", ["vector<short, 4>", FLOATS], 32 * 32 * 8),
    ];
    match architecture {
        "gfx90a" => all.extend(halves.into_iter().chain([matrices(
            "MFMAI8Ops",
            "i32_32x32x8i8",
            ["int", INTEGERS],
            32 * 32 * 8,
        )])),
        "gfx950" => all.extend([
            matrices(
                "MFMAF16Flops",
                "f32_32x32x16_f16",
                ["vector<_Float16, 8>", FLOATS],
                32 * 32 * 16,
            ),
            matrices(
                "MFMABF16Flops",
                "f32_32x32x16_bf16",
                ["vector<__bf16, 8>", FLOATS],
                32 * 32 * 16,
            ),
            matrices("MFMAI8Ops", "i32_32x32x32_i8", ["vector<int, 4>", INTEGERS], 32 * 32 * 32),
        ]),
        _ => all.extend(halves.into_iter().chain([
            matrices("MFMAI8Ops", "i32_32x32x16_i8", ["long", INTEGERS], 32 * 32 * 16),
            matrices("MFMAF8Flops", "f32_32x32x16_fp8_fp8", ["long", FLOATS], 32 * 32 * 16),
        ])),
    }
    all
}
