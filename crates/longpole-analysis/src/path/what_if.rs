//! What speeding up parts of the run would win.

use std::cmp::Reverse;

use rayon::prelude::*;

use super::labels::{Class, Label, Labels};
use super::replay::{Replay, SCENARIOS};
use super::{Candidate, Question};

/// Past so many, the search for the best candidates ends.
const MOST_TRIED: usize = 96;

type OnPath = Vec<((Label, Class), i64)>;

pub struct Predictor {
    untried: Vec<(Label, Candidate)>,
    replay: Replay,
    /// With our probes' cost taken out, and with the speed-ups too.
    pub baseline_ns: i64,
    pub predicted_ns: i64,
}

/// Predicts again and again, with no trace.
pub struct Model {
    replay: Replay,
    /// Of the candidates.
    labels: Vec<Label>,
}

impl std::fmt::Debug for Model {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.debug_struct("Model").finish_non_exhaustive()
    }
}

impl Model {
    /// The run's length, if each candidate's own time were multiplied by its scale.
    pub fn predict(&self, scales: &[f64]) -> i64 {
        let scale = |label| {
            self.labels.iter().zip(scales).find(|it| *it.0 == label).map_or(1.0, |it| *it.1)
        };
        self.replay.run(|label, _| [scale(label); SCENARIOS])[0]
    }
}

impl Predictor {
    pub fn into_model(self, candidates: &[Candidate]) -> Model {
        let label =
            |wanted: &Candidate| Some(self.untried.iter().find(|it| it.1.name == wanted.name)?.0);
        Model { labels: candidates.iter().filter_map(label).collect(), replay: self.replay }
    }

    /// `on_path` has each name's time on the path in each class.
    pub fn new(replay: Replay, on_path: OnPath, labels: &Labels, question: &Question) -> Self {
        let untried = untried(on_path, labels, question.only_class);
        let scales: Vec<_> = [1.0]
            .into_iter()
            .chain(question.speedups.iter().map(|speedup| 1.0 / speedup.factor))
            .collect();
        let [predicted_ns, baseline_ns, ..] = replay.run(|_, speed| {
            std::array::from_fn(|i| if i == 0 { scales[usize::from(speed)] } else { 1.0 })
        });
        Self { untried, replay, baseline_ns, predicted_ns }
    }

    /// For each label, what multiplying its own time by `scale` would win.
    fn wins(&self, labels: &[Label], scale: f64) -> Vec<i64> {
        let of_some = |labels: &[Label]| {
            let chosen: [_; SCENARIOS] = std::array::from_fn(|i| labels[i % labels.len()]);
            let lengths = self
                .replay
                .run(|label, _| chosen.map(|chosen| if chosen == label { scale } else { 1.0 }));
            lengths.into_iter().take(labels.len()).map(|length_ns| self.baseline_ns - length_ns)
        };
        labels.par_chunks(SCENARIOS).flat_map_iter(of_some).collect()
    }

    /// The `count` names whose own time, if it were halved, would shorten the run the most.
    pub fn best(&self, count: usize) -> Vec<Candidate> {
        let mut best = Vec::<(Label, Candidate)>::new();
        for round in self.untried.chunks(count.max(1).next_multiple_of(SCENARIOS)) {
            // Nothing wins more than it takes off the path.
            let most_ns = round[0].1.on_path_ns / 2;
            if best.len() >= count && best.last().is_none_or(|(_, last)| last.win_ns >= most_ns) {
                break;
            }
            let wins = self.wins(&round.iter().map(|&(label, _)| label).collect::<Vec<_>>(), 0.5);
            best.extend(
                round
                    .iter()
                    .cloned()
                    .zip(wins)
                    .map(|((label, candidate), win_ns)| (label, Candidate { win_ns, ..candidate })),
            );
            best.sort_by_key(|(_, candidate)| Reverse(candidate.win_ns));
            best.truncate(count);
        }
        let (labels, best): (Vec<_>, Vec<_>) = best.into_iter().unzip();
        best.into_iter()
            .zip(self.wins(&labels, 0.0))
            .map(|(candidate, most_ns)| Candidate { most_ns, ..candidate })
            .collect()
    }
}

/// By their time on the path, and with no wins yet.
fn untried(mut on_path: OnPath, labels: &Labels, only: Option<Class>) -> Vec<(Label, Candidate)> {
    on_path.sort_unstable_by_key(|&((label, class), time_ns)| (label, Reverse(time_ns), class));
    let candidate = |classes: &[((Label, Class), i64)]| {
        let ((label, class), _) = classes[0];
        let on_path_ns = classes.iter().map(|(_, time_ns)| time_ns).sum();
        (class != Class::Unknown && only.is_none_or(|only| class == only)).then(|| {
            (
                label,
                Candidate {
                    name: labels.text(label).into(),
                    class,
                    on_path_ns,
                    win_ns: 0,
                    most_ns: 0,
                },
            )
        })
    };
    let mut untried: Vec<_> =
        on_path.chunk_by(|a, b| a.0.0 == b.0.0).filter_map(candidate).collect();
    untried.sort_by_key(|(_, candidate)| Reverse(candidate.on_path_ns));
    untried.truncate(MOST_TRIED);
    untried
}
