//! Looks up the names in formulas, and compiles each term once.

use std::sync::Arc;

use foldhash::HashMap;

use super::Per;
use super::notation::{Item, Kind, SEE_THE_MANUAL};
use crate::formula::{Counter, Expr, Name, Operator, Parsed, Term, is_nvidia_counter};
use crate::workload::{ACCUMULATOR, NUMERIC_SPECS, accumulator_of, column_key};
use crate::{Error, Place};

/// Evaluation recurses, and writes every term out.
const DEEPEST: usize = 200;
const LONGEST_CHAIN: usize = 50;
const LARGEST: usize = 50_000;

/// How a formula tells terms from counters.
#[derive(Clone, Copy)]
pub enum Dialect<'a> {
    /// Counters begin with a capital.
    Ours,
    /// Terms begin with `$`, and a metric takes all its counters from one pass.
    Yaml { level: Option<&'a str> },
}

pub struct Scope<'a> {
    per: Per,
    /// The last item of a name holds, so that users can redefine a term.
    items: HashMap<&'a str, &'a Item>,
    /// Users' metrics with built-in names, which must not change the built-in formulas.
    shadowing: Vec<&'a Item>,
    /// Keys of counters, or their beginnings and a `*`.
    lacking: Vec<String>,
    spellings: Vec<(&'a str, &'a str)>,
    terms: HashMap<String, Arc<Term>>,
    /// The terms that are being compiled, the outermost first.
    open: Vec<&'a str>,
}

impl<'a> Scope<'a> {
    /// The first `built_in` of the items are ours.
    pub fn new(items: &'a [Item], built_in: usize, per: Per) -> Result<Self, Error> {
        let is_named = |item: &&Item| matches!(item.kind, Kind::Spec | Kind::Term | Kind::Metric);
        let mut named: HashMap<_, _> =
            items[..built_in].iter().filter(is_named).map(|item| (&*item.name, item)).collect();
        let (mut users, mut shadowing) = (HashMap::default(), Vec::new());
        for item in items[built_in..].iter().filter(is_named).filter(|item| item.is_listed) {
            if let Some(first) = users.insert(&item.name, &item.place) {
                let cause = format!("{} is already defined in {first}", item.name);
                return Err(item.place.error(cause, "Give one of them another name"));
            }
        }
        for item in items[built_in..].iter().filter(is_named) {
            match item.kind == Kind::Metric && named.contains_key(&*item.name) {
                true => shadowing.extend(item.is_listed.then_some(item)),
                false => drop(named.insert(&item.name, item)),
            }
        }
        let values = |key| items.iter().flat_map(move |item| item.values(key));
        Ok(Self {
            per,
            items: named,
            shadowing,
            lacking: values("lacks").flat_map(str::split_whitespace).map(column_key).collect(),
            spellings: values("spells").filter_map(|value| value.split_once(' ')).collect(),
            terms: HashMap::default(),
            open: Vec::new(),
        })
    }

    /// From here on, a user's metric hides what is built in under its name.
    pub fn leave_built_in(&mut self) {
        for item in self.shadowing.drain(..) {
            self.terms.remove(&item.name);
            self.items.insert(&item.name, item);
        }
    }

    pub fn into_terms(self) -> HashMap<String, Arc<Term>> {
        self.terms
    }

    pub fn per(&self) -> Per {
        self.per
    }

    /// `place` is where it is used.
    pub fn term(&mut self, name: &str, place: &Place) -> Result<Arc<Term>, Error> {
        let per = format!("per_{}", self.per.as_str());
        let name = if name == "per" { &per } else { name };
        if let Some(term) = self.terms.get(name) {
            return Ok(term.clone());
        }
        let Some(&item) = self.items.get(name) else {
            let remedy = "Check its spelling. `longpole analyze --explain NAME` shows the terms that a metric uses";
            return Err(
                place.error(format!("there is no term, metric or spec called {name}"), remedy)
            );
        };
        if let Some(first) = self.open.iter().position(|open| *open == name) {
            let circle = self.open[first..].join(" -> ");
            return Err(place.error(
                format!("the formulas form a cycle: {circle} -> {name}"),
                "Define one of them without the others",
            ));
        } else if self.open.len() == LONGEST_CHAIN {
            return Err(place.error(
                format!("terms are nested more than {LONGEST_CHAIN} deep"),
                "Join some of them",
            ));
        }
        self.open.push(&item.name);
        let term = self.define(item)?;
        self.open.pop();
        self.terms.insert(name.into(), term.clone());
        Ok(term)
    }

