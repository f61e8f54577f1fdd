use std::net::SocketAddr;

use http::{HeaderMap, Request, Response, request};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

use super::{AnyBody, DEADLINE, full};

/// One HTTP/1.1 connection.
pub struct Client(http1::SendRequest<AnyBody>);

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

pub fn request(method: &str, path: &str) -> request::Builder {
    Request::builder().method(method).uri(path).header("host", "shop.test")
}

/// One HTTP/2 connection, whose flow control is the test's.
pub async fn http2(address: SocketAddr) -> h2::client::SendRequest<bytes::Bytes> {
    let stream = TcpStream::connect(address).await.unwrap();
    stream.set_nodelay(true).unwrap();
    let (sender, connection) = h2::client::handshake(stream).await.unwrap();
    tokio::spawn(connection);
    sender.ready().await.unwrap()
}

pub async fn read_http2(mut body: h2::RecvStream) -> Vec<u8> {
    let mut bytes = Vec::new();
    while let Some(piece) = body.data().await.transpose().unwrap() {
        body.flow_control().release_capacity(piece.len()).unwrap();
        bytes.extend_from_slice(&piece);
    }
    bytes
}

impl Client {
    pub async fn connect(address: SocketAddr) -> Self {
        let stream = TcpStream::connect(address).await.unwrap();
        stream.set_nodelay(true).unwrap();
        let (sender, connection) = http1::handshake(TokioIo::new(stream)).await.unwrap();
        tokio::spawn(connection);
        Self(sender)
    }

    pub async fn get(&mut self, path: &str) -> Answer {
        self.ask(request("GET", path), "").await
    }

    pub async fn ask(&mut self, request: request::Builder, body: &str) -> Answer {
        let (parts, body) = self.send(request.body(full(body.to_owned())).unwrap()).await.into_parts();
        let text = String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap();
        Answer { status: parts.status.as_u16(), headers: parts.headers, text }
    }

    pub async fn send(&mut self, request: Request<AnyBody>) -> Response<Incoming> {
        self.0.ready().await.unwrap();
        tokio::time::timeout(DEADLINE, self.0.send_request(request)).await.unwrap().unwrap()
    }
}
