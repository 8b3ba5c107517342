//! Sandboxed `async fn`s under tokio. Each runtime has one thread, so a call that blocked it would
//! hang the test.

use std::net::Ipv4Addr;
use std::thread;
use std::time::Duration;

use sandgate::{Handle, Shared};
use sandgate_fixtures::{bugs, ordinary};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};

use crate::forks::{assert_succeeds, fork};
use crate::harness::*;

fn run<R>(future: impl Future<Output = R>) -> R {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(future)
}

async fn until_calls_have_begun(sandbox: &'static Sandbox, calls: u64) {
    while sandbox.stats().calls < calls {
        sleep(Duration::from_millis(1)).await;
    }
}

both_backends!(
    #[test]
    fn a_server_answers_every_client_while_some_requests_crash_or_hang() {
        sandboxes!(SB.instances(3));
        #[sandboxed(in = SB)]
        async fn shout(request: &str) -> Result<String, Fault> {
            match request {
                // SAFETY: it ends only the guest.
                "crash" => unsafe { bugs::write_null() },
                "hang" => bugs::spin(),
                _ => {}
            }
            Ok(request.to_uppercase())
        }
        async fn serve(mut client: TcpStream) {
            let mut request = String::new();
            client.read_to_string(&mut request).await.unwrap();
            let patience = Duration::from_millis(if request == "hang" { 100 } else { 200_000 });
            let reply = match timeout(patience, shout(&request)).await {
                Ok(reply) => reply.unwrap_or_else(|fault| format!("{:?}", fault.kind())),
                Err(_) => "gave up".into(),
            };
            client.write_all(reply.as_bytes()).await.unwrap();
        }
        run(async {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
            let address = listener.local_addr().unwrap();
            tokio::spawn(async move {
                loop {
                    tokio::spawn(serve(listener.accept().await.unwrap().0));
                }
            });
            let client = |number: usize| async move {
                let (request, expected) = match number % 10 {
                    3 => ("crash".into(), "Memory".into()),
                    7 => ("hang".into(), "gave up".into()),
                    _ => (format!("client {number}"), format!("CLIENT {number}")),
                };
                let (mut server, mut reply) =
                    (TcpStream::connect(address).await.unwrap(), String::new());
                server.write_all(request.as_bytes()).await.unwrap();
                server.shutdown().await.unwrap();
                server.read_to_string(&mut reply).await.unwrap();
                assert_eq!(reply, expected);
            };
            for client in Vec::from_iter((0..60).map(|number| tokio::spawn(client(number)))) {
                client.await.unwrap();
            }
        });
    }

    #[test]
    fn dropping_the_future_stops_a_stuck_guest() {
        sandboxes!(SB);
        #[sandboxed(in = SB)]
        async fn hang(sleeps: bool) {
            if sleeps { thread::sleep(Duration::MAX) } else { bugs::spin() }
        }
        run(async {
            for sleeps in [false, true] {
                assert_eq!(count(&SB), 1);
                let calls = SB.stats().calls;
                let stuck = tokio::spawn(hang(sleeps));
                until_calls_have_begun(&SB, calls + 1).await;
                stuck.abort();
                assert!(stuck.await.unwrap_err().is_cancelled());
            }
        });
        assert_eq!(count(&SB), 1);
    }

    #[test]
    fn dropping_a_queued_future_disturbs_nobody() {
        sandboxes!(SB);
        #[sandboxed(in = SB)]
        async fn count_at_once() -> u32 {
            ordinary::count()
        }
        #[sandboxed(in = SB)]
        fn address_in_guest(buffer: &Shared) -> usize {
            buffer.as_ptr() as usize
        }
        #[sandboxed(in = SB)]
        async fn count_when_set(address: usize) -> u32 {
            // SAFETY: the buffer stays mapped while the host keeps it.
            while unsafe { bugs::read_at(address) } == 0 {
                thread::sleep(Duration::from_millis(1));
            }
            ordinary::count()
        }
        let mut cue = Shared::new(&SB, 1).unwrap();
        run(async {
            let running = tokio::spawn(count_when_set(address_in_guest(&cue)));
            until_calls_have_begun(&SB, 2).await;
            assert!(timeout(Duration::from_millis(20), count_at_once()).await.is_err());
            cue.write_at(0, &[1]);
            assert_eq!(running.await.unwrap(), 1);
            assert_eq!(count_at_once().await, 2);
        });
    }

    #[test]
    fn a_flood_of_calls_to_a_stuck_sandbox_starves_no_other() {
        sandboxes!(STUCK.max_message(4096), FREE);
        #[sandboxed(in = STUCK)]
        async fn hang() {
            thread::sleep(Duration::MAX);
        }
        #[sandboxed(in = FREE)]
        async fn answer() -> u32 {
            42
        }
        run(async {
            (0..1000).for_each(|_| drop(tokio::spawn(hang())));
            until_calls_have_begun(&STUCK, 1).await;
            sleep(Duration::from_millis(20)).await;
            assert_eq!(answer().await, 42);
        });
        assert_works(&STUCK);
    }

    #[test]
    fn a_pending_future_takes_the_room_of_its_arguments() {
        alone!();
        sandboxes!(SB);
        #[sandboxed(in = SB)]
        async fn hang(_: u32) -> Result<(), Fault> {
            loop {
                thread::park()
            }
        }
        let addresses = || {
            let pages = std::fs::read_to_string("/proc/self/statm").unwrap();
            pages.split(' ').next().unwrap().parse::<usize>().unwrap() * crate::probes::page_size()
        };
        let begin = |number| {
            let mut call = Box::pin(hang(number));
            let mut context = std::task::Context::from_waker(std::task::Waker::noop());
            assert!(call.as_mut().poll(&mut context).is_pending());
            call
        };
        SB.warm_up().unwrap();
        let mut calls = Vec::from_iter((0..100).map(begin));
        let before = addresses();
        calls.extend((0..10_000).map(begin));
        // Threads that are still starting reserve heaps of 64 MiB.
        let added = addresses().saturating_sub(before);
        assert!(added < 1 << 30, "{added} bytes");
    }

    #[test]
    fn a_forked_child_may_await_calls_too() {
        alone!();
        sandboxes!(SB);
        #[sandboxed(in = SB)]
        async fn count() -> u32 {
            ordinary::count()
        }
        assert_eq!(run(count()), 1);
        assert_succeeds(fork(|| assert_eq!(run(count()), 1)));
        assert_eq!(run(count()), 2);
    }

    #[test]
    #[deny(unfulfilled_lint_expectations)]
    fn taking_a_callback_warns_and_fails_the_call() {
        sandboxes!(SB);
        #[expect(deprecated)]
        #[sandboxed(in = SB)]
        async fn ask(callback: Option<sandgate::Callback<'_, (), u8>>) -> Result<u8, Fault> {
            Ok(callback.map_or(0, |callback| callback.call(())))
        }
        #[expect(deprecated)]
        #[allow(dead_code, reason = "only its warning matters")]
        mod method {
            pub struct Asker;
            #[sandgate::sandboxed]
            impl Asker {
                pub async fn ask(&self, _callback: sandgate::Callback<'_, (), ()>) {}
            }
        }
        let fault = run(ask(Some(sandgate::Callback::new(&mut |()| 1)))).unwrap_err();
        assert_eq!(fault.kind(), FaultKind::Encode);
        assert_mentions(fault, "cannot take a callback");
        assert_eq!(run(ask(None)).unwrap(), 0);
    }

    #[test]
    fn awaiting_the_same_instance_in_a_callback_is_reentrant() {
        sandboxes!(SB);
        #[sandboxed(in = SB)]
        async fn inner() -> Result<(), Fault> {
            Ok(())
        }
        #[sandboxed(in = SB)]
        fn outer(callback: sandgate::Callback<'_, (), bool>) -> bool {
            callback.call(())
        }
        let mut is_refused = |()| kind_of(run(inner())) == FaultKind::Reentrant;
        assert!(outer(sandgate::Callback::new(&mut is_refused)));
        run(inner()).unwrap();
    }

    #[test]
    fn references_handles_and_faults_cross_as_in_a_plain_call() {
        sandboxes!(SB);
        #[sandboxed(in = SB)]
        async fn keep(text: &str) -> Handle<String> {
            Handle::new(text.to_owned())
        }
        #[sandboxed(in = SB)]
        async fn append(kept: &Handle<String>, to: &mut String, fails: bool) -> Result<(), Fault> {
            kept.with(|text| to.push_str(text));
            assert!(!fails, "on request");
            Ok(())
        }
        run(async {
            let (kept, mut text) = (keep("b").await, String::from("a"));
            append(&kept, &mut text, false).await.unwrap();
            assert_eq!(kind_of(append(&kept, &mut text, true).await), FaultKind::Panic);
            assert_eq!(kind_of(append(&kept, &mut text, false).await), FaultKind::StaleHandle);
            assert_eq!(text, "ab");
        });
    }

    #[test]
    fn a_future_is_send_whatever_lifetimes_its_types_have() {
        type Error = Box<dyn std::error::Error + Send + Sync>;
        sandboxes!(SB);
        #[sandboxed(in = SB)]
        async fn fill(
            to: &mut [u8],
            from: &Shared,
            name: &str,
        ) -> Result<Handle<&'static str>, Error> {
            to.copy_from_slice(from);
            if name.is_empty() { Err("no name".into()) } else { Ok(Handle::new("kept")) }
        }
        #[sandboxed(in = SB)]
        async fn read(kept: &Handle<&'static str>) -> std::borrow::Cow<'static, str> {
            kept.with(|text| (*text).into())
        }
        let task = async {
            let (mut bytes, buffer) = ([1; 2], Shared::read_only(&SB, 2).unwrap());
            let error = fill(&mut bytes, &buffer, "").await.unwrap_err().to_string();
            let kept = fill(&mut bytes, &buffer, "name").await.unwrap();
            (bytes, error, read(&kept).await)
        };
        let done = run(async { tokio::spawn(task).await.unwrap() });
        assert_eq!(done, ([0; 2], "no name".into(), "kept".into()));
    }
);
