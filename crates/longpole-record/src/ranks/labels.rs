//! A launcher inherits the rank of the job step around it, and is no rank itself.

use std::collections::HashMap;

use longpole_trace::Catalog;

/// Whether a command starts ranks, perhaps on other hosts.
pub fn is_launcher(command: &str) -> bool {
    const LAUNCHERS: [&str; 9] = [
        "mpirun",
        "mpiexec",
        "orterun",
        "orted",
        "prterun",
        "prted",
        "hydra_pmi_proxy",
        "srun",
        "torchrun",
    ];
    // Debian has `mpirun.openmpi`.
    let program = command.split(' ').next().and_then(|path| path.rsplit('/').next());
    program.and_then(|name| name.split('.').next()).is_some_and(|name| LAUNCHERS.contains(&name))
}

/// Takes the rank from known launchers, from any process whose child has another, and from the
/// processes that passed it down to those.
pub fn unlabel_launchers(catalog: &mut Catalog) {
    let processes = &mut catalog.processes;
    let (mut latest, mut parents, mut launchers) = (HashMap::new(), HashMap::new(), Vec::new());
    for (id, process) in processes.iter() {
        if let Some(&parent) = process.parent_pid.and_then(|pid| latest.get(&pid)) {
            parents.insert(id, parent);
            if process.rank.is_some() && process.rank != processes[parent].rank {
                launchers.push(parent);
            }
        }
        launchers.extend(is_launcher(&process.command).then_some(id));
        latest.insert(process.pid, id);
    }
    while let Some(id) = launchers.pop() {
        if let rank @ Some(_) = processes[id].rank {
            processes.edit(id).rank = None;
            launchers.extend(parents.get(&id).filter(|&&parent| processes[parent].rank == rank));
        }
    }
}
