//! Sessions and overload from async code. The runtime has one thread, so blocking would hang a test.

use std::sync::Arc;
use std::time::Instant;

use tokio::spawn;
use tokio::time::{sleep, timeout};

use super::*;

fn run<R>(future: impl Future<Output = R>) -> R {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(future)
}

async fn until(mut happened: impl FnMut() -> bool) {
    while !happened() {
        sleep(Duration::from_millis(1)).await;
    }
}

#[sandboxed(in = sandbox)]
async fn next_async(sandbox: &Sandbox) -> Result<u32, Fault> {
    next(sandbox)
}

#[sandboxed(in = sandbox)]
async fn spin_async(sandbox: &Sandbox) -> Result<(), Fault> {
    spin(sandbox)
}

#[sandboxed]
async fn read_async(handle: &Handle<u32>) -> Result<u32, Fault> {
    read(handle)
}

fn spawn_next(sandbox: &Arc<Sandbox>) -> tokio::task::JoinHandle<Result<u32, Fault>> {
    let sandbox = Arc::clone(sandbox);
    spawn(async move { next_async(&sandbox).await })
}

both_backends!(
    #[test]
    fn many_tasks_each_get_a_fresh_guest() {
        builders!(1);
        let sandbox = builder().instances(2).build();
        let request = |number: u32| {
            let sandbox = Arc::clone(&sandbox);
            spawn(async move {
                let session = sandbox.session_async().await?;
                let handle = keep(&session, number)?;
                let counts = (next_async(&session).await?, next_async(&session).await?);
                Ok::<_, Fault>((counts, read_async(&handle).await?))
            })
        };
        run(async {
            for (number, task) in (0..).zip(Vec::from_iter((0..20).map(request))) {
                assert_eq!(task.await.unwrap().unwrap(), ((1, 2), number));
            }
        });
    }

    #[test]
    fn the_wait_for_a_session_ends_on_time_when_cancelled_and_when_dropped() {
        builders!(1);
        let sandbox = builder().max_queue(1).build();
        run(async {
            let (first, moment) =
                (sandbox.session_async().await.unwrap(), Duration::from_millis(20));
            let late = sandbox.session_until_async(Instant::now() + moment).await;
            assert_eq!(kind_of(late), FaultKind::Timeout);
            assert!(timeout(moment, sandbox.session_async()).await.is_err());
            assert_eq!(sandbox.stats().queued, 0);

            let theirs = Arc::clone(&sandbox);
            let waiting = spawn(async move { theirs.session_async().await });
            until(|| sandbox.stats().queued == 1).await;
            assert_eq!(kind_of(sandbox.session_async().await), FaultKind::Busy);
            sandbox.cancel();
            assert_eq!(kind_of(waiting.await.unwrap()), FaultKind::Cancelled);

            // The instance has gone to a future that is never polled again.
            let mut granted = Box::pin(sandbox.session_async());
            assert!(timeout(moment, &mut granted).await.is_err());
            drop((first, granted));
            assert_eq!(sandbox.stats().busy, 0);
        });
    }

    #[test]
    fn a_request_that_is_dropped_in_a_call_frees_its_instance() {
        builders!(1);
        let scratch = Scratch::new();
        let sandbox = builder().max_queue(0).allow_write([scratch.join("")]).build();
        sandbox.snapshot(add_byte, scratch.join("starts")).unwrap();
        run(async {
            let theirs = Arc::clone(&sandbox);
            let request = spawn(async move { spin_async(&*theirs.session_async().await?).await });
            until(|| sandbox.stats().calls == 1).await;
            request.abort();
            assert!(request.await.unwrap_err().is_cancelled());
            assert_eq!(next_async(&sandbox.session_async().await.unwrap()).await.unwrap(), 1);
        });
        assert_eq!(starts_in(&scratch), 1, "the snapshot has been made again");
    }

    /// Also where there are more calls than threads to wait for them.
    #[test]
    fn the_queue_counts_every_async_call_and_cancel_ends_them_all() {
        builders!(1);
        for limit in [2, 30] {
            let sandbox = builder().max_queue(limit).build();
            run(async {
                let session = sandbox.session_async().await.unwrap();
                let mut calls = Vec::new();
                for queued in 1..=limit {
                    calls.push(spawn_next(&sandbox));
                    until(|| sandbox.stats().queued == queued).await;
                }
                assert_eq!(kind_of(next_async(&sandbox).await), FaultKind::Busy);
                calls.drain(..1).for_each(|first| first.abort());
                calls.pop().unwrap().abort();
                until(|| sandbox.stats().queued == limit - 2).await;
                sandbox.cancel();
                for call in calls {
                    assert_eq!(kind_of(call.await.unwrap()), FaultKind::Cancelled);
                }
                drop(session);
                assert_eq!(next_async(&sandbox).await.unwrap(), 1);
            });
        }
    }

    #[test]
    fn a_deadline_counts_the_wait_for_a_thread() {
        builders!(1);
        let sandbox = builder().deadline(short()).build();
        warm(&sandbox);
        run(async {
            let start_one = |_| {
                let sandbox = Arc::clone(&sandbox);
                spawn(async move { spin_async(&sandbox).await })
            };
            for call in Vec::from_iter((0..200).map(start_one)) {
                assert_eq!(kind_of(call.await.unwrap()), FaultKind::Timeout);
            }
        });
        // With a deadline of its own from each turn, every one would have run.
        assert!(sandbox.stats().calls < 100);
    }
);
