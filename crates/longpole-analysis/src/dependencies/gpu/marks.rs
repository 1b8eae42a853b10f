//! Points on a GPU that can be waited for.

use crate::dependencies::{Dependencies, Link, LinkKind, Point, WorkId};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mark {
    /// When it was reached.
    pub time_ns: i64,
    pub point: Point,
    /// How it was deduced that this is what is waited for.
    pub inferred: Option<&'static str>,
}

impl Mark {
    pub fn end(work: WorkId, time_ns: i64) -> Self {
        Self { time_ns, point: Point::End(work), inferred: None }
    }

    pub fn inferred(self, how: &'static str) -> Self {
        Self { inferred: Some(how), ..self }
    }

    pub fn inferred_if(self, is_inferred: bool, how: &'static str) -> Self {
        if is_inferred { self.inferred(how) } else { self }
    }

    pub fn link(self, kind: LinkKind, to: Point, found: &mut Dependencies) {
        found.links.push(Link { kind, from: self.point, to, inferred: self.inferred });
    }

    /// A mark that is reached when all of these are.
    pub fn join(marks: impl IntoIterator<Item = Self>, found: &mut Dependencies) -> Option<Self> {
        let mut marks = marks.into_iter();
        let first = marks.next()?;
        let mut others = marks.filter(|mark| mark.point != first.point).peekable();
        if others.peek().is_none() {
            return Some(first);
        }
        let (point, mut latest) = (found.add_hub(), first);
        for mark in std::iter::once(first).chain(others) {
            mark.link(LinkKind::DeviceDependency, point, found);
            latest = latest.max(mark);
        }
        Some(Self { point, ..latest })
    }
}
