//! The page as one file.

use serde_json::Value;

const FRAME: &str = include_str!("../page/index.html");
const STYLE: &str = include_str!("../page/style.css");
/// Each after those that it imports. They become one script, so no two may define one name.
const MODULES: [&str; 14] = [
    include_str!("../page/base.js"),
    include_str!("../page/numbers.js"),
    include_str!("../page/table.js"),
    include_str!("../page/overview.js"),
    include_str!("../page/timeline_rows.js"),
    include_str!("../page/timeline_drawing.js"),
    include_str!("../page/timeline_details.js"),
    include_str!("../page/timeline_input.js"),
    include_str!("../page/timeline.js"),
    include_str!("../page/what_if.js"),
    include_str!("../page/statistics.js"),
    include_str!("../page/call_tree.js"),
    include_str!("../page/roofline.js"),
    include_str!("../page/counters.js"),
];
const MAIN: &str = include_str!("../page/main.js");

/// 128 random bits, as digits.
pub(crate) fn secret() -> std::io::Result<String> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(|cause| std::io::Error::other(cause.to_string()))?;
    Ok(longpole_trace::text::hex(&bytes))
}

fn after_imports(module: &str) -> &str {
    let last = module.rfind("\nimport ").and_then(|at| module[at..].split_once(';'));
    last.map_or(module, |(_, rest)| rest)
}

/// With `answers`, which are by their questions, it needs no server.
pub fn html(answers: Option<&Value>) -> std::io::Result<String> {
    let lines = MODULES.into_iter().chain([MAIN]).flat_map(|module| after_imports(module).lines());
    let lines = lines.map(|line| line.strip_prefix("export ").unwrap_or(line));
    // With no `<` in it, no name can end the element.
    let data = answers.map_or("null".into(), |answers| answers.to_string().replace('<', "\\u003c"));
    let page = FRAME
        .replace("NONCE", &secret()?)
        .replace("/* style */", STYLE)
        .replace("/* script */", &Vec::from_iter(lines).join("\n"));
    Ok(page.replacen("ANSWERS", &data, 1))
}
