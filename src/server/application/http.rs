//! HTTP to a copy of the application. Each value is escaped for the place where it lands.

use std::io::{self, Read};
use std::net::SocketAddr;

use indexmap::IndexMap;
use itertools::Itertools;
use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value as Json;
use ureq::Agent;
use ureq::http::header::{CONTENT_TYPE, COOKIE, SET_COOKIE};
use ureq::http::{HeaderMap, Request};

use super::values::Values;
use crate::scenario::application::{Body, Capture, Http, Template};

/// How much of a response's body is kept.
const KEPT_BYTES: u64 = 1 << 20;

/// What is escaped in a value, and in a path as it was written.
const IN_A_VALUE: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const IN_A_PATH: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'#').add(b'<').add(b'>').add(b'`');

/// A worker talks to one host, so a cookie is only its name and value.
pub type Cookies = IndexMap<String, String>;

pub struct Response {
    pub status: u16,
    headers: HeaderMap,
    body: Vec<u8>,
}

/// Fails if a value cannot stand where it lands, as a line break cannot in a header.
pub fn request(
    http: &Http,
    address: SocketAddr,
    values: &Values,
    cookies: &Cookies,
) -> Result<Request<Vec<u8>>, ureq::http::Error> {
    let path = http.path.fill(|name| escape(&values.text(name)));
    let uri = format!("http://{address}{}", utf8_percent_encode(&path, IN_A_PATH));
    let mut request = Request::builder().method(http.method.as_str()).uri(uri);
    let mut jar = cookies.iter().map(|(name, value)| format!("{name}={value}")).collect_vec();
    let mut own_type = None;
    for (name, value) in &http.headers {
        let value = value.fill(|name| values.text(name));
        if COOKIE == name.as_str() {
            jar.insert(0, value);
            continue;
        } else if CONTENT_TYPE == name.as_str() {
            own_type = Some(value.to_lowercase());
        }
        request = request.header(name, value);
    }
    if !jar.is_empty() {
        request = request.header(COOKIE, jar.join("; "));
    }
    let (usual_type, body) = match &http.body {
        None => return request.body(Vec::new()),
        Some(Body::Json(json)) => ("application/json", fill_json(json, values).to_string()),
        Some(Body::Form(fields)) => {
            let field = |(name, value): &(String, Template)| {
                format!("{}={}", escape(name), escape(&value.fill(|name| values.text(name))))
            };
            ("application/x-www-form-urlencoded", fields.iter().map(field).join("&"))
        }
        Some(Body::Text(text)) => {
            let media_type = own_type.as_deref().unwrap_or_default();
            ("text/plain; charset=utf-8", text.fill(|name| escape_for(media_type, &values.text(name))))
        }
    };
    if own_type.is_none() {
        request = request.header(CONTENT_TYPE, usual_type);
    }
    request.body(body.into_bytes())
}

/// Blocks until the whole response has come. It follows no redirect, and uses no proxy.
pub fn send(request: Request<Vec<u8>>) -> Result<Response, ureq::Error> {
    let config = Agent::config_builder()
        .proxy(None)
        .max_redirects(0)
        .http_status_as_error(false)
        .allow_non_standard_methods(true)
        .user_agent("racelab");
    let agent = config.build().new_agent();
    let response = match request.body().is_empty() && request.method().is_safe() {
        true => agent.run(request.map(drop))?,
        false => agent.run(request)?,
    };
    let (head, body) = response.into_parts();
    let (mut reader, mut body) = (body.into_reader(), Vec::new());
    reader.by_ref().take(KEPT_BYTES).read_to_end(&mut body)?;
    io::copy(&mut reader, &mut io::sink())?;
    Ok(Response { status: head.status.as_u16(), headers: head.headers, body })
}

pub fn escape(value: &str) -> String {
    utf8_percent_encode(value, IN_A_VALUE).to_string()
}

fn escape_for(media_type: &str, value: &str) -> String {
    if media_type.contains("json") {
        let quoted = Json::from(value).to_string();
        quoted[1..quoted.len() - 1].to_owned()
    } else if media_type.contains("urlencoded") {
        escape(value)
    } else if media_type.contains("xml") {
        maud::html! { (value) }.into_string().replace('\'', "&apos;")
    } else {
        value.to_owned()
    }
}

fn fill_json(json: &Json, values: &Values) -> Json {
    match json {
        Json::String(text) => {
            let template = Template(text.clone());
            let typed = template.whole().map(|name| values.json(&name));
            typed.unwrap_or_else(|| template.fill(|name| values.text(name)).into())
        }
        Json::Array(items) => items.iter().map(|item| fill_json(item, values)).collect(),
        Json::Object(members) => {
            members.iter().map(|(key, value)| (key.clone(), fill_json(value, values))).collect()
        }
        other => other.clone(),
    }
}

impl Response {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    pub fn update(&self, cookies: &mut Cookies) {
        for header in self.headers.get_all(SET_COOKIE) {
            let header = String::from_utf8_lossy(header.as_bytes());
            let mut parts = header.split(';').map(str::trim);
            let Some((name, value)) = parts.next().and_then(|pair| pair.split_once('=')) else { continue };
            let is_expiry = |part: &str| {
                let part = part.to_lowercase();
                part == "max-age=0"
                    || part.starts_with("max-age=-")
                    || part.starts_with("expires=") && part.contains("1970")
            };
            match parts.any(is_expiry) {
                true => cookies.shift_remove(name),
                false => cookies.insert(name.to_owned(), value.to_owned()),
            };
        }
    }

    pub fn capture(&self, capture: &Capture, cookies: &Cookies) -> Option<String> {
        match capture {
            Capture::Cookie(name) => cookies.get(name).cloned(),
            Capture::Header(name) => {
                Some(String::from_utf8_lossy(self.headers.get(name)?.as_bytes()).into_owned())
            }
            Capture::Json(path) => {
                let whole: Json = serde_json::from_slice(&self.body).ok()?;
                let member = |json, key: &String| {
                    Json::get(json, key).or_else(|| json.get(key.parse::<usize>().ok()?))
                };
                match path.iter().try_fold(&whole, member)? {
                    Json::Null => None,
                    Json::String(text) => Some(text.clone()),
                    other => Some(other.to_string()),
                }
            }
        }
    }
}
