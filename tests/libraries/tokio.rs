//! tokio's multi-threaded runtime runs with all its drivers: signals, timers, files and sockets.

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use libraries::*;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::signal::unix::{SignalKind, signal};
use tokio::{fs, runtime, time};

const MOMENT: Duration = Duration::from_millis(20);

async fn signals() -> io::Result<String> {
    let mut arrivals = signal(SignalKind::user_defined1())?;
    let mut received = 0;
    for _ in 0..3 {
        // SAFETY: `kill` takes no pointer, and tokio has installed a handler.
        assert_eq!(unsafe { libc::kill(libc::getpid(), libc::SIGUSR1) }, 0);
        received += arrivals.recv().await.iter().count();
    }
    Ok(format!("{received} signals"))
}

async fn timers() -> io::Result<String> {
    let start = Instant::now();
    time::sleep(MOMENT).await;
    let expired = time::timeout(MOMENT, std::future::pending::<()>()).await.is_err();
    Ok(format!("expired: {expired}, waited: {}", start.elapsed() >= 2 * MOMENT))
}

async fn files(folder: PathBuf) -> io::Result<String> {
    let [first, copy, moved] = ["a/b/first", "a/copy", "moved"].map(|name| folder.join(name));
    fs::create_dir_all(first.parent().unwrap()).await?;
    let mut file = fs::File::create(&first).await?;
    file.write_all(b"written by a blocking thread").await?;
    file.sync_all().await?;
    let copied = fs::copy(&first, &copy).await?;
    fs::rename(&copy, &moved).await?;
    fs::remove_dir_all(folder.join("a")).await?;
    let left = fs::read_dir(&folder).await?.next_entry().await?.map(|entry| entry.file_name());
    Ok(format!("{copied} bytes in {left:?}: {}", fs::read_to_string(&moved).await?))
}

/// More than the socket's buffer holds, so each side has to wait for the other.
async fn sockets() -> io::Result<String> {
    let (mut near, mut far) = UnixStream::pair()?;
    let sent: Vec<u8> = (0..251).collect::<Vec<u8>>().repeat(4000);
    let writer = tokio::spawn(async move { near.write_all(&sent).await.map(|()| sent) });
    let mut received = Vec::new();
    far.read_to_end(&mut received).await?;
    Ok(format!("{} bytes, intact: {}", received.len(), received == writer.await??))
}

fn run(folder: PathBuf) -> Vec<Result<String, String>> {
    let runtime =
        runtime::Builder::new_multi_thread().worker_threads(3).enable_all().build().unwrap();
    let tasks = [
        runtime.spawn(signals()),
        runtime.spawn(timers()),
        runtime.spawn(files(folder)),
        runtime.spawn(sockets()),
    ];
    tasks.map(|task| runtime.block_on(task).unwrap().map_err(|error| error.to_string())).into()
}

fn main() {
    let outside = run(new_folder("outside"));
    assert!(outside.iter().all(Result::is_ok), "{outside:?}");

    let granted = new_folder("granted");
    let sandbox = keep(sandbox("tokio").allow_write(grant(&granted)));
    for guest in ["first", "fresh"].map(Path::new) {
        assert_same(sandbox, &inside(sandbox, run, granted.join(guest)), &outside);
        sandbox.reset();
    }
}
