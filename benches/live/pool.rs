//! A server with a fixed pool of workers, first come first served. It needs nothing installed, so it also runs in a
//! container or a guest.
//!
//! For `/BURN/WAIT`, a worker burns that many microseconds of CPU time and then waits that many. Other paths are free.

use std::hint::black_box;
use std::io::{BufRead, BufReader, Write};
use std::net::{IpAddr, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use futures::executor::block_on;
use nix::time::ClockId;
use tokio::net::TcpSocket;
use tokio::sync::Semaphore;

use crate::hardware;

/// A real application takes a while to load. One that did not would flatter the side that starts instances on demand.
const START_TIME: Duration = Duration::from_millis(800);
const BACKLOG: u32 = 1024;

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, env = "HOST")]
    host: IpAddr,
    #[arg(long, env = "PORT")]
    port: u16,
    #[arg(long, env = "WORKERS")]
    workers: usize,
    /// Run on these cores alone
    #[arg(long, value_delimiter = ',')]
    cores: Vec<usize>,
    /// BURN is turns of a loop. An emulated guest's CPU clock runs on while the host holds the guest back
    #[arg(long)]
    count_turns: bool,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        if !self.cores.is_empty() {
            hardware::pin(hardware::THIS_THREAD, &self.cores)?;
        }
        tokio::time::sleep(START_TIME).await;
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseaddr(true)?;
        socket.bind((self.host, self.port).into())?;
        let listener = socket.listen(BACKLOG)?;
        let workers = Arc::new(Semaphore::new(self.workers));
        loop {
            let connection = listener.accept().await?.0.into_std()?;
            connection.set_nonblocking(false)?;
            let workers = workers.clone();
            thread::spawn(move || serve(&connection, &workers, self.count_turns));
        }
    }
}

/// Like most servers, it does the work even if the client has gone meanwhile.
fn serve(mut connection: &TcpStream, workers: &Semaphore, count_turns: bool) -> Result<()> {
    let mut lines = BufReader::new(connection).lines();
    while let Some(first) = lines.next() {
        let (burn, wait) = demands(&first?).unwrap_or_default();
        for header in lines.by_ref() {
            if header?.is_empty() {
                break;
            }
        }

        let worker = block_on(workers.acquire())?;
        if count_turns {
            spin(burn);
        } else {
            let done = cpu_time()? + Duration::from_micros(burn);
            while cpu_time()? < done {}
        }
        thread::sleep(Duration::from_micros(wait));
        drop(worker);
        connection.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")?;
    }
    Ok(())
}

fn demands(request_line: &str) -> Option<(u64, u64)> {
    let (burn, wait) = request_line.split(' ').nth(1)?.strip_prefix('/')?.split_once('/')?;
    Some((burn.parse().ok()?, wait.parse().ok()?))
}

fn spin(turns: u64) {
    for turn in 0..turns {
        black_box(turn);
    }
}

fn cpu_time() -> Result<Duration> {
    Ok(ClockId::CLOCK_THREAD_CPUTIME_ID.now()?.into())
}
