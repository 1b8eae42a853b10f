//! Reads a formula. The syntax is Python's, so that rocprof-compute's formulas are ours too.

use std::sync::Arc;

use super::{Channel, Expr, Operator, Statistic};

const DEEPEST_NESTING: usize = 150;

/// From the loosest binding to the tightest.
const OPERATORS: [&[(&str, Operator)]; 5] = {
    use Operator::*;
    [
        &[("or", Or)],
        &[("and", And)],
        &[
            ("<", Less),
            ("<=", AtMost),
            (">", Greater),
            (">=", AtLeast),
            ("==", Equal),
            ("!=", Unequal),
        ],
        &[("+", Add), ("-", Subtract)],
        &[("*", Multiply), ("/", Divide), ("//", DivideDown), ("%", Remainder)],
    ]
};
const COMPARISONS: usize = 2;
const SYMBOLS: [&str; 16] =
    ["<=", ">=", "==", "!=", "**", "//", "<", ">", "+", "-", "*", "/", "%", "(", ")", ","];
const WORDS: [&str; 6] = ["if", "else", "and", "or", "none", "None"];

/// Such as `cycles`, `$denom`, `TCC_HIT[3]` or `SQ_IFETCH@SQ_IFETCH_LEVEL`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Name<'a> {
    pub word: &'a str,
    pub has_dollar: bool,
    pub channel: Option<Channel>,
    pub level: Option<&'a str>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Token<'a> {
    Number(f64),
    Symbol(&'a str),
    Function(&'a str),
    Name(Name<'a>),
}

/// A formula whose names are still to be looked up. Errors are clauses.
pub struct Parsed<'a>(Vec<Token<'a>>);

impl<'a> Parsed<'a> {
    pub fn new(text: &'a str) -> Result<Self, String> {
        let (mut tokens, mut rest) = (Vec::new(), text.trim_start());
        while !rest.is_empty() {
            tokens.push(token(&mut rest)?);
            rest = rest.trim_start();
        }
        Ok(Self(tokens))
    }

    pub fn names(&self) -> impl Iterator<Item = Name<'a>> {
        self.0
            .iter()
            .filter_map(|token| if let Token::Name(name) = token { Some(*name) } else { None })
    }

    /// `meanings` are those of [`Self::names`], in order.
    pub fn compile(&self, meanings: Vec<Expr>) -> Result<Expr, String> {
        let mut parser = Parser { tokens: &self.0, meanings: meanings.into_iter(), depth: 0 };
        let expr = parser.expression()?;
        if parser.tokens.is_empty() { Ok(expr) } else { Err(parser.surprise("an operator")) }
    }
}

fn take<'a>(rest: &mut &'a str, length: usize) -> &'a str {
    let taken;
    (taken, *rest) = rest.split_at(length);
    taken
}

fn word<'a>(rest: &mut &'a str) -> &'a str {
    take(rest, rest.find(|c| !is_in_word(c)).unwrap_or(rest.len()))
}

fn is_in_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// Such as `dram__bytes.sum`.
pub fn is_nvidia_counter(name: &str) -> bool {
    name.contains("__")
}

fn skip(rest: &mut &str, prefix: char) -> bool {
    rest.strip_prefix(prefix).map(|after| *rest = after).is_some()
}

fn token<'a>(rest: &mut &'a str) -> Result<Token<'a>, String> {
    if let Some(symbol) = SYMBOLS.iter().find(|symbol| rest.starts_with(**symbol)) {
        return Ok(Token::Symbol(take(rest, symbol.len())));
    }
    if rest.starts_with(|c: char| c.is_ascii_digit() || c == '.') {
        let is_inside = |&(at, c): &(usize, char)| {
            c.is_ascii_alphanumeric()
                || c == '.'
                || "+-".contains(c) && rest[..at].ends_with(['e', 'E'])
        };
        let length = rest.char_indices().take_while(is_inside).count();
        let text = take(rest, length);
        return text.parse().map(Token::Number).map_err(|_| format!("{text} is not a number"));
    }
    let has_dollar = skip(rest, '$');
    let name = match is_nvidia_counter(word(&mut { *rest })) {
        true => take(rest, rest.find(|c: char| !is_in_word(c) && c != '.').unwrap_or(rest.len())),
        false => word(rest),
    };
    if name.is_empty() {
        let found = rest.chars().next().unwrap_or('$');
        return Err(format!("{found:?} has no meaning in a formula"));
    } else if WORDS.contains(&name) {
        return Ok(Token::Symbol(name));
    } else if rest.trim_start().starts_with('(') {
        return Ok(Token::Function(name));
    }
    let channel = skip(rest, '[').then(|| channel(rest, name)).transpose()?;
    let level = skip(rest, '@').then(|| word(rest));
    Ok(Token::Name(Name { word: name, has_dollar, channel, level }))
}

fn channel(rest: &mut &str, name: &str) -> Result<Channel, String> {
    let (inside, after) =
        rest.split_once(']').ok_or(format!("the [ after {name} is never closed"))?;
    *rest = after;
    match inside.trim() {
        "channel" => Ok(Channel::Current),
        "all" => Ok(Channel::All),
        number => {
            number.parse().map(Channel::Number).map_err(|_| format!("[{number}] names no channel"))
        }
    }
}

struct Parser<'a> {
    tokens: &'a [Token<'a>],
    meanings: std::vec::IntoIter<Expr>,
    depth: usize,
}

