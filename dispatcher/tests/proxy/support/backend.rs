use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bourse_protocol::{InstanceId, Target};
use bytes::Bytes;
use futures::StreamExt;
use http::{Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

pub type AnyBody = UnsyncBoxBody<Bytes, Infallible>;

pub fn full(bytes: impl Into<Bytes>) -> AnyBody {
    Full::new(bytes.into()).boxed_unsync()
}

/// A body of whatever is sent, which ends when the sender is dropped.
pub fn channel() -> (futures::channel::mpsc::Sender<Bytes>, AnyBody) {
    let (sender, pieces) = futures::channel::mpsc::channel(0);
    (sender, StreamBody::new(pieces.map(|piece| Ok(Frame::data(piece)))).boxed_unsync())
}

/// An instance. Dropping it cuts its connections.
pub struct Backend {
    pub address: SocketAddr,
    requests: Arc<AtomicUsize>,
    _server: AbortOnDropHandle<()>,
}

impl Backend {
    /// Answers everything with its name.
    pub async fn named(name: &'static str) -> Self {
        Self::http(move |_| async move { Response::new(full(name)) }).await
    }

    /// Answers with the request's line, its headers and its body.
    pub async fn mirror() -> Self {
        Self::http(async |request: Request<Incoming>| {
            let (parts, body) = request.into_parts();
            let mut text = format!("{} {} {:?}\n", parts.method, parts.uri, parts.version);
            text.extend(parts.headers.iter().map(|(name, value)| format!("{name}: {}\n", value.to_str().unwrap())));
            let body = body.collect().await.map(|body| body.to_bytes()).unwrap_or_default();
            Response::new(full([text.as_bytes(), b"\n", &body].concat()))
        })
        .await
    }

    /// Sends each WebSocket message back.
    pub async fn websocket() -> Self {
        Self::tcp(async |stream| {
            if let Ok(socket) = tokio_tungstenite::accept_async(stream).await {
                let (sink, messages) = socket.split();
                drop(messages.forward(sink).await);
            }
        })
        .await
    }

    /// Speaks HTTP/1 and HTTP/2.
    pub async fn http<F>(answer: impl Fn(Request<Incoming>) -> F + Clone + Send + 'static) -> Self
    where
        F: Future<Output = Response<AnyBody>> + Send + 'static,
    {
        let requests = Arc::new(AtomicUsize::new(0));
        let counter = requests.clone();
        let backend = Self::tcp(move |stream| {
            let (answer, counter) = (answer.clone(), counter.clone());
            let service = service_fn(move |request: Request<Incoming>| {
                if request.headers().get("user-agent").is_none_or(|agent| agent != "bourse-health") {
                    counter.fetch_add(1, Ordering::Relaxed);
                }
                futures::FutureExt::never_error(answer(request))
            });
            async move {
                let server = auto::Builder::new(TokioExecutor::new());
                drop(server.serve_connection(TokioIo::new(stream), service).await);
            }
        });
        Self { requests, ..backend.await }
    }

    pub async fn tcp<F: Future<Output = ()> + Send + 'static>(serve: impl Fn(TcpStream) -> F + Send + 'static) -> Self {
        let listener = TcpListener::bind(super::any_port()).await.unwrap();
        let address = listener.local_addr().unwrap();
        let server = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                stream.set_nodelay(true).unwrap();
                connections.spawn(serve(stream));
            }
        });
        Self { address, requests: Arc::default(), _server: AbortOnDropHandle::new(server) }
    }

    pub fn target(&self, share: f64) -> Target {
        super::target(self.address, share)
    }

    pub fn id(&self) -> InstanceId {
        self.target(0.0).instance
    }

    /// Probes are not counted.
    pub fn requests(&self) -> usize {
        self.requests.load(Ordering::Relaxed)
    }
}
