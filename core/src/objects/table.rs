//! Names a guest's objects by number.

use std::any::Any;
use std::cell::RefCell;
use std::rc::Rc;

/// A guest's objects. From its lowest bits up, an id holds an index, whether the object borrows from
/// another, and the number of objects that had the index before.
#[derive(Default)]
pub struct Objects(RefCell<Table>);

#[derive(Default)]
struct Table {
    entries: Vec<(usize, Option<Rc<dyn Any>>)>,
    free: Vec<usize>,
}

/// An index is given up when its count is full, so a short id leaves more bits to that.
const INDICES: usize = if usize::BITS == 64 { 1 << 28 } else { 1 << 20 };
const BORROWER: usize = INDICES;
const GENERATION: usize = BORROWER << 1;

/// Whether the object with this id borrows from another, so that its drop ends a borrow.
#[inline]
pub fn is_borrower(id: usize) -> bool {
    id & BORROWER != 0
}

impl Objects {
    /// Keeps `object`, and returns its id.
    pub fn insert(&self, object: Rc<dyn Any>) -> usize {
        self.insert_marked(object, 0)
    }

    /// Like [`insert`](Self::insert), with an id for which [`is_borrower`] holds.
    pub fn insert_borrower(&self, object: Rc<dyn Any>) -> usize {
        self.insert_marked(object, BORROWER)
    }

    fn insert_marked(&self, object: Rc<dyn Any>, mark: usize) -> usize {
        let mut table = self.0.borrow_mut();
        let unmarked = table.free.pop().unwrap_or_else(|| {
            assert!(table.entries.len() < INDICES, "too many handles");
            table.entries.push((0, None));
            table.entries.len() - 1
        });
        table.entries[unmarked % INDICES] = (unmarked | mark, Some(object));
        unmarked | mark
    }

    /// The object that `id` names.
    #[inline]
    pub fn get(&self, id: usize) -> Option<Rc<dyn Any>> {
        let table = self.0.borrow();
        table.entries.get(id % INDICES).filter(|(current, _)| *current == id)?.1.clone()
    }

    /// Changes what an id names, without freeing the id.
    pub fn replace(&self, id: usize, object: Option<Rc<dyn Any>>) -> Option<Rc<dyn Any>> {
        let mut table = self.0.borrow_mut();
        let (_, place) =
            table.entries.get_mut(id % INDICES).filter(|(current, _)| *current == id)?;
        std::mem::replace(place, object)
    }

    /// Takes an object out. Its id never names another.
    pub fn remove(&self, id: usize) -> Option<Rc<dyn Any>> {
        let object = self.replace(id, None)?;
        self.0.borrow_mut().free.extend((id & !BORROWER).checked_add(GENERATION));
        Some(object)
    }
}
