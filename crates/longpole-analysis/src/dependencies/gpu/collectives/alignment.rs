//! Pairs the kernels of two ranks whose traces need not begin with the same operation.
//!
//! A collective ends at much the same moment on all ranks. So the right pairs have the same
//! intervals between their ends, whatever the offset between the clocks.

use super::kernels::Kernel;

/// Places in the first sequence and in the second.
pub type Pairs = Vec<(usize, usize)>;

/// The most operations by which one trace may begin before the other.
const FURTHEST_SHIFT: usize = 4096;
/// How many pairs a shift is judged by.
const JUDGED: usize = 64;
/// Where kernels are missing, two of the first this many must be a pair.
const ANCHORS: usize = 8;
const JITTER_NS: f64 = 10_000.0;
/// The most that one clock gains on another.
const DRIFT: f64 = 1e-3;

/// Pairs them one by one from the best start. Returns the misfit too, which is from 0 to 1.
/// If they are known to share a communicator, equal lists are paired whatever their times.
pub fn in_order(a: &[Kernel], b: &[Kernel], is_known: bool) -> Option<(f64, Pairs)> {
    let least = a.len().min(b.len()).div_ceil(2);
    let shifts = (0..FURTHEST_SHIFT.min(a.len().max(b.len()))).flat_map(|by| [(by, 0), (0, by)]);
    let overlaps = |&(i, j): &(usize, usize)| i + least <= a.len() && j + least <= b.len();
    let judged = shifts.skip(1).filter(overlaps).filter_map(|(i, j)| {
        // Traces mostly do begin together, so another start must be clearly better.
        let handicap = if (i, j) == (0, 0) && a.len() == b.len() { 0.5 } else { 1.0 };
        Some((misfit(&a[i..], &b[j..], JUDGED)? * handicap, i, j))
    });
    let best = judged.min_by(|x, y| x.0.total_cmp(&y.0));
    let best = best.filter(|&(_, i, j)| misfit(&a[i..], &b[j..], usize::MAX).is_some());
    let are_alike = || a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a.shape.fits(b.shape));
    let (misfit, i, j) = best.or_else(|| (is_known && are_alike()).then_some((1.0, 0, 0)))?;
    Some((misfit, (i..a.len()).zip(j..b.len()).collect()))
}

/// `None` if the operations differ, or if no offset between the clocks lets the pairs overlap.
fn misfit(a: &[Kernel], b: &[Kernel], limit: usize) -> Option<f64> {
    let (origin_a, origin_b) = (a.first()?.end_ns, b.first()?.end_ns);
    let lead = |a_ns: i64, b_ns: i64| (b_ns - origin_b) as f64 - (a_ns - origin_a) as f64;
    let (mut lowest, mut highest) = (f64::MIN, f64::MAX);
    let (mut last_ns, mut last_lead) = (origin_a, 0.0);
    // One bad pair is assumed, so that few pairs never look like a good fit.
    let (mut total, mut count) = (1.0, 1.0);
    for (a, b) in a.iter().zip(b).take(limit) {
        let play = (a.end_ns - last_ns).abs() as f64 * DRIFT;
        (lowest, highest) = (lowest - play, highest + play);
        if a.shape.is_mutual() {
            lowest = lowest.max(lead(a.end_ns, b.start_ns));
            highest = highest.min(lead(a.start_ns, b.end_ns));
        }
        if !a.shape.fits(b.shape) || lowest > highest + JITTER_NS {
            return None;
        }
        let (lead, longer_ns) = (lead(a.end_ns, b.end_ns), a.duration_ns().max(b.duration_ns()));
        total += ((lead - last_lead).abs() / longer_ns.max(1) as f64).min(1.0);
        (last_ns, last_lead, count) = (a.end_ns, lead, count + 1.0);
    }
    Some(total / count)
}

/// Pairs those that end together under the offset that pairs the most.
pub fn with_gaps(a: &[Kernel], b: &[Kernel]) -> Option<(f64, Pairs)> {
    let anchors =
        (0..ANCHORS.min(a.len())).flat_map(|i| (0..ANCHORS.min(b.len())).map(move |j| (i, j)));
    let anchor = anchors.rev().max_by_key(|&anchor| walk(a, b, anchor, JUDGED).len())?;
    let pairs = walk(a, b, anchor, usize::MAX);
    let share = pairs.len() as f64 / a.len().min(b.len()) as f64;
    // A few could be chance.
    (pairs.len() >= 3 && share >= 1.0 / 3.0).then_some((1.0 - share, pairs))
}

fn walk(a: &[Kernel], b: &[Kernel], (mut i, mut j): (usize, usize), limit: usize) -> Pairs {
    let (mut pairs, mut last) = (Pairs::new(), (a[i].end_ns, b[j].end_ns));
    for _ in 0..limit {
        let Some((a, b)) = a.get(i).zip(b.get(j)) else { break };
        let lead = (b.end_ns - last.1) as f64 - (a.end_ns - last.0) as f64;
        let play = JITTER_NS + a.duration_ns().min(b.duration_ns()) as f64 / 20.0;
        if lead.abs() <= play && a.shape.fits(b.shape) {
            pairs.push((i, j));
            (last, i, j) = ((a.end_ns, b.end_ns), i + 1, j + 1);
        } else if lead > 0.0 {
            i += 1;
        } else {
            j += 1;
        }
    }
    pairs
}
