//! Takes back our list of variables for Open MPI to pass on, where the user has one too.
//!
//! `mpirun` gives up if it has `mca_base_env_list` as well as ours, and ours hides the `-x` lines
//! of its parameter files.

use longpole_spool::launcher::{FORWARDED_VARIABLE, RECORDER_VARIABLE, USERS_FORWARDED_VARIABLE};

use crate::elsewhere::is_about_to_begin;
use crate::environment::{self, Strings};
use crate::sys;

const LIST: &[u8] = b"mca_base_env_list";

pub fn yield_to_users_list(arguments: Strings, variables: Strings) {
    let is_ours = |entry: &[u8]| {
        environment::value_of(entry, FORWARDED_VARIABLE)
            .is_some_and(|list| list.ends_with(RECORDER_VARIABLE.as_bytes()))
    };
    if !variables.iter().any(is_ours) {
        return;
    }
    let Some(lists) = users_lists(arguments, variables) else { return };
    if !is_about_to_begin(arguments, variables) {
        return;
    }
    // SAFETY: the program has not begun, so nothing else reads the array.
    unsafe { variables.replace(is_ours, c"LONGPOLE_FORWARDED=no") };
    if !lists.windows(RECORDER_VARIABLE.len()).any(|name| name == RECORDER_VARIABLE.as_bytes()) {
        sys::write_to_stderr(
            b"longpole: ranks that Open MPI starts over ssh are traced only if your list of variables \
              for it names LD_PRELOAD, LONGPOLE_SPOOL, LONGPOLE_INVITATION and LONGPOLE_RECORDER\n",
        );
    }
}

/// Their text, as far as it can be found.
fn users_lists(arguments: Strings, variables: Strings) -> Option<Vec<u8>> {
    let setting = |name: &str| {
        let given = arguments.iter().skip_while(|&word| word != name.as_bytes()).nth(1);
        given.or_else(|| variables.value(&format!("OMPI_MCA_{name}")))
    };
    let given = arguments.iter().skip_while(|&word| word != LIST).nth(1);
    if let Some(list) = given.or(variables.value(USERS_FORWARDED_VARIABLE)) {
        return Some(list.into());
    }
    let program = sys::read_link(c"/proc/self/exe").ok()?;
    let mut path = program.rsplitn(3, |&byte| byte == b'/');
    if !matches!(path.next()?, b"orterun" | b"orted" | b"mpirun" | b"mpiexec") {
        return None;
    }
    let within = |folder: Option<&[u8]>, rest: &[u8]| Some([folder?, rest].concat());
    // The folder is compiled into Open MPI. These are where its own build and distributions put it.
    let folders = [
        within(path.nth(1), b"/etc"),
        within(variables.value("OPAL_PREFIX"), b"/etc"),
        within(variables.value("OPAL_SYSCONFDIR"), b""),
        Some(b"/etc/openmpi".into()),
        Some(b"/etc/openmpi-x86_64".into()),
    ];
    let names = [&b"/openmpi-mca-params.conf"[..], b"/openmpi-mca-params-override.conf"];
    let of_site =
        folders.iter().flatten().flat_map(|folder| names.map(|name| [folder, name].concat()));
    let tuned = ["--tune", "-tune", "--am", "-am", "mca_base_envar_file_prefix"].map(setting);
    let named =
        ["mca_base_param_files", "mca_param_files", "mca_base_param_file_prefix"].map(setting);
    let files = (tuned.into_iter().chain(named).flatten())
        .flat_map(|list| list.split(|byte| b",:".contains(byte)).map(Vec::from))
        .chain(within(variables.value("HOME"), b"/.openmpi/mca-params.conf"))
        .chain(of_site);
    let mut lists = Vec::new();
    for text in files.filter_map(|file| sys::read_file(&sys::c_string(&file)).ok()) {
        lists.extend(
            text.split(|&byte| byte == b'\n').filter(|line| passes_variables(line)).flatten(),
        );
    }
    (!lists.is_empty()).then_some(lists)
}

fn passes_variables(line: &[u8]) -> bool {
    let words = line.split(|byte| byte.is_ascii_whitespace() || *byte == b'=');
    words
        .take_while(|word| !word.starts_with(b"#"))
        .any(|word| matches!(word, LIST | b"-x" | b"--x"))
}
