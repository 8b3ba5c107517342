//! Accepts connections. Unlike `axum::serve`, it bounds their number and how long each lasts.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncWriteExt, copy, sink};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tracing::{Instrument, field};

use crate::CONFIG;

/// With the guests, these fit the usual limit of 1024 descriptors.
const MAX_CONNECTIONS: usize = 128;
const HEAD_TOO_SLOW: &[u8] = b"HTTP/1.1 408 Request Timeout\r\ncontent-length: 0\r\n\r\n";

pub async fn accept(listener: TcpListener, router: Router) {
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(place) = Arc::clone(&places).acquire_owned().await {
        match listener.accept().await {
            Ok((stream, peer)) => {
                // One deadline each for the head, the upload, a tenant's start, the work and the answer.
                let connection = timeout(5 * CONFIG.deadline, serve(stream, router.clone()));
                let span = tracing::info_span!("request", %peer, tenant = field::Empty);
                tokio::spawn(async { (connection.await, drop(place)) }.instrument(span));
            }
            Err(error) => {
                tracing::error!(%error, "no connection accepted");
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

/// Serves one request. If the client goes away, hyper drops the handler's future.
async fn serve(mut stream: TcpStream, router: Router) {
    let connection = http1::Builder::new()
        .keep_alive(false)
        .timer(TokioTimer::new())
        .header_read_timeout(CONFIG.deadline)
        .serve_connection(TokioIo::new(&mut stream), TowerToHyperService::new(router));
    match connection.await {
        // Closing with an upload unread would reset the connection, and lose the answer that says why.
        Ok(()) => _ = timeout(CONFIG.deadline, copy(&mut stream, &mut sink())).await,
        Err(error) if error.is_timeout() => _ = stream.write_all(HEAD_TOO_SLOW).await,
        Err(_) => {}
    }
}
