//! Builds a vector of primitives in place of serde's visitor, and charges for it in bulk.

use std::marker::PhantomData;

use serde::de::{SeqAccess, Visitor};

use super::scope::Scope;
use super::wrappers::Context;
use crate::budget::MAX_SIZE_HINT;
use crate::primitive::Primitive;
use crate::recognize::{self, ReadVec};
use crate::{Error, Run};

/// The value of `V`, if that is serde's own visitor for such a vector.
#[inline]
pub(super) fn read_if_primitive<'de, V: Visitor<'de>, A: SeqAccess<'de>>(
    access: &mut A,
    context: Context<'_>,
) -> Option<Result<V::Value, A::Error>> {
    recognize::read_if_vec::<V, _>(&mut VecReader { access, context, input: PhantomData })
}

struct VecReader<'a, 'de, A> {
    access: &'a mut A,
    context: Context<'a>,
    input: PhantomData<&'de ()>,
}

impl<'de, A: SeqAccess<'de>> ReadVec for VecReader<'_, 'de, A> {
    type Error = A::Error;

    #[inline]
    fn read_vec<P: Primitive>(&mut self) -> Result<Vec<P>, A::Error> {
        let Context { scope, nesting } = self.context;
        nesting.descend(0).map_err(|error| scope.refuse::<A::Error>(error))?;
        let claimed = self.access.size_hint().unwrap_or(0);
        scope.charge::<_, A::Error>(|budget| budget.covers(claimed, size_of::<P>()))?;
        let room = claimed.min(MAX_SIZE_HINT);
        let mut vector = Run::empty_vec(room).map_err(|error| scope.refuse::<A::Error>(error))?;
        while let Some(element) = self.access.next_element()? {
            if vector.len() == vector.capacity() {
                grow(&mut vector, claimed, scope).map_err(|e| scope.refuse::<A::Error>(e))?;
            }
            vector.push(element);
        }
        let bytes = size_of_val(&vector[..]);
        scope.outline.position.advance(vector.len());
        // It may be on its way to an `Rc<[P]>`.
        scope.charge::<_, A::Error>(|budget| {
            budget.charge_run(bytes).and(budget.check_copy(bytes))
        })?;
        Ok(vector)
    }
}

/// Makes room for more elements, as far as the input has shown that it has them.
#[cold]
fn grow<P>(vector: &mut Vec<P>, claimed: usize, scope: &Scope) -> Result<(), Error> {
    let (len, budget) = (vector.len(), scope.budget.borrow());
    budget.covers(len + 1, size_of::<P>())?;
    let wanted = match claimed.saturating_sub(len) {
        0 => len.max(8),
        left => left.min(len.max(MAX_SIZE_HINT)),
    };
    let affordable = budget.left() / size_of::<P>() - len;
    vector.try_reserve_exact(wanted.min(affordable)).map_err(|_| Error::out_of_memory())
}