    /// A term that is only another's name has that one's unit, peak and description, unless it states its own.
    pub fn define(&mut self, item: &Item) -> Result<Arc<Term>, Error> {
        let mut term = match (item.kind, item.setting("=")) {
            (Kind::Spec, _) => plain(&item.name, &item.place, Expr::Spec((*item.name).into())),
            (_, Some(formula)) => self.formula(&formula.value, &formula.place, Dialect::Ours)?,
            (_, None) => {
                return Err(item
                    .place
                    .error(format!("{} has no formula", item.name), SEE_THE_MANUAL));
            }
        };
        if let Expr::Term(original) = &term.expr {
            (term.unit, term.description) = (original.unit.clone(), original.description.clone());
            term.peak = original.peak.clone();
        }
        if let Some(peak) = item.setting("peak") {
            let formula = self.formula(&peak.value, &peak.place, Dialect::Ours)?;
            term.peak = Some(Arc::new(Term { name: "peak".into(), ..formula }));
        }
        if !item.description.is_empty() {
            term.description.clone_from(&item.description);
        }
        let usual_unit = if term.unit.is_empty() { &item.table_unit } else { &term.unit };
        let unit = item.value("unit").unwrap_or(usual_unit).replace("...", self.per.as_str());
        let title = item.value("title").unwrap_or(&item.name).into();
        Ok(Arc::new(Term { name: item.name.clone(), title, unit, ..term }))
    }

    /// A term with no name.
    pub fn formula(&mut self, text: &str, place: &Place, dialect: Dialect) -> Result<Term, Error> {
        let malformed = |cause| place.error(cause, SEE_THE_MANUAL);
        let parsed = Parsed::new(text).map_err(malformed)?;
        let meanings = parsed
            .names()
            .map(|name| self.meaning(name, place, dialect))
            .collect::<Result<_, _>>()?;
        let term = plain(text, place, parsed.compile(meanings).map_err(malformed)?);
        match term.extent.depth > DEEPEST || term.extent.size > LARGEST {
            true => {
                Err(place
                    .error("with its terms written out, the formula is too large", "Simplify it"))
            }
            false => Ok(term),
        }
    }

    fn meaning(&mut self, name: Name, place: &Place, dialect: Dialect) -> Result<Expr, Error> {
        let is_lower_case = name.word.starts_with(|c: char| c.is_ascii_lowercase())
            && !is_nvidia_counter(name.word);
        Ok(match (dialect, name.word) {
            (_, "Kernel_Name") => {
                return Err(
                    place.error("Kernel_Name is text, not a number", "Choose kernels with -k")
                );
            }
            (Dialect::Ours, "duration") | (Dialect::Yaml { .. }, "End_Timestamp") => {
                Expr::duration()
            }
            // Passes are joined by their durations, so every dispatch starts at 0.
            (Dialect::Yaml { .. }, "Start_Timestamp") => {
                Expr::duration().apply(Operator::Multiply, Expr::Number(0.0))
            }
            (Dialect::Yaml { level: Some(level) }, ACCUMULATOR) => {
                self.counter(Name { word: &accumulator_of(level), ..name }, None)
            }
            (Dialect::Yaml { level }, _) if !name.has_dollar => self.counter(name, level),
            (Dialect::Ours, _) if !name.has_dollar && !is_lower_case => {
                let key = column_key(name.word);
                let is_match = |known: &String| {
                    known.strip_suffix('*').map_or(*known == key, |start| key.starts_with(start))
                };
                if self.lacking.iter().any(is_match) {
                    Expr::NONE
                } else {
                    self.counter(name, name.level)
                }
            }
            (_, word) if NUMERIC_SPECS.contains(&word) && !self.items.contains_key(word) => {
                Expr::Spec(word.into())
            }
            (_, word) => Expr::Term(self.term(word, place)?),
        })
    }

    fn counter(&self, name: Name, level: Option<&str>) -> Expr {
        let spelled = self
            .spellings
            .iter()
            .fold(name.word.to_string(), |name, (ours, theirs)| name.replace(ours, theirs));
        let key = column_key(name.word);
        Expr::Counter(Arc::new(Counter {
            name: spelled,
            key,
            channel: name.channel,
            level: level.map(column_key),
        }))
    }
}

fn plain(text: &str, place: &Place, expr: Expr) -> Term {
    let (name, title, unit, description) = Default::default();
    let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
    Term {
        name,
        title,
        unit,
        description,
        text,
        place: place.clone(),
        peak: None,
        extent: expr.extent(),
        expr,
    }
}