impl Parser<'_> {
    fn skip(&mut self, symbol: &str) -> bool {
        let is_next = self.tokens.first() == Some(&Token::Symbol(symbol));
        self.tokens = &self.tokens[usize::from(is_next)..];
        is_next
    }

    fn expect(&mut self, symbol: &str) -> Result<(), String> {
        if self.skip(symbol) { Ok(()) } else { Err(self.surprise(&format!("'{symbol}'"))) }
    }

    fn surprise(&self, expected: &str) -> String {
        let found = match self.tokens.first() {
            None => "its end".into(),
            Some(Token::Number(number)) => number.to_string(),
            Some(Token::Symbol(word) | Token::Function(word) | Token::Name(Name { word, .. })) => {
                format!("'{word}'")
            }
        };
        format!("the formula has {found} where {expected} belongs")
    }

    fn nested(&mut self, parse: fn(&mut Self) -> Result<Expr, String>) -> Result<Expr, String> {
        if self.depth == DEEPEST_NESTING {
            return Err(format!("the formula is nested more than {DEEPEST_NESTING} deep"));
        }
        self.depth += 1;
        parse(self).inspect(|_| self.depth -= 1)
    }

    fn expression(&mut self) -> Result<Expr, String> {
        let value = self.operations(0)?;
        if !self.skip("if") {
            return Ok(value);
        }
        let condition = self.operations(0)?;
        self.expect("else")?;
        let otherwise = self.nested(Self::expression)?;
        Ok(if condition.is_none() {
            Expr::NONE
        } else {
            Expr::Choice([value, condition, otherwise].into())
        })
    }

    /// Takes operators of that rank and tighter ones.
    fn operations(&mut self, loosest: usize) -> Result<Expr, String> {
        let (mut left, mut is_compared) = (self.signed()?, false);
        while let Some((rank, operator)) = (loosest..OPERATORS.len()).find_map(|rank| {
            OPERATORS[rank]
                .iter()
                .find(|(symbol, _)| self.skip(symbol))
                .map(|&(_, operator)| (rank, operator))
        }) {
            if rank == COMPARISONS && std::mem::replace(&mut is_compared, true) {
                return Err("comparisons do not chain: write A < B and B < C".into());
            }
            let is_test = matches!(operator, Operator::Equal | Operator::Unequal);
            left = match is_test && self.skip("None") {
                // In pandas no column equals None.
                true => Expr::Number(f64::from(operator == Operator::Unequal)),
                false => left.apply(operator, self.operations(rank + 1)?),
            };
        }
        Ok(left)
    }

    fn signed(&mut self) -> Result<Expr, String> {
        if self.skip("-") {
            return Ok(Expr::Number(0.0).apply(Operator::Subtract, self.nested(Self::signed)?));
        }
        let base = self.operand()?;
        Ok(if self.skip("**") {
            base.apply(Operator::Power, self.nested(Self::signed)?)
        } else {
            base
        })
    }

    fn operand(&mut self) -> Result<Expr, String> {
        if self.skip("(") {
            let inside = self.nested(Self::expression)?;
            return self.expect(")").map(|()| inside);
        } else if self.skip("none") || self.skip("None") {
            return Ok(Expr::NONE);
        }
        match self.tokens.split_first() {
            None | Some((Token::Symbol(_), _)) => Err(self.surprise("a number or a name")),
            Some((token, rest)) => {
                self.tokens = rest;
                match *token {
                    Token::Number(number) => Ok(Expr::Number(number)),
                    Token::Function(name) => call(name, self.arguments()?),
                    _ => Ok(self.meanings.next().unwrap_or(Expr::NONE)),
                }
            }
        }
    }

    fn arguments(&mut self) -> Result<Vec<Expr>, String> {
        self.expect("(")?;
        let mut arguments = vec![self.nested(Self::expression)?];
        while self.skip(",") {
            arguments.push(self.nested(Self::expression)?);
        }
        self.expect(")").map(|()| arguments)
    }
}

fn call(name: &str, arguments: Vec<Expr>) -> Result<Expr, String> {
    let over_dispatches = |statistic, of: &Expr| match of.is_none() {
        true => Expr::NONE,
        false => Expr::Statistic(statistic, Arc::new(of.clone())),
    };
    let fold = |operator| {
        arguments
            .iter()
            .cloned()
            .reduce(|left, right| left.apply(operator, right))
            .unwrap_or(Expr::NONE)
    };
    Ok(match (&*name.to_ascii_lowercase(), &arguments[..]) {
        ("mean" | "avg", [of]) => over_dispatches(Statistic::Mean, of),
        ("min", [of]) => over_dispatches(Statistic::Min, of),
        ("max", [of]) => over_dispatches(Statistic::Max, of),
        ("std", [of]) => over_dispatches(Statistic::StdDev, of),
        ("median", [of]) => over_dispatches(Statistic::Quantile(0.5), of),
        ("quantile", [of, Expr::Number(share @ 0.0..=1.0)]) => {
            over_dispatches(Statistic::Quantile(*share), of)
        }
        ("min", _) => fold(Operator::Min),
        ("max", _) => fold(Operator::Max),
        ("largest", _) => fold(Operator::Largest),
        ("mod", [_, _]) => fold(Operator::Remainder),
        ("round", [_, _]) => fold(Operator::Round),
        ("round", [of]) => of.clone().apply(Operator::Round, Expr::Number(0.0)),
        ("int" | "to_int", [of]) => of.clone().apply(Operator::Truncate, Expr::Number(0.0)),
        ("quantile", _) => return Err(format!("{name} takes a formula and a number from 0 to 1")),
        ("mean" | "avg" | "std" | "median" | "mod" | "round" | "int" | "to_int", all) => {
            return Err(format!("{name} does not take {} arguments", all.len()));
        }
        _ => return Err(format!("there is no function called {name}")),
    })
}
