//! The two ends of a transfer, which are the same for an upload, a copy between nodes and a download.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use bourse_mesh::within;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc;

use crate::index::{CHUNK, Index};
use crate::shelf::Shelf;
use crate::unpack::{self, Unpacker};
use crate::wire::{Ear, Meter, PATIENCE, Step, Wire, out_of_turn};
use crate::{Error, Parcel, Result};
use bourse_mesh::aside;

/// How many chunks may wait between the network and the disk.
const QUEUED_CHUNKS: usize = 8;

/// Sends what the other end lacks, and returns how many bytes that was. `progress` is told how many of how many.
pub async fn send(wire: &mut Wire, parcel: &Parcel, mut progress: impl FnMut(u64, u64)) -> Result<u64> {
    let gaps = loop {
        match wire.ear.hear(drop).await? {
            Step::Done => return Ok(0),
            Step::WantIndex => wire.mouth.say(&Step::Index(parcel.index.bytes.clone())).await?,
            Step::Want(gaps) => break gaps,
            _ => return Err(out_of_turn()),
        }
    };
    let total = unpack::total(&parcel.index, &gaps)?;
    let (parcel, (packed, mut chunks)) = (parcel.clone(), mpsc::channel::<Vec<u8>>(QUEUED_CHUNKS));
    let write = async {
        while let Some(chunk) = chunks.recv().await {
            wire.mouth.0.write_all(&chunk).await?;
            // Encrypting is work enough to keep the trader waiting, which shares this thread.
            tokio::task::yield_now().await;
        }
        wire.mouth.0.flush().await.map_err(Error::from)
    };
    let verdict = wire.ear.hear_done(|done| progress(done, total));
    tokio::try_join!(verdict, aside(move || unpack::pack(&parcel, &gaps, &packed)), write)?;
    Ok(total)
}

/// Fills `shelf`. `turn` is dropped once nothing more will be written, even if this is cancelled.
pub async fn receive(wire: &mut Wire, shelf: &Shelf, meter: &Meter, turn: impl Send + Sync + 'static) -> Result<()> {
    let Wire { ear, mouth } = wire;
    mouth.say(&Step::WantIndex).await?;
    let Step::Index(bytes) = ear.hear(drop).await? else { return Err(out_of_turn()) };
    let work = Arc::new((shelf.clone(), turn));
    let prepare = on_shelf(work.clone(), |shelf| {
        let index = Index::read(shelf.id, bytes)?;
        Ok((shelf.prepare(&index)?, index))
    });
    let (gaps, index) = mouth.during(meter, prepare).await?;
    let total = unpack::total(&index, &gaps)?;
    mouth.say(&Step::Want(gaps.clone())).await?;

    let (arrived, chunks) = mpsc::channel(QUEUED_CHUNKS);
    let unpack = on_shelf(work, move |shelf| {
        let mut unpacker = Unpacker::new(chunks);
        gaps.iter().try_for_each(|gap| unpacker.fill(shelf, &index, gap))?;
        shelf.settle(&index)
    });
    let (read, unpacked) = mouth.during(meter, async { tokio::join!(read(ear, total, meter, arrived), unpack) }).await;
    read.map_err(Error::from).and(unpacked)
}

async fn on_shelf<T: Send + 'static>(
    held: Arc<(Shelf, impl Send + Sync + 'static)>,
    work: impl FnOnce(&Shelf) -> Result<T> + Send + 'static,
) -> Result<T> {
    aside(move || {
        let outcome = work(&held.0);
        if outcome.as_ref().is_err_and(Error::is_full_disk) {
            held.0.abandon();
        }
        drop(held);
        outcome
    })
    .await
}

async fn read(ear: &mut Ear, mut left: u64, meter: &Meter, arrived: mpsc::Sender<Vec<u8>>) -> io::Result<()> {
    while left > 0 {
        let wanted = left.min(CHUNK as u64);
        let (mut chunk, mut rest) = (Vec::with_capacity(wanted as usize), (&mut ear.0).take(wanted));
        while rest.limit() > 0 {
            if within(PATIENCE, rest.read_buf(&mut chunk)).await? == 0 {
                return Err(ErrorKind::UnexpectedEof.into());
            }
        }
        left -= wanted;
        meter.add(wanted);
        if arrived.send(chunk).await.is_err() {
            break;
        }
        tokio::task::yield_now().await;
    }
    Ok(())
}
