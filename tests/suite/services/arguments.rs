//! `in = <argument>`, and calls that find their sandbox through a handle.

use std::ffi::c_int;

use super::*;

#[sandboxed(in = sandbox)]
fn read_in(handle: &Handle<u32>, sandbox: &Sandbox) -> Result<u32, Fault> {
    Ok(handle.with(|value| *value))
}

#[sandboxed(in = sandbox)]
unsafe extern "C" {
    safe fn abs(sandbox: &Sandbox, number: c_int) -> Result<c_int, Fault>;
}

struct Tally(u32);

#[sandboxed(in = sandbox)]
impl Tally {
    fn new(sandbox: &Sandbox, start: u32) -> Result<Self, Fault> {
        Ok(Self(start + next(sandbox)?))
    }

    fn add(&mut self, other: &Self) -> Result<u32, Fault> {
        self.0 += other.0;
        Ok(self.0)
    }
}

#[sandboxed(in = tenant)]
mod library {
    use super::*;

    pub fn open(tenant: &Sandbox) -> Result<Handle<u32>, Fault> {
        Ok(Handle::new(next(tenant)?))
    }

    pub fn double(handle: &Handle<u32>) -> Result<u32, Fault> {
        Ok(2 * read(handle)?)
    }
}

both_backends!(
    #[test]
    fn a_module_names_the_argument_once() {
        builders!(1);
        let tenant = builder().build();
        let handles = [(); 2].map(|()| library::open(&tenant).unwrap());
        assert_eq!(handles.map(|handle| library::double(&handle).unwrap()), [2, 4]);
        assert_eq!(tenant.stats().calls, 4);
    }

    #[test]
    fn passing_the_argument_on_is_a_plain_call() {
        builders!(2);
        #[sandboxed(in = here)]
        fn all_ways(here: &Sandbox) -> Result<[u32; 4], Fault> {
            let on_thread = std::thread::scope(|scope| scope.spawn(|| next(here)).join().unwrap());
            let by_pointer = here.call(|()| ordinary::count(), ())?;
            Ok([on_thread?, by_pointer, next(here)?, read(&keep(here, 9)?)?])
        }
        static FIXED: Sandbox = Sandbox::named("fixed").backend(BACKEND);
        let tenant = builder().build();
        let session = tenant.session().unwrap();
        assert_eq!(all_ways(&session).unwrap(), [1, 2, 3, 9]);
        drop(session);
        for sandbox in [&*tenant, &FIXED] {
            assert_eq!(all_ways(sandbox).unwrap(), [1, 2, 3, 9]);
            assert_eq!(abs(sandbox, -4).unwrap(), 4);
        }
        assert_eq!(FIXED.stats().calls, 2);
        FIXED.shutdown();
    }

    #[test]
    fn proxies_and_handles_remember_their_sandbox_and_fit_no_other() {
        builders!(2);
        let [a, b] = [(); 2].map(|()| builder().build());
        let [mut first, second, mut foreign] =
            [&a, &a, &b].map(|sandbox| TallyProxy::new(sandbox, 10).unwrap());
        assert_eq!(first.add(&second).unwrap(), 11 + 12);
        assert_eq!(kind_of(foreign.add(&second)), FaultKind::StaleHandle);
        let handle = keep(&a, 5).unwrap();
        assert_eq!(read_in(&handle, &a).unwrap(), 5);
        assert_eq!(kind_of(read_in(&handle, &b)), FaultKind::StaleHandle);
    }

    #[test]
    fn a_guest_reaches_another_sandbox_only_if_it_is_listed() {
        builders!(3);
        static LISTED: Sandbox = Sandbox::named("listed").backend(BACKEND);
        static OTHER: Sandbox = Sandbox::named("other").backend(BACKEND);
        #[sandboxed(in = sandbox)]
        fn reach_out(sandbox: &Sandbox) -> Result<(u32, u32, Vec<FaultKind>), Fault> {
            // It has the name of the sandbox that this runs in.
            let namesake = builder().build();
            let refused = [next(&OTHER), next(&namesake), namesake.call(|()| 0, ())];
            Ok((next(&LISTED)?, read(&keep(&LISTED, 8)?)?, refused.map(kind_of).into()))
        }
        assert_eq!(next(&LISTED).unwrap(), 1);
        let tenant = builder().allow_calls([&LISTED]).build();
        assert_eq!(reach_out(&tenant).unwrap(), (2, 8, vec![FaultKind::Denied; 3]));
        assert_eq!(reach_out(&tenant.session().unwrap()).unwrap().0, 3);
        assert_eq!(OTHER.stats().calls, 0);
        LISTED.shutdown();
    }
);
