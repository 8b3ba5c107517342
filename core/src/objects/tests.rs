//! Plays a host that keeps to no rule. Under Miri, a reference that dangles or aliases is an error.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use super::*;

/// Counts its drops.
struct Text(String, Rc<Cell<usize>>);

impl Drop for Text {
    fn drop(&mut self) {
        self.1.set(self.1.get() + 1);
    }
}

/// Reads its texts to the last.
struct Reader<'a>(Vec<&'a str>);

impl Drop for Reader<'_> {
    fn drop(&mut self) {
        assert!(self.0.iter().all(|text| text.starts_with("text")));
    }
}

struct Writer<'a>(&'a mut Text);

impl Drop for Writer<'_> {
    fn drop(&mut self) {
        self.0.0.push('.');
    }
}

/// Borrows a value that borrows.
struct Word<'a>(&'a &'a str);

type KeptReader = Borrowing<Reader<'static>>;

#[derive(Default)]
struct Family {
    objects: Objects,
    drops: Rc<Cell<usize>>,
}

/// A call's region. Each function below uses it as the macros do, for a parameter of its own.
fn region<'a>() -> Region<'a> {
    // SAFETY: the callers return nothing with the lifetime, and name their types alike.
    unsafe { Region::new() }
}

// `None` is where a guest fails the call.
#[expect(clippy::extra_unused_lifetimes, reason = "each stands for a method's own")]
impl Family {
    fn cell<T: 'static>(&self, id: usize) -> Option<Rc<RefCell<T>>> {
        self.objects.get(id)?.downcast().ok()
    }

    fn keep<S: 'static>(&self, value: Borrowing<S>) -> usize {
        self.objects.insert_borrower(Rc::new(RefCell::new(value)))
    }

    fn text(&self) -> usize {
        self.objects.insert(Rc::new(RefCell::new(Text("text".into(), self.drops.clone()))))
    }

    fn grow(&self, text: usize) -> Option<usize> {
        let mut text = LentMut::<Text>::new(self.cell(text)?)?;
        text.0 = format!("{}!", text.0);
        Some(text.0.len())
    }

    fn reader<'a>(&self, text: usize) -> Option<usize> {
        let region = region::<'a>();
        let text: &'a Text = region.extend(Lent::new(self.cell(text)?)?);
        Some(self.keep(region.keep::<Reader<'a>, Reader<'static>, ()>(Reader(vec![&text.0]))))
    }

    fn writer<'a>(&self, text: usize) -> Option<usize> {
        let region = region::<'a>();
        let text: &'a mut Text = region.extend_mut(LentMut::new(self.cell(text)?)?);
        Some(self.keep(region.keep::<Writer<'a>, Writer<'static>, ()>(Writer(text))))
    }

    fn write<'a>(&self, writer: usize) -> Option<usize> {
        let region = region::<'a>();
        let mut lent = LentMut::<Borrowing<Writer<'static>>>::new(self.cell(writer)?)?;
        let writer: &mut Writer<'a> = region.open_mut(&mut lent);
        writer.0.0.push('w');
        Some(writer.0.0.len())
    }

    fn read<'a>(&self, reader: usize) -> Option<usize> {
        let region = region::<'a>();
        let lent = Lent::<KeptReader>::new(self.cell(reader)?)?;
        let reader: &Reader<'a> = region.open(&lent);
        Some(reader.0.concat().len())
    }

    fn word<'a, 'b>(&self, reader: usize) -> Option<usize> {
        let (inner, outer) = (region::<'a>(), region::<'b>());
        let lent: &'b KeptReader = outer.extend(Lent::new(self.cell(reader)?)?);
        let reader: &Reader<'_> = inner.open(lent);
        Some(self.keep(outer.keep::<Word<'b>, Word<'static>, ()>(Word(&reader.0[0]))))
    }

    fn spell<'a>(&self, word: usize) -> Option<usize> {
        let region = region::<'a>();
        let lent = Lent::<Borrowing<Word<'static>>>::new(self.cell(word)?)?;
        let word: &Word<'a> = region.open(&lent);
        Some(word.0.chars().count())
    }

    /// Each ends up with what the other has borrowed.
    fn swap<'a>(&self, one: usize, other: usize) -> Option<usize> {
        let region = region::<'a>();
        let mut one = LentMut::<KeptReader>::new(self.cell(one)?)?;
        let mut other = LentMut::<KeptReader>::new(self.cell(other)?)?;
        std::mem::swap::<Reader<'a>>(region.open_mut(&mut one), region.open_mut(&mut other));
        Some(0)
    }

    /// Moves one reader into another.
    fn absorb<'a>(&self, into: usize, taken: usize) -> Option<usize> {
        let region = region::<'a>();
        let mut into = LentMut::<KeptReader>::new(self.cell(into)?)?;
        self.cell::<KeptReader>(taken)?;
        let taken = self.objects.remove(taken)?.downcast::<RefCell<KeptReader>>().ok()?;
        let taken: Reader<'a> = region.take(Rc::into_inner(taken)?.into_inner());
        let into: &mut Reader<'a> = region.open_mut(&mut into);
        into.0[0] = taken.0[0];
        Some(0)
    }

    fn drop(&self, id: usize) {
        drop(self.objects.remove(id));
    }
}

