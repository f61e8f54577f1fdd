//! Bytes as they are, for what no HTTP library would send.

use std::net::SocketAddr;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::DEADLINE;

pub async fn open(address: SocketAddr, text: &str) -> TcpStream {
    let mut stream = TcpStream::connect(address).await.unwrap();
    stream.write_all(text.as_bytes()).await.unwrap();
    stream
}

/// All that comes until the connection ends, however it ends.
pub async fn read_rest(stream: &mut TcpStream) -> String {
    let mut bytes = Vec::new();
    drop(tokio::time::timeout(DEADLINE, stream.read_to_end(&mut bytes)).await.expect("the connection stays open"));
    String::from_utf8_lossy(&bytes).into_owned()
}

pub async fn exchange(address: SocketAddr, text: &str) -> String {
    read_rest(&mut open(address, text).await).await
}

/// `None` if the connection ends first.
pub async fn read_head(stream: &mut TcpStream) -> Option<String> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        head.push(stream.read_u8().await.ok()?.into());
    }
    Some(head)
}
