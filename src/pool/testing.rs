//! A pool's owner that has no guests.

use std::sync::{Arc, Weak};

use super::{Counters, Pool, PoolOwner};
use crate::settings::Settings;

pub struct BareOwner(Pool, Settings, Counters);

impl BareOwner {
    pub fn new(settings: Settings) -> Arc<Self> {
        Arc::new_cyclic(|this: &Weak<Self>| {
            Self(Pool::new(settings.instances, this.clone()), settings, Counters::default())
        })
    }
}

impl PoolOwner for BareOwner {
    fn pool(&self) -> &Pool {
        &self.0
    }

    fn settings(&self) -> &Settings {
        &self.1
    }

    fn counters(&self) -> &Counters {
        &self.2
    }
}