#[test]
fn a_child_keeps_its_parent_alive() {
    let family = Family::default();
    let text = family.text();
    let reader = family.reader(text).unwrap();
    let word = family.word(reader).unwrap();
    family.drop(text);
    family.drop(reader);
    assert_eq!((family.spell(word), family.drops.get()), (Some(4), 0));
    family.drop(word);
    assert_eq!(family.drops.get(), 1);
}

#[test]
fn a_child_keeps_its_parent_borrowed() {
    let family = Family::default();
    let text = family.text();
    let readers = [family.reader(text).unwrap(), family.reader(text).unwrap()];
    for reader in readers {
        assert_eq!((family.grow(text), family.writer(text)), (None, None));
        family.drop(reader);
    }
    let writer = family.writer(text).unwrap();
    assert_eq!((family.grow(text), family.reader(text)), (None, None));
    assert_eq!(family.write(writer), Some("textw".len()));
    family.drop(writer);
    assert_eq!(family.grow(text), Some("textw.!".len()));
}

#[test]
fn a_reference_that_changes_hands_takes_its_loan_along() {
    let family = Family::default();
    let texts = [family.text(), family.text()];
    family.grow(texts[1]);
    let readers = texts.map(|text| family.reader(text).unwrap());
    family.swap(readers[0], readers[1]).unwrap();
    [texts[0], texts[1], readers[1]].into_iter().for_each(|id| family.drop(id));
    assert_eq!(family.read(readers[0]), Some("text!".len()));
    family.drop(readers[0]);
    assert_eq!(family.drops.get(), 2);
}

#[test]
fn joining_again_and_again_takes_no_more_memory_or_stack() {
    let family = Family::default();
    let text = family.text();
    let first = family.reader(text).unwrap();
    for round in 0..100 {
        let next = family.reader(text).unwrap();
        let (one, other) = if round % 2 == 0 { (first, next) } else { (next, first) };
        family.swap(one, other).unwrap();
        family.drop(next);
    }
    let (loans, depth) = family.cell::<KeptReader>(first).unwrap().borrow().loans_and_depth();
    assert!(loans == 1 && depth <= 1, "{loans} loans through {depth} sets");
}

#[test]
fn an_id_says_whether_its_object_borrows_and_never_names_another() {
    let family = Family::default();
    let text = family.text();
    let reader = family.reader(text).unwrap();
    family.drop(reader);
    let next = family.text();
    assert_eq!([text, reader, next].map(is_borrower), [false, true, false]);
    assert!(family.objects.get(reader).is_none() && family.objects.get(next).is_some());
}

#[test]
#[should_panic = "differ in more than a lifetime"]
fn a_value_is_never_kept_as_another_type() {
    region().keep::<u8, u64, ()>(1);
}

#[test]
fn calls_and_drops_in_any_order_free_each_value_once() {
    let mut successes = 0;
    for seed in 0..if cfg!(miri) { 6 } else { 500 } {
        let mut random = fastrand::Rng::with_seed(seed);
        let family = Family::default();
        let (mut ids, mut texts) = (vec![family.text()], 1);
        for _ in 0..150 {
            let mut recent = || ids[random.usize(ids.len().saturating_sub(8)..ids.len())];
            let (one, other) = (recent(), recent());
            match random.u8(..14) {
                0 => {
                    ids.push(family.text());
                    texts += 1;
                }
                1..=3 => ids.extend(family.reader(one)),
                4 => ids.extend(family.writer(one)),
                5 => ids.extend(family.word(one)),
                6 | 7 => successes += family.swap(one, other).iter().count(),
                8 | 9 => successes += family.absorb(one, other).iter().count(),
                10 => family.drop(one),
                _ => {
                    let uses = [Family::grow, Family::write, Family::read, Family::spell];
                    uses.into_iter().for_each(|use_it| _ = use_it(&family, one));
                }
            }
        }
        random.shuffle(&mut ids);
        for &id in &ids {
            family.drop(id);
            let survivor = ids[random.usize(..ids.len())];
            _ = (family.read(survivor), family.spell(survivor));
        }
        assert_eq!(family.drops.get(), texts, "seed {seed}");
    }
    assert!(successes > 0);
}
