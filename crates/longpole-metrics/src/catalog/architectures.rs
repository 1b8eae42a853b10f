//! The architectures that have metrics, and how `.metrics` files choose among them.

/// From the oldest to the newest.
const AMD: [&str; 7] = ["gfx906", "gfx908", "gfx90a", "gfx940", "gfx941", "gfx942", "gfx950"];
const NVIDIA: [&str; 6] = ["sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_120"];

pub fn all() -> Vec<&'static str> {
    [&AMD[..], &NVIDIA].concat()
}

pub fn is_nvidia(architecture: &str) -> bool {
    architecture.starts_with("sm_")
}

/// Of AMD's, those before MI300.
pub(crate) fn has_one_die(architecture: &str) -> bool {
    matches!(architecture, "gfx906" | "gfx908" | "gfx90a")
}

pub(crate) fn has_several_dies(architecture: &str) -> bool {
    AMD.contains(&architecture) && !has_one_die(architecture)
}

/// The one whose metrics hold for a GPU of that compute capability.
pub fn of_capability(major: u32, minor: u32) -> String {
    match (major, minor) {
        (8, 7) => "sm_86".into(),
        (10 | 12, _) => format!("sm_{major}0"),
        _ => format!("sm_{major}{minor}"),
    }
}

pub(super) fn begins_with_selector(line: &str) -> bool {
    line.starts_with("gfx") || is_nvidia(line)
}

/// Such as `gfx942`, `gfx90a+`, `gfx908-` or `gfx940-gfx942`, or several with commas.
pub(super) fn selects(selector: &str, architecture: &str) -> Result<bool, String> {
    selector.split(',').map(str::trim).try_fold(false, |is_selected, part| {
        let family = if is_nvidia(part) { &NVIDIA[..] } else { &AMD };
        let rank = |name: &str| family.iter().position(|known| *known == name);
        let known = |name: &str| {
            rank(name).ok_or_else(|| format!("'{name}' is none of {}", family.join(", ")))
        };
        let ranks = match part.split_once(['-', '+']) {
            None => known(part)?..=known(part)?,
            Some((first, "")) if part.ends_with('+') => known(first)?..=usize::MAX,
            Some((last, "")) => 0..=known(last)?,
            Some((first, last)) => known(first)?..=known(last)?,
        };
        Ok(is_selected || rank(architecture).is_some_and(|rank| ranks.contains(&rank)))
    })
}
