//! rocprofv3's ways of naming kernels.

use foldhash::HashMap;
use longpole_trace::{DispatchCounter, Domain, Error, Name, NameId, Trace, text};

use crate::origins;
use crate::scan::{scan, scan_domain};

fn edit_kernels(trace: &mut Trace, mut edit: impl FnMut(&mut Name)) {
    let names = &mut trace.catalog.names;
    let kernels: Vec<_> =
        names.iter().filter(|(_, name)| name.domain == Domain::Kernel).map(|(id, _)| id).collect();
    kernels.into_iter().for_each(|id| edit(names.edit(id)));
}

/// Returns how many demangled names stay, because their symbol is not known.
pub fn mangle(trace: &mut Trace) -> usize {
    let mut unknown = 0;
    edit_kernels(trace, |name| match &name.raw {
        Some(symbol) => name.name = text::from_bytes(symbol),
        None => unknown += usize::from(name.name.contains('(')),
    });
    unknown
}

/// Leaves each kernel its bare function name.
pub fn truncate(trace: &mut Trace) {
    edit_kernels(trace, |name| {
        let demangled = Name::symbol(Domain::Kernel, name.name.as_bytes());
        name.name = text::bare_name(&demangled.name).into();
        name.raw = name.raw.take().or(demangled.raw);
    });
}

/// Names each kernel after the innermost pushed range around its launch. Returns how many kernels
/// have no launch in the trace, and so keep their names.
pub fn rename(trace: &mut Trace) -> Result<usize, Error> {
    let lanes = &trace.catalog.lanes;
    let (mut launches, mut kernels) = (HashMap::default(), Vec::new());
    scan_domain(trace, Domain::Kernel, |span, detail| {
        let key = detail.and_then(|detail| Some((lanes[span.lane].process, detail.correlation?)));
        kernels.push(key);
        launches.extend(key.map(|key| (key, None)));
    })?;
    // With no API trace, rocprofv3 gives a kernel the correlation of the range itself.
    scan(
        trace.batches(),
        |span| !lanes[span.lane].kind.on_gpu(),
        |span, detail| {
            let key =
                detail.and_then(|detail| Some((lanes[span.lane].process, detail.correlation?)));
            if let Some(launch) = key.and_then(|key| launches.get_mut(&key)) {
                launch.get_or_insert((span.lane, span.start_ns, span.end_ns));
            }
        },
    )?;
    let unlaunched =
        kernels.iter().filter(|key| key.is_none_or(|key| launches[&key].is_none())).count();

    let mut launches: Vec<_> =
        launches.into_iter().filter_map(|(key, launch)| Some((key, launch?))).collect();
    launches.sort_unstable();
    let (keys, stretches): (Vec<_>, Vec<_>) = launches.into_iter().unzip();
    let (mut as_kernels, mut renamed) = (HashMap::<NameId, NameId>::default(), HashMap::default());
    for (key, origin) in keys.into_iter().zip(origins(trace, &stretches)?) {
        if let Some(marker) = origin.marker.filter(|_| origin.marker_is_pushed) {
            let names = &mut trace.catalog.names;
            let name = as_kernels.entry(marker).or_insert_with(|| {
                names.push(Name::plain(Domain::Kernel, names[marker].name.clone().as_bytes()))
            });
            renamed.insert(key, *name);
        }
    }
    let is_kernel: Vec<_> =
        trace.catalog.names.rows().iter().map(|name| name.domain == Domain::Kernel).collect();
    if !renamed.is_empty() {
        trace.edit_spans(
            |_| true,
            |process, span, detail| {
                let name = detail.and_then(|detail| renamed.get(&(process, detail.correlation?)));
                span.name = *name.filter(|_| is_kernel[span.name.0 as usize]).unwrap_or(&span.name);
                true
            },
        )?;
        trace.edit_rows(|counter: &mut DispatchCounter| {
            let name = counter.correlation.and_then(|id| renamed.get(&(counter.process, id)));
            counter.kernel = *name.unwrap_or(&counter.kernel);
        })?;
    }
    Ok(unlaunched)
}

/// What is left of a name when the spellings of vendors and tools are taken away.
pub fn common_name(name: &str) -> String {
    const ALIKE: [(&str, &str); 3] =
        [("cuda", "hip"), ("nccl", "rccl"), ("(unnamed code of ", "(unnamed host code)")];
    let name =
        name.trim_end_matches(" [clone .kd]").trim_end_matches(".kd").trim_start_matches("void ");
    let respelled = ALIKE.iter().find_map(|&(start, other)| match name.strip_prefix(start)? {
        _ if start.starts_with('(') => Some(other.into()),
        rest => rest.starts_with(char::is_uppercase).then(|| format!("{other}{rest}")),
    });
    respelled.as_deref().unwrap_or(name).replace(' ', "")
}
