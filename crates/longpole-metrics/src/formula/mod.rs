//! Formulas over counters: parsed once, and evaluated on whole columns.

mod evaluate;
mod parse;
mod statistics;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use evaluate::Aggregate;
pub(crate) use evaluate::Evaluator;
pub(crate) use parse::{Name, Parsed, is_nvidia_counter};
pub(crate) use statistics::Statistic;

use crate::Place;

#[derive(Clone, Debug)]
pub(crate) enum Expr {
    /// NaN stands for no value, here and in every column.
    Number(f64),
    Counter(Arc<Counter>),
    /// A property of the GPU.
    Spec(Arc<str>),
    Term(Arc<Term>),
    /// Applied from left to right.
    Chain(Box<Expr>, Vec<(Operator, Expr)>),
    /// The value if true, the condition, and the value if false.
    Choice(Box<[Expr; 3]>),
    /// Over the dispatches.
    Statistic(Statistic, Arc<Expr>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    DivideDown,
    Remainder,
    Power,
    Less,
    AtMost,
    Greater,
    AtLeast,
    Equal,
    Unequal,
    And,
    Or,
    Min,
    Max,
    /// Unlike all others, it has a value if either side has.
    Largest,
    /// To that many decimals.
    Round,
    Truncate,
}

/// A column of the workload.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Counter {
    /// As the profiler spells it.
    pub name: String,
    /// The same for all of its spellings.
    pub(crate) key: String,
    pub(crate) channel: Option<Channel>,
    /// It must come from the pass that collected this level counter.
    pub level: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Channel {
    Number(usize),
    /// That of the table's row.
    Current,
    /// The sum over those that were recorded.
    All,
}

/// A named formula.
#[derive(Debug)]
pub struct Term {
    pub name: String,
    pub title: String,
    pub unit: String,
    pub description: String,
    pub text: String,
    pub(crate) place: Place,
    pub peak: Option<Arc<Term>>,
    pub(crate) expr: Expr,
    /// With its terms written out.
    pub(crate) extent: Extent,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Extent {
    pub depth: usize,
    pub size: usize,
}

impl Expr {
    pub const NONE: Self = Self::Number(f64::NAN);

    /// Of a dispatch, in nanoseconds.
    pub fn duration() -> Self {
        let name = || crate::workload::DURATION.to_string();
        Self::Counter(Arc::new(Counter { name: name(), key: name(), channel: None, level: None }))
    }

    /// What needs a counter that the GPU lacks has no value, and needs none of its other counters.
    pub fn apply(self, operator: Operator, right: Self) -> Self {
        match self {
            _ if operator != Operator::Largest && (self.is_none() || right.is_none()) => Self::NONE,
            Self::Chain(first, mut rest) => {
                rest.push((operator, right));
                Self::Chain(first, rest)
            }
            left => Self::Chain(left.into(), vec![(operator, right)]),
        }
    }

    pub fn is_none(&self) -> bool {
        match self {
            Self::Number(number) => number.is_nan(),
            Self::Term(term) => term.expr.is_none(),
            _ => false,
        }
    }

    fn each_part<'a>(&'a self, mut visit: impl FnMut(&'a Expr)) {
        match self {
            Self::Number(_) | Self::Counter(_) | Self::Spec(_) => {}
            Self::Term(term) => visit(&term.expr),
            Self::Chain(first, rest) => {
                visit(first);
                rest.iter().for_each(|(_, part)| visit(part));
            }
            Self::Choice(parts) => parts.iter().for_each(visit),
            Self::Statistic(_, of) => visit(of),
        }
    }

    /// Outer parts first.
    pub fn visit<'a>(&'a self, visit: &mut impl FnMut(&'a Expr)) {
        visit(self);
        self.each_part(|part| part.visit(visit));
    }

    pub fn counters(&self) -> Vec<&Counter> {
        let mut counters = Vec::new();
        self.visit(&mut |part| {
            if let Self::Counter(counter) = part {
                counters.push(&**counter);
            }
        });
        counters.sort_unstable();
        counters.dedup();
        counters
    }

    pub fn specs(&self) -> Vec<&str> {
        let mut specs = Vec::new();
        self.visit(&mut |part| {
            if let Self::Spec(name) = part
                && !specs.contains(&&**name)
            {
                specs.push(&**name);
            }
        });
        specs
    }

    pub fn extent(&self) -> Extent {
        let mut whole = Extent { depth: 1, size: 1 };
        let mut add = |part: Extent| {
            whole = Extent { depth: whole.depth.max(1 + part.depth), size: whole.size + part.size }
        };
        match self {
            Self::Term(term) => add(term.extent),
            _ => self.each_part(|part| add(part.extent())),
        }
        whole
    }
}

impl Counter {
    /// The name, with its channel.
    pub fn label(&self) -> String {
        match self.channel {
            None => self.name.clone(),
            Some(Channel::Number(number)) => format!("{}[{number}]", self.name),
            Some(_) => format!("{}[*]", self.name),
        }
    }

    /// The hardware block that counts it, such as `TCC`. A launch's properties have none.
    pub fn block(&self) -> Option<&str> {
        let is_counted = !crate::workload::is_launch_property(&self.key);
        self.key.split('_').next().filter(|_| is_counted)
    }
}

impl Term {
    /// The terms that it is made of, each once, outer ones first.
    pub fn parts(&self) -> Vec<&Arc<Term>> {
        let mut terms = Vec::<&Arc<Term>>::new();
        self.expr.visit(&mut |part| {
            if let Expr::Term(term) = part
                && !terms.iter().any(|known| Arc::ptr_eq(known, term))
            {
                terms.push(term);
            }
        });
        terms
    }

    pub fn counters(&self) -> Vec<&Counter> {
        self.expr.counters()
    }

    pub fn is_spec(&self) -> bool {
        matches!(self.expr, Expr::Spec(_))
    }

    /// The GPU lacks a counter for it.
    pub fn is_unavailable(&self) -> bool {
        self.expr.is_none()
    }
}
