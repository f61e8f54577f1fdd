//! Answers each request of a connection, by itself or from an instance.

use std::convert::Infallible;
use std::rc::Rc;

use futures::future::LocalBoxFuture;
use http::{HeaderValue, Request, Response, StatusCode, header};
use hyper::body::Incoming;

use super::{Busy, Client};
use crate::proxy::failure::Failure;
use crate::proxy::forward::Exchange;
use crate::proxy::headers::Head;
use crate::proxy::reply::Reply;
use crate::proxy::upload::Upload;
use crate::routing::host_name;

pub struct Service(pub Rc<Client>);

impl hyper::service::Service<Request<Incoming>> for Service {
    type Response = Response<Reply>;
    type Error = Infallible;
    type Future = LocalBoxFuture<'static, Result<Response<Reply>, Infallible>>;

    fn call(&self, request: Request<Incoming>) -> Self::Future {
        let client = &self.0;
        let entry = client.worker.shared.access_log.as_ref().map(|log| log.begin(client.origin.ip, &request));
        let mut busy = Busy::new(client, entry);
        let (parts, body) = request.into_parts();
        let upload = Upload::new(body, client);
        let head = if client.ambiguous.get() && parts.headers.contains_key(header::TRANSFER_ENCODING) {
            Err(Failure::AmbiguousFraming)
        } else {
            Head::new(parts, &client.origin)
        };
        Box::pin(async move {
            let answer = match &head {
                Ok(head) => answer(&mut busy, head, upload).await,
                Err(failure) => Err(*failure),
            };
            let client = &busy.client;
            let mut response = answer.unwrap_or_else(|failure| failure.response(&client.worker.shared.metrics));
            let status = response.status();
            if !client.activity.multiplexed.get()
                && status != StatusCode::SWITCHING_PROTOCOLS
                && (client.worker.draining.get() || !head.is_ok_and(|head| head.persistent))
            {
                client.last_reply.set(true);
                response.headers_mut().insert(header::CONNECTION, const { HeaderValue::from_static("close") });
            }
            if let Some(line) = busy.line() {
                line.status = status.as_u16();
                line.instance = response.body().instance();
            }
            response.body_mut().send_as(busy);
            Ok(response)
        })
    }
}

async fn answer(busy: &mut Busy, head: &Head, upload: Upload) -> Result<Response<Reply>, Failure> {
    let shared = &busy.client.worker.shared;
    if let Some(answer) = shared.certificates.challenge_at(head.target.path()) {
        return Ok(Reply::text(StatusCode::OK, answer.into()));
    }
    let Some(application) = shared.routes.find(head.host.as_bytes(), head.target.path()) else {
        return Err(if shared.routes.is_known() { Failure::UnknownHost } else { Failure::NoRoutesYet });
    };
    if let Some(port) = shared.redirect_port.filter(|_| !head.came_by_https()) {
        return redirect(head, port);
    }
    if let Some(line) = busy.line() {
        line.app = Some(application.name.clone());
    }
    Exchange::new(&busy.client, head, upload).forward(&application).await
}

fn redirect(head: &Head, port: u16) -> Result<Response<Reply>, Failure> {
    let host = String::from_utf8_lossy(host_name(head.host.as_bytes()));
    let port = if port == 443 { String::new() } else { format!(":{port}") };
    let target = Some(head.target.as_str()).filter(|target| target.starts_with('/')).unwrap_or("/");
    let location = HeaderValue::try_from(format!("https://{host}{port}{target}")).map_err(|_| Failure::BadHost)?;
    let mut response = Reply::text(StatusCode::PERMANENT_REDIRECT, "Use HTTPS.\n".into());
    response.headers_mut().insert(header::LOCATION, location);
    Ok(response)
}
