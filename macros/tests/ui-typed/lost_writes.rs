#![deny(deprecated)]

use std::cell::RefCell;
use std::sync::atomic::AtomicU32;
use std::sync::{Mutex, RwLock};

use sandgate::{Handle, sandboxed};

#[sandboxed]
fn lost(_count: &AtomicU32, _logs: &[Option<Mutex<String>>]) {}

/// Stands in for std's, which serde carries only with its feature `rc`.
type Arc<T> = Box<T>;

#[sandboxed]
fn lost_by_value(_shared: Arc<Mutex<u8>>) {}

type Cell = (u32, u32);

#[sandboxed]
fn not_lost(_a: &mut Mutex<u8>, _b: RefCell<u8>, _c: &Handle<Mutex<u8>>, _d: &Cell) {}

#[sandboxed]
#[allow(deprecated)]
fn only_read(_settings: &RwLock<u8>) {}

struct Counter;

#[sandboxed]
impl Counter {
    fn lost(&self, _total: &std::cell::Cell<u8>) {}

    #[allow(deprecated)]
    fn only_read(&self, _total: &std::cell::Cell<u8>) {}
}

sandgate::sandbox! {
    fn lost_in_a_form(_cache: &RefCell<u8>) {}
}

#[sandboxed]
fn lost_in_a_part(_lost: Option<(u8, &AtomicU32)>, _not_lost: Option<&mut AtomicU32>) {}

fn main() {}
