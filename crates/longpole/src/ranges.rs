//! `--range NAME[:N]`.

use anyhow::{Result, bail};
use longpole_analysis::window;
use longpole_trace::{Domain, Span, Trace};

/// Every range of that name, or each process's Nth. There is at least one.
pub fn find(trace: &Trace, argument: &str) -> Result<Vec<Span>> {
    // A name may itself end in a colon and a number.
    let all = window::ranges_named(trace, argument)?;
    if !all.is_empty() {
        return Ok(all.into_values().flatten().collect());
    }
    let numbered = argument
        .rsplit_once(':')
        .and_then(|(name, number)| Some((name, number.parse::<usize>().ok()?)));
    let (name, number) = numbered.unwrap_or((argument, 0));
    let all = window::ranges_named(trace, name)?;
    match all.values().map(Vec::len).max() {
        Some(most) if number < most => {
            Ok(all.values().filter_map(|ranges| ranges.get(number)).copied().collect())
        }
        Some(most) => {
            bail!("there is no range {number} called '{name}'. They count from 0 to {}", most - 1)
        }
        None if trace.catalog.names.rows().iter().any(|name| name.domain == Domain::Marker) => {
            bail!("no marker is called '{name}'. `longpole report --domain MARKER_API` lists them")
        }
        None => bail!(
            "no marker is called '{name}': the trace has none. Mark the stretch with ROCTx or NVTX, or leave --range out"
        ),
    }
}
