//! The ceilings' kernels for NVIDIA's GPUs, which the driver compiles.

use super::{Benchmark, SMALL_BYTES, THREADS};

const WARP: u32 = 32;

/// `%x` are registers of type `kind`, which begin as different numbers that the compiler cannot know.
/// They are stored in a case that never comes, so that the work is not optimised away.
fn kernel(target: &str, (kind, registers): (&str, usize), before: &str, round: &str) -> String {
    let each = |line: &dyn Fn(usize) -> String| (0..registers).map(line).collect::<String>();
    let begin = each(&|i| format!("ld.volatile.global.{kind} %x{i}, [%buffer];\n"));
    let end = each(&|i| format!("st.volatile.global.{kind} [%buffer], %x{i};\n"));
    format!(
        ".version 8.0
.target {target}
.address_size 64
.visible .entry ceiling(.param .u64 buffer, .param .u64 mask, .param .u64 rounds) .maxntid {THREADS}, 1, 1 {{
.shared .align 128 .b8 array[{SMALL_BYTES}];
.reg .pred %p;
.reg .b32 %at, %step, %mask, %rounds, %t<5>;
.reg .b64 %buffer, %address;
.reg .{kind} %x<{registers}>;
ld.param.u64 %buffer, [buffer];
cvta.to.global.u64 %buffer, %buffer;
ld.param.u32 %mask, [mask];
ld.param.u32 %rounds, [rounds];
{begin}{before}
again:
{round}
sub.u32 %rounds, %rounds, 1;
setp.ne.u32 %p, %rounds, 0;
@%p bra.uni again;
setp.ne.u32 %p, %mask, 0;
@%p ret;
{end}ret;
}}
"
    )
}

/// Neighbouring threads read neighbouring 16 bytes, eight times a round.
fn reads(column: &'static str, space: &str) -> Benchmark {
    let before = format!(
        "mov.u32 %t0, %ctaid.x;\nmov.u32 %t1, %tid.x;\nmad.lo.u32 %at, %t0, {THREADS}, %t1;\nshl.b32 %at, %at, 4;
mov.u32 %step, %nctaid.x;\nor.b32 %step, %step, 1;\nmul.lo.u32 %step, %step, {};",
        16 * THREADS
    );
    let place = match space {
        "shared" => "mov.u64 %address, array;\nmad.wide.u32 %address, %t4, 1, %address;",
        _ => "mad.wide.u32 %address, %t4, 1, %buffer;",
    };
    let read = format!(
        "and.b32 %t4, %at, %mask;\n{place}\nld.{space}.v4.b32 {{%t0, %t1, %t2, %t3}}, [%address];
lop3.b32 %x0, %x0, %t0, %t1, 0x96;\nlop3.b32 %x1, %x1, %t2, %t3, 0x96;\nadd.u32 %at, %at, %step;\n"
    );
    Benchmark {
        column,
        source: kernel("sm_80", ("b32", 2), &before, &read.repeat(8)),
        work: 8 * 16,
    }
}

/// `lanes` numbers of that type are in a register of that kind.
fn multiplies(column: &'static str, number: &str, kind: &str, lanes: u32) -> Benchmark {
    let round: String =
        (0..256).map(|i| format!("fma.rn.{number} %x{0}, %x{0}, %x8, %x9;\n", i % 8)).collect();
    Benchmark { column, source: kernel("sm_80", (kind, 10), "", &round), work: 256 * 2 * lanes }
}

fn list(registers: std::ops::Range<usize>) -> String {
    format!("{{{}}}", Vec::from_iter(registers.map(|i| format!("%x{i}"))).join(", "))
}

