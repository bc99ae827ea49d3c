//! Tests without a server. The expected bytes are those of the protocols' manuals.

mod fuzz;
mod mysql;
mod postgres;

use std::io::{self, Cursor, Read, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use super::statement::{Conversation, Text};
use super::wire::{Stream, Wire};
use super::{Event, Place, Proxy, Route, Statement, Upstream, literals, lock};
use crate::sql::Dialect;

const PASSWORD: &str = "secret";
const SERVER_PASSWORD: &str = "the user's own";

/// What has been written to a [`Recording`].
#[derive(Clone, Default)]
struct Heard(Arc<Mutex<Vec<u8>>>);

impl Heard {
    fn take(&self) -> Vec<u8> {
        std::mem::take(&mut lock(&self.0))
    }
}

/// A peer that says the same, whatever it hears.
struct Recording(Cursor<Vec<u8>>, Heard);

impl Read for Recording {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl Write for Recording {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        lock(&self.1.0).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Stream for Recording {
    fn set_patience(&self, _: Option<Duration>) -> io::Result<()> {
        Ok(())
    }
}

fn recording(bytes: Vec<u8>) -> (Wire, Heard) {
    let heard = Heard::default();
    (Wire::new(Box::new(Recording(Cursor::new(bytes), heard.clone()))), heard)
}

/// A conversation between two recordings, past their logins.
struct Playback {
    conversation: Box<dyn Conversation>,
    client: Heard,
    server: Heard,
}

impl Playback {
    fn new(dialect: Dialect, client: Vec<u8>, server: Vec<u8>) -> Self {
        let ((near, client), (far, server)) = (recording(client), recording(server));
        let conversation = match dialect {
            Dialect::Postgres => super::postgres::connect(near, far),
            Dialect::Mysql => super::mysql::connect(near, far),
        };
        let conversation = conversation.unwrap();
        client.take();
        Self { conversation, client, server }
    }

    fn next(&mut self) -> String {
        self.conversation.next().unwrap().unwrap().sql
    }
}

fn upstream(dialect: Dialect, routes: Vec<Route>) -> Upstream {
    Upstream {
        dialect,
        routes,
        user: "owner".to_owned(),
        password: SERVER_PASSWORD.into(),
        database: "run".to_owned(),
        parameters: Vec::new(),
        guard: Some(Arc::new(|sql| sql.contains("DROP DATABASE").then(|| "not ours".to_owned()))),
    }
}

/// A proxy in front of a mock server, which logs what it is asked.
struct Bench {
    proxy: Proxy,
    events: mpsc::Receiver<Event>,
    log: mpsc::Receiver<String>,
}

impl Bench {
    fn new(dialect: Dialect, serve: fn(Wire, &mpsc::Sender<String>) -> io::Result<()>) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let place = Place::Tcp(Ipv4Addr::LOCALHOST.to_string(), listener.local_addr().unwrap().port());
        let ((writer, log), (sender, events)) = (mpsc::channel(), mpsc::channel());
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let writer = writer.clone();
                thread::spawn(move || serve(Wire::new(Box::new(stream)), &writer));
            }
        });
        let upstream = upstream(dialect, vec![Route::new(place, None)]);
        let proxy = Proxy::start(upstream, PASSWORD, move |event| drop(sender.send(event))).unwrap();
        Self { proxy, events, log }
    }

    fn statement(&self) -> Statement {
        match self.events.recv().unwrap() {
            Event::Statement(statement) => statement,
            Event::Closed(_) => panic!("the client has gone"),
        }
    }

    fn settle(&self) {
        while !self.proxy.is_settled() {
            thread::yield_now();
        }
    }

    fn log(&self) -> Vec<String> {
        self.log.try_iter().collect()
    }
}

#[test]
fn values_go_only_where_the_server_would_put_them() {
    let bind = |sql: &str, dialect| {
        literals::bind(&Text::exact(sql), &[Text::exact("1"), Text::exact("'$1?'")], dialect)
    };
    assert_eq!(
        bind(r#"SELECT $2, '$1', "$1", a$1, $x$ $1 $x$, E'\'$1', $1::int -- $1"#, Dialect::Postgres),
        Text::exact(r#"SELECT '$1?', '$1', "$1", a$1, $x$ $1 $x$, E'\'$1', 1::int -- $1"#)
    );
    assert_eq!(
        bind(r"SELECT '\'?', `?` FROM t WHERE ?AND a LIKE? # ?", Dialect::Mysql),
        Text::exact(r"SELECT '\'?', `?` FROM t WHERE 1 AND a LIKE '$1?' # ?")
    );
    assert_eq!(bind("SELECT $3", Dialect::Postgres), Text::inexact("SELECT $3"));
}
