//! Packs requests into as few commands as the server allows, and finds each one's answer.

use std::collections::HashMap;
use std::mem;

use bytes::Bytes;
use foldhash::fast::RandomState;
use redis::{Cmd, Pipeline, ServerError, Value, cmd};

use super::request::{Op, Request, Verb};

/// Where a request's answer is: in which reply, and at which place if that is an array.
#[derive(Clone, Copy, Default)]
pub(super) struct Place {
    reply: usize,
    element: usize,
    /// Whether a later request has the same answer.
    shared: bool,
}

/// Reads become one `MGET`, with each key once, and the calls of a script one `EVAL`. Cluster takes
/// no command across slots, so there only requests for one key are merged.
pub(super) fn pack(ops: &[Op], clustered: bool) -> (Pipeline, Vec<Place>) {
    let mut groups: Vec<Vec<&Op>> = Vec::new();
    let mut latest_scripts: Vec<(Verb, usize)> = Vec::new();
    let mut mget = None;
    let mut reads = HashMap::with_capacity_and_hasher(ops.len() - 1, RandomState::default());
    let mut places = Vec::<Place>::with_capacity(ops.len());
    for op in ops {
        let Request { verb, key, .. } = &op.request;
        let next = groups.len();
        let reply = match verb {
            _ if op.asking => next,
            Verb::Get => match reads.get_mut(key) {
                Some(latest) => {
                    let earlier: usize = mem::replace(latest, places.len());
                    places.push(places[earlier]);
                    places[earlier].shared = true;
                    continue;
                }
                None if clustered => next,
                None => *mget.get_or_insert(next),
            },
            Verb::Plain(_) => next,
            Verb::Script(_) => match latest_scripts.iter_mut().find(|(script, _)| script == verb) {
                Some((_, group)) if !clustered || groups[*group][0].request.key == key => *group,
                Some((_, group)) => {
                    *group = next;
                    next
                }
                None => {
                    latest_scripts.push((*verb, next));
                    next
                }
            },
        };
        if reply == next {
            groups.push(Vec::new());
        }
        let place = Place { reply, element: groups[reply].len(), shared: false };
        groups[reply].push(op);
        places.push(place);
        if *verb == Verb::Get && places.len() < ops.len() {
            reads.insert(key, places.len() - 1);
        }
    }

    let mut pipeline = Pipeline::with_capacity(groups.len());
    let mut replies = Vec::with_capacity(groups.len());
    for group in &groups {
        if group[0].asking {
            pipeline.add_command(cmd("ASKING"));
        }
        replies.push(pipeline.len());
        pipeline.add_command(command(group));
    }
    places.iter_mut().for_each(|place| place.reply = replies[place.reply]);
    (pipeline, places)
}

fn command(group: &[&Op]) -> Cmd {
    let requests = || group.iter().map(|op| &op.request);
    let first = &group[0].request;
    let size = requests().map(Request::size).sum::<usize>();
    let mut command = Cmd::with_capacity(3 + group.len() * (1 + first.args.len()), 16 + size);
    match first.verb {
        Verb::Get if group.len() == 1 => command.arg("GET"),
        Verb::Get => command.arg("MGET"),
        Verb::Plain(name) => command.arg(name),
        Verb::Script(script) => command.arg("EVAL").arg(script).arg(group.len()),
    };
    for argument in requests().map(|request| &request.key).chain(requests().flat_map(|request| &request.args)) {
        command.arg(&argument[..]);
    }
    command
}

pub(super) type Answer = Result<Option<Bytes>, ServerError>;

/// The replies to a batch.
pub(super) struct Replies(Vec<Answers>);

enum Answers {
    /// An error answers every request of its command.
    Same(Answer),
    Each(Vec<Answer>),
}

impl Replies {
    pub(super) fn new(replies: Vec<Value>) -> Self {
        let answers = |reply| match reply {
            Value::Array(elements) => Answers::Each(elements.into_iter().map(answer).collect()),
            other => Answers::Same(answer(other)),
        };
        Self(replies.into_iter().map(answers).collect())
    }

    /// The last request to want some bytes takes them, because sharing them allocates.
    pub(super) fn take(&mut self, place: Place) -> Answer {
        let answer = self.0.get_mut(place.reply).and_then(|answers| match answers {
            Answers::Same(answer) => Some(answer),
            Answers::Each(answers) => answers.get_mut(place.element),
        });
        match answer {
            Some(Ok(bytes)) if !place.shared => Ok(bytes.take()),
            Some(answer) => answer.clone(),
            None => Ok(None),
        }
    }
}

fn answer(value: Value) -> Answer {
    match value {
        Value::BulkString(bytes) => Ok(Some(bytes.into())),
        Value::ServerError(error) => Err(error),
        _ => Ok(None),
    }
}
