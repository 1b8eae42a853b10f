//! Links, completions, manual pages, and folders that cannot be used.

use crate::ranks::need_other_hosts;
use crate::support::{RECORDING, Work, messages, need_commands};
use crate::usage::check_refused;

crate::tests![
    links_act_as_the_tools,
    completions,
    every_command_has_examples_and_a_page,
    a_read_only_home_and_a_noexec_tmp
];

fn links_act_as_the_tools(work: &Work) {
    work.check("$LONGPOLE links bin && $LONGPOLE links bin");
    assert!(work.check("bin/rocprofv3 --help").contains("rocprofv3 [OPTIONS] -- PROGRAM"));
    assert!(work.check("bin/hosttrace --help").contains("Usage: hosttrace"));
    assert!(
        work.check("bin/rocprof-compute profile --plan --arch gfx942 -b 2").contains("SQ_WAVES")
    );

    let help = work.check("bin/rocprof-compute --help");
    assert!(
        help.contains("Usage: rocprof-compute")
            && help.contains("--specs")
            && !help.contains("doctor")
    );
    assert!(work.check("bin/rocprof-compute -v").contains(env!("CARGO_PKG_VERSION")));

    let refusal = work.run("bin/rocprof-compute database --import -H host -w workload");
    assert!(refusal.status.code() == Some(2) && messages(&refusal).contains("analyze --gui"));

    work.check("mkdir other own; ln -s /bin/true other/hosttrace; echo theirs > own/rocprofv3");
    check_refused(work, "links other", &["other/hosttrace leads to something else", "--force"]);
    check_refused(work, "links own --force", &["own/rocprofv3 is in the way"]);
    assert_eq!(work.check("ls other; cat own/*"), "hosttrace\ntheirs\n");
    work.check("$LONGPOLE links other --force && other/hosttrace --help | grep 'Usage: hosttrace'");
}

fn completions(work: &Work) {
    let offers = |words: &str| {
        work.check(&format!(
            "source <($LONGPOLE completions bash); COMP_WORDS=({words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _longpole longpole \"${{COMP_WORDS[-1]}}\" \"${{COMP_WORDS[-2]}}\"; echo ${{COMPREPLY[@]}}"
        ))
    };
    assert_eq!(offers("longpole p"), "path profile\n");
    assert_eq!(offers("longpole path --what"), "--what-if\n");
    need_commands(&["zsh"]);
    work.check("$LONGPOLE completions zsh > script && zsh -n script");
}

fn every_command_has_examples_and_a_page(work: &Work) {
    need_commands(&["groff"]);
    work.check("$LONGPOLE man pages");
    let commands = work.check("$LONGPOLE --help | sed -n '/^Commands/,/^$/s/^  \\([a-z]*\\) .*/\\1/p' | grep '[a-z]' | grep -vx help");
    assert_eq!(work.check("ls pages").lines().count(), commands.lines().count() + 1);
    for command in commands.lines() {
        let example = format!("  longpole {command} ");
        assert!(work.check(&format!("$LONGPOLE {command} --help")).contains(&example), "{command}");
        let page = work.check(&format!("groff -man -Tascii -P-cbou pages/longpole-{command}.1"));
        assert!(
            page.split_once("EXAMPLES").is_some_and(|(_, rest)| rest.contains(&example)),
            "{page}"
        );
    }
}

fn a_read_only_home_and_a_noexec_tmp(work: &Work) {
    need_other_hosts(work);
    work.build("gcc", "-O2 $SOURCES/plain.c");
    let printed = work.check(
        "mkdir home tmp; unshare --user --map-root-user --mount sh -ec '
        mount -t tmpfs -o ro none home; mount -t tmpfs -o noexec none tmp; mount -t tmpfs none /var/tmp
        env -u XDG_CACHE_HOME HOME=$PWD/home TMPDIR=$PWD/tmp $LONGPOLE trace --function-include ^main -o run -- \
            sh -c \"./app >/dev/null; echo \\$LD_PRELOAD; stat -c %a \\${LD_PRELOAD%/*}\"'",
    );
    assert!(
        !printed.starts_with(&*work.path("").to_string_lossy()) && printed.ends_with(".so\n700\n"),
        "{printed}"
    );
    assert_eq!(work.report(RECORDING).lost(), 0);
}
