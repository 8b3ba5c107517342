//! How a handle names its object.

use std::any::Any;
use std::sync::Arc;

/// Where a handle is, which decides what it knows of its object.
#[derive(Clone)]
pub enum HandleLocation {
    Host(Token),
    /// In the guest that has the object, with its id.
    Here(usize),
    /// In another guest, with the number that the host gave it.
    Imported(usize),
}

/// In the host: names one object of one guest.
#[derive(Clone)]
pub struct Token {
    pub home: Arc<Home>,
    pub id: usize,
}

/// Names one guest. All its tokens share this, so it lives for as long as the guest has handles.
pub struct Home {
    pub owner: Arc<dyn ObjectOwner>,
    pub slot: usize,
    pub epoch: u64,
}

impl Drop for Home {
    fn drop(&mut self) {
        self.owner.last_handle_has_gone(self);
    }
}

/// The sandbox or session whose guests hold the objects.
pub trait ObjectOwner: Any + Send + Sync {
    /// Has the object dropped soon. It never waits for the guest.
    fn drop_later(&self, token: &Token);

    fn last_handle_has_gone(&self, home: &Home);
}

/// A token whose object is dropped with it.
pub struct OwnedToken {
    pub token: Token,
    is_given_away: bool,
}

impl OwnedToken {
    pub fn new(token: Token) -> Self {
        Self { token, is_given_away: false }
    }

    /// Leaves the object to a new owner.
    pub fn into_token(mut self) -> Token {
        self.is_given_away = true;
        self.token.clone()
    }
}

impl Drop for OwnedToken {
    fn drop(&mut self) {
        if !self.is_given_away {
            self.token.home.owner.drop_later(&self.token);
        }
    }
}