/// A warp's product of `m` by `k` and `k` by 8. `counts` are the registers of a thread for each of the two, and for the sums.
fn products(
    column: &'static str,
    target: &str,
    types: &str,
    kind: &str,
    [m, k]: [u32; 2],
    counts: [usize; 3],
) -> Benchmark {
    const CHAINS: usize = 8;
    let [left, right, sums] = counts;
    let inputs = CHAINS * sums;
    let (a, b) = (list(inputs..inputs + left), list(inputs + left..inputs + left + right));
    let product = |chain: usize| {
        let sum = list(chain * sums..(chain + 1) * sums);
        format!("mma.sync.aligned.m{m}n8k{k}.row.col.{types} {sum}, {a}, {b}, {sum};\n")
    };
    let round = String::from_iter((0..CHAINS).map(product)).repeat(4);
    Benchmark {
        column,
        source: kernel(target, (kind, inputs + left + right), "", &round),
        work: 4 * CHAINS as u32 * 2 * m * 8 * k / WARP,
    }
}

/// On sm_90 only a product of four warps, with both matrices in shared memory, reaches the peak. `options` end the instruction.
fn group_products(column: &'static str, types: &str, k: u32, options: &str) -> Benchmark {
    // Blocks of 8 rows of 16 bytes lie 128 bytes apart along k, and 256 along the other side.
    const STRIDES: u64 = (128 >> 4) << 16 | (256 >> 4) << 32;
    let before = format!(
        "mov.u64 %address, array;\nand.b64 %address, %address, 0x3ffff;\nshr.u64 %address, %address, 4;\nor.b64 %address, %address, {STRIDES};
setp.ne.u32 %adds, %mask, 0;"
    );
    let product = format!(
        "wgmma.mma_async.sync.aligned.m64n256k{k}.{types} {}, %address, %address, %adds{options};\n",
        list(0..128)
    );
    let round = format!(
        "wgmma.fence.sync.aligned;\n{}wgmma.commit_group.sync.aligned;\nwgmma.wait_group.sync.aligned 0;",
        product.repeat(16)
    );
    let source = kernel("sm_90a", ("b32", 128), &format!(".reg .pred %adds;\n{before}"), &round);
    Benchmark { column, source, work: 16 * 2 * 64 * 256 * k / (4 * WARP) }
}

pub fn benchmarks(architecture: &str) -> Vec<Benchmark> {
    let mut all = vec![
        reads("HBMBw", "global.cg"),
        reads("L2Bw", "global.cg"),
        reads("L1Bw", "global.ca"),
        reads("LDSBw", "shared"),
        multiplies("FP16Flops", "f16x2", "b32", 2),
        multiplies("FP32Flops", "f32", "f32", 1),
        multiplies("FP64Flops", "f64", "f64", 1),
    ];
    match architecture {
        "sm_90" => all.extend([
            products("MFMAF64Flops", "sm_90", "f64.f64.f64.f64", "f64", [16, 8], [4, 2, 4]),
            group_products("MFMAF16Flops", "f32.f16.f16", 16, ", 1, 1, 0, 0"),
            group_products("MFMABF16Flops", "f32.bf16.bf16", 16, ", 1, 1, 0, 0"),
            group_products("MFMATF32Flops", "f32.tf32.tf32", 8, ", 1, 1"),
            group_products("MFMAF8Flops", "f32.e4m3.e4m3", 32, ", 1, 1"),
            group_products("MFMAI8Ops", "s32.s8.s8", 32, ""),
        ]),
        // Its tensor cores reach their peaks only with instructions that we do not use, so the stated ones hold.
        "sm_100" => {}
        _ => all.extend([
            products("MFMAF64Flops", "sm_80", "f64.f64.f64.f64", "f64", [8, 4], [1, 1, 2]),
            products("MFMAF16Flops", "sm_80", "f16.f16.f16.f16", "b32", [16, 16], [4, 2, 2]),
            products("MFMABF16Flops", "sm_80", "f32.bf16.bf16.f32", "b32", [16, 16], [4, 2, 4]),
            products("MFMATF32Flops", "sm_80", "f32.tf32.tf32.f32", "b32", [16, 8], [4, 2, 4]),
            products("MFMAI8Ops", "sm_80", "s32.s8.s8.s32", "b32", [16, 32], [4, 2, 4]),
        ]),
    }
    all
}
