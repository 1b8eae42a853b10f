//! A small HTTP server on the loopback interface. It knows the page and its questions, and no files.
//!
//! Other users of the machine are kept out by a secret in the path, and other sites by the name that
//! a request is addressed to.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use crate::page;

const LONGEST_REQUEST: usize = 64 << 10;
const MOST_CONNECTIONS: usize = 256;
const IDLE: Duration = Duration::from_secs(30);

pub struct Parameters(HashMap<String, String>);

/// Why a question has no answer.
pub enum Refusal {
    Unknown,
    BadParameter(&'static str),
    Failed(String),
}

impl Parameters {
    pub fn parse(query: &str) -> Self {
        Self(form_urlencoded::parse(query.as_bytes()).into_owned().collect())
    }

    pub fn text(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    pub fn number<T: FromStr>(&self, name: &'static str) -> Result<T, Refusal> {
        self.text(name).parse().map_err(|_| Refusal::BadParameter(name))
    }

    pub fn numbers<T: FromStr>(&self, name: &'static str) -> Result<Vec<T>, Refusal> {
        let words = self.text(name).split(',').filter(|word| !word.is_empty());
        words.map(|word| word.parse().map_err(|_| Refusal::BadParameter(name))).collect()
    }
}

/// Gives the JSON that answers a question.
pub type Answers<'a> = &'a (dyn Fn(&str, &Parameters) -> Result<String, Refusal> + Sync);

pub struct Server {
    listener: TcpListener,
    token: String,
    pub port: u16,
}

impl Server {
    /// With 0, on any free port.
    pub fn bind(port: u16) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
        Ok(Self { port: listener.local_addr()?.port(), listener, token: page::secret()? })
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}/{}/", self.port, self.token)
    }

    /// Goes on for ever.
    pub fn serve(&self, answers: Answers) {
        let connections = Arc::new(());
        std::thread::scope(|scope| {
            let has_room = |_: &TcpStream| Arc::strong_count(&connections) <= MOST_CONNECTIONS;
            for stream in self.listener.incoming().flatten().filter(has_room) {
                let counted = connections.clone();
                let _ = std::thread::Builder::new().spawn_scoped(scope, move || {
                    let _ = self.converse(stream, answers);
                    drop(counted);
                });
            }
        });
    }

    /// A connection is kept, since opening one through a tunnel takes a round trip.
    fn converse(&self, mut stream: TcpStream, answers: Answers) -> io::Result<()> {
        stream.set_read_timeout(Some(IDLE))?;
        stream.set_write_timeout(Some(IDLE))?;
        stream.set_nodelay(true)?;
        let (mut received, mut piece) = (Vec::new(), [0; 4096]);
        loop {
            let mut headers = [httparse::EMPTY_HEADER; 100];
            let mut request = httparse::Request::new(&mut headers);
            let (length, (status, kind, body)) = match request.parse(&received) {
                Ok(httparse::Status::Complete(length)) => (length, self.respond(&request, answers)),
                Ok(httparse::Status::Partial) if received.len() < LONGEST_REQUEST => {
                    match stream.read(&mut piece)? {
                        0 => return Ok(()),
                        count => {
                            received.extend(&piece[..count]);
                            continue;
                        }
                    }
                }
                _ => (0, refusal("400 Bad Request", "That is no HTTP request.")),
            };
            let says_close = |it: &httparse::Header| {
                it.name.eq_ignore_ascii_case("connection")
                    && it.value.eq_ignore_ascii_case(b"close")
            };
            let goes_on = status.starts_with("200")
                && request.version == Some(1)
                && !request.headers.iter().any(says_close);
            let head = format!(
                "HTTP/1.1 {status}\r\nContent-Type: {kind}; charset=utf-8\r\nContent-Length: {}\r\nConnection: {}\r\n\
                 Cache-Control: no-store\r\nX-Content-Type-Options: nosniff\r\nX-Frame-Options: DENY\r\n\
                 Referrer-Policy: no-referrer\r\n\r\n",
                body.len(),
                if goes_on { "keep-alive" } else { "close" }
            );
            stream.write_all((head + &body).as_bytes())?;
            if !goes_on {
                return Ok(());
            }
            received.drain(..length);
        }
    }

    fn respond(
        &self,
        request: &httparse::Request,
        answers: Answers,
    ) -> (&'static str, &'static str, String) {
        let hosts = Vec::from_iter(
            request.headers.iter().filter(|it| it.name.eq_ignore_ascii_case("host")),
        );
        let target = request.path.unwrap_or_default();
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let (token, question) = path.trim_start_matches('/').split_once('/').unwrap_or_default();
        let differences =
            token.bytes().zip(self.token.bytes()).fold(0, |all, (a, b)| all | (a ^ b));
        if !matches!(hosts[..], [host] if is_local(host.value)) {
            return refusal(
                "403 Forbidden",
                "Address this server as localhost or 127.0.0.1, through a tunnel if need be.",
            );
        } else if token.len() != self.token.len() || differences != 0 {
            return refusal("403 Forbidden", "Use the whole address that longpole printed.");
        } else if request.method != Some("GET") {
            return refusal("405 Method Not Allowed", "Only GET is answered.");
        }
        let outcome = catch_unwind(AssertUnwindSafe(|| match question {
            "" => page::html(None)
                .map(|html| ("text/html", html))
                .map_err(|cause| Refusal::Failed(cause.to_string())),
            _ => {
                answers(question, &Parameters::parse(query)).map(|json| ("application/json", json))
            }
        }));
        match outcome
            .unwrap_or_else(|_| Err(Refusal::Failed("internal error, please report it".into())))
        {
            Ok((kind, body)) => ("200 OK", kind, body),
            Err(Refusal::Unknown) => refusal("404 Not Found", "There is no such thing here."),
            Err(Refusal::BadParameter(name)) => {
                refusal("400 Bad Request", &format!("'{name}' is missing or malformed."))
            }
            Err(Refusal::Failed(cause)) => refusal("500 Internal Server Error", &cause),
        }
    }
}

fn refusal(status: &'static str, text: &str) -> (&'static str, &'static str, String) {
    (status, "text/plain", format!("{text}\n"))
}

/// A tunnel may begin at any port.
fn is_local(host: &[u8]) -> bool {
    let is_port = |rest: &[u8]| {
        rest.strip_prefix(b":").map_or(rest.is_empty(), |port| port.iter().all(u8::is_ascii_digit))
    };
    let host = host.to_ascii_lowercase();
    [&b"localhost"[..], b"127.0.0.1", b"[::1]"]
        .iter()
        .any(|name| host.strip_prefix(*name).is_some_and(is_port))
}
