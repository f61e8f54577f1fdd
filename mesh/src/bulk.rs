//! A whole file over a channel: its length, and then its bytes.

use std::io;
use std::path::Path;
use std::time::Duration;

use tokio::fs::File;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{Channel, within};

/// For each piece.
const PATIENCE: Duration = Duration::from_secs(60);
const PIECE: usize = 1 << 20;

pub async fn send(channel: &mut Channel, path: &Path) -> io::Result<()> {
    let file = File::open(path).await?;
    let length = file.metadata().await?.len();
    channel.send(&length).await?;
    let (mut file, mut piece) = (file.take(length), vec![0; PIECE]);
    while let read @ 1.. = file.read(&mut piece).await? {
        within(PATIENCE, channel.write_all(&piece[..read])).await?;
    }
    within(PATIENCE, channel.flush()).await
}

/// Fills the empty file at `path`, and syncs it.
pub async fn receive(channel: &mut Channel, path: &Path) -> io::Result<()> {
    let length: u64 = within(PATIENCE, channel.receive()).await?;
    let (mut file, mut piece, mut done) = (File::options().write(true).open(path).await?, vec![0; PIECE], 0);
    while done < length {
        let piece = &mut piece[..(length - done).min(PIECE as u64) as usize];
        within(PATIENCE, channel.read_exact(piece)).await?;
        file.write_all(piece).await?;
        done += piece.len() as u64;
    }
    file.flush().await?;
    file.sync_all().await
}
