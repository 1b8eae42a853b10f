mod attributes;
mod communicators;
mod definitions;
mod events;
mod local;
mod messages;
mod names;
mod pairing;
mod places;
mod rocprofv3_places;
mod steps;

use std::hash::BuildHasher;
use std::path::{Path, PathBuf};

use longpole_trace::{Builder, Health};

use super::anchor::Anchor;
use super::chunks::{Contents, Ending, read_records};
use super::fields::Fields;
use crate::input::Input;
use crate::{Error, Format};
use definitions::Definitions;
use events::{LocationReader, Shared};
use local::Local;

pub fn read(input: &Input, builder: &mut Builder) -> Result<Format, Error> {
    let anchor = Anchor::read(input)?;
    let folder = input.path.with_file_name(input.name()).with_extension("");
    let definitions = read_definitions(input, &anchor, &folder, &mut builder.health)?;
    builder.clock_is_relative = definitions.clock_is_relative();
    let places = places::find(&definitions, &input.name(), builder);
    let job = foldhash::fast::FixedState::default().hash_one(&input.path);
    let mut shared = Shared::new(&definitions, places.agents, job);
    let path_of = |location: u64, extension| folder.join(format!("{location}.{extension}"));
    // An archive may do without local definitions, but then it has none at all.
    let has_local_definitions =
        places.locations.iter().any(|place| existing(path_of(place.id, "def")).is_some());
    for place in &places.locations {
        let (definitions_path, events_path) = (path_of(place.id, "def"), path_of(place.id, "evt"));
        let Some(events) = open(&events_path)? else {
            if place.has_events {
                warn_of_absence(&events_path, "its events are left out", &mut builder.health);
            }
            continue;
        };
        let mut local = Local::default();
        if let Some(file) = open(&definitions_path)? {
            read_definition_file(&file, &anchor, &mut builder.health, |kind, fields| {
                local.add(kind, fields)
            })?;
        } else if has_local_definitions && place.has_events {
            let effect = "the names and times of its events may be wrong";
            warn_of_absence(&definitions_path, effect, &mut builder.health);
        }
        let mut reader = LocationReader::new(&mut shared, &local, place, builder);
        let ending =
            read_records(&events, Contents::Events, anchor.event_chunk_bytes, |kind, fields| {
                reader.add(kind, fields)
            })?;
        reader.finish();
        warn_of_ending(&events, ending, &mut builder.health);
    }
    let path = input.path.display();
    let what = "events that are damaged, undefined or without a partner";
    builder.health.count_invalid(&path, what, shared.invalid);
    if shared.samples > 0 {
        builder.health.warn(format!("{path}: call stack samples are not read: {}", shared.samples));
    }
    Ok(Format::Otf2)
}

fn read_definitions(
    input: &Input,
    anchor: &Anchor,
    folder: &Path,
    health: &mut Health,
) -> Result<Definitions, Error> {
    let path = folder.with_added_extension("def");
    let file = open(&path)?.ok_or_else(|| {
        Error::input(
            &input.path,
            format!("it is only the anchor of an OTF2 archive, and {} is missing", path.display()),
            "Keep the .otf2 file, the .def file and the folder of the same name together",
        )
    })?;
    let mut definitions = Definitions::default();
    let ending =
        read_definition_file(&file, anchor, health, |kind, fields| definitions.add(kind, fields))?;
    definitions.settle_dialect(anchor);
    if definitions.clock.ticks_per_second == 0 {
        return Err(Error::damaged(&file.path, "it does not say how fast its clock ticks"));
    }
    let (found, expected) = (definitions.locations.len() as u64, anchor.locations);
    if found == 0 && ending != Ending::Whole {
        return Err(Error::damaged(&file.path, "it breaks off before its list of threads"));
    }
    if found < expected {
        let path = file.path.display();
        health.warn(format!("{path} defines only {found} of the archive's {expected} locations"));
    }
    Ok(definitions)
}

fn read_definition_file(
    file: &Input,
    anchor: &Anchor,
    health: &mut Health,
    mut add: impl FnMut(u8, Fields) -> Option<()>,
) -> Result<Ending, Error> {
    let (mut invalid, chunk_bytes) = (0, anchor.definition_chunk_bytes);
    let ending = read_records(file, Contents::Definitions, chunk_bytes, |kind, fields| {
        invalid += u64::from(add(kind, fields).is_none());
    })?;
    warn_of_ending(file, ending, health);
    health.count_invalid(file.path.display(), "definitions that make no sense", invalid);
    Ok(ending)
}

/// For an archive's folder or its file of definitions.
pub fn anchor_beside(part: &Path) -> Option<PathBuf> {
    let name = part.file_name()?.to_string_lossy();
    let stem =
        if part.is_dir() { &name } else { name.trim_end_matches(".gz").strip_suffix(".def")? };
    existing(part.with_file_name(format!("{stem}.otf2")))
}

fn existing(path: PathBuf) -> Option<PathBuf> {
    let gzipped = path.with_added_extension("gz");
    [path, gzipped].into_iter().find(|path| path.is_file())
}

fn open(path: &Path) -> Result<Option<Input>, Error> {
    existing(path.into()).map(|path| Input::new(&path)).transpose()
}

fn warn_of_absence(path: &Path, effect: &str, health: &mut Health) {
    health.warn(format!("{} is missing, so {effect}", path.display()));
}

fn warn_of_ending(file: &Input, ending: Ending, health: &mut Health) {
    match ending {
        Ending::Whole => {}
        Ending::Truncated => file.warn_of_truncation(health),
        Ending::Damaged => health.warn(format!(
            "{} is damaged: the records before the damage were read, and the rest is missing",
            file.path.display()
        )),
    }
}
