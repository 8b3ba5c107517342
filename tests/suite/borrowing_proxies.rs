//! Proxies that borrow from other proxies.

use std::time::Duration;
use std::{mem, thread};

use sandgate::Shared;
use sandgate_fixtures::bugs;

use crate::harness::*;

struct Book(Vec<String>);
struct Page<'a>(&'a Book, usize);
struct Word<'a>(&'a str);
/// Undoes its additions unless it is committed.
struct Draft<'a>(&'a mut Book, usize, Duration);

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        thread::sleep(self.2);
        self.0.0.truncate(self.1);
    }
}

/// Is slow to drop until the host sets the shared byte at this address.
struct Bookmark<'a>(&'a Book, usize);

impl Drop for Bookmark<'_> {
    fn drop(&mut self) {
        // SAFETY: the host keeps the buffer, so it stays mapped.
        if unsafe { bugs::read_at(self.1) } == 0 {
            thread::sleep(Duration::from_millis(50));
        }
    }
}

#[sandboxed(in = sandbox, proxies(Bookmark, Draft, Page))]
impl Book {
    fn new(sandbox: &Sandbox, pages: Vec<String>) -> Self {
        Book(pages)
    }

    fn page(&self, number: usize) -> Result<Option<Page<'_>>, Fault> {
        Ok((number < self.0.len()).then_some(Page(self, number)))
    }

    fn pages(&self) -> (usize, Vec<Page<'_>>) {
        (self.0.len(), (0..self.0.len()).map(|number| Page(self, number)).collect())
    }

    fn draft(&mut self, milliseconds: u64) -> Result<Draft<'_>, Fault> {
        let kept = self.0.len();
        Ok(Draft(self, kept, Duration::from_millis(milliseconds)))
    }

    fn bookmarks(&self, hurry: &mut Shared) -> Vec<Bookmark<'_>> {
        (0..400).map(|_| Bookmark(self, hurry.as_mut_ptr().expose_provenance())).collect()
    }

    fn add(&mut self, page: &str) -> Result<&mut Self, Fault> {
        self.0.push(page.into());
        Ok(self)
    }

    fn has(&self, page: Option<&Page<'_>>) -> bool {
        page.is_some_and(|page| std::ptr::eq(page.0, self))
    }

    fn len(&self) -> Result<usize, Fault> {
        Ok(self.0.len())
    }

    fn bind(self) -> Result<String, Fault> {
        Ok(self.0.join("|"))
    }
}

#[sandboxed(proxies(Book, Word))]
impl<'book> Page<'book> {
    fn first_of(book: &'book Book) -> Self {
        Page(book, 0)
    }

    fn text(&self) -> Result<String, Fault> {
        Ok(self.0.0[self.1].clone())
    }

    fn next(&self) -> Page<'book> {
        Page(self.0, self.1 + 1)
    }

    fn word(&self) -> Word<'_> {
        Word(self.0.0[self.1].split(' ').next().unwrap())
    }

    fn turn_to(&mut self, other: Option<Self>) {
        *self = other.unwrap_or(Page(self.0, 0));
    }

    fn open(&mut self, book: &'book Book) {
        *self = Page(book, 0);
    }

    fn crash(&self) -> Result<(), Fault> {
        // SAFETY: it is the guest that faults.
        unsafe { bugs::write_at(0, 1) };
        Ok(())
    }
}

#[sandboxed]
impl Word<'_> {
    fn text(&self) -> Result<String, Fault> {
        Ok(self.0.into())
    }
}

#[sandboxed]
impl Draft<'_> {
    fn add(&mut self, page: &str) -> &mut Self {
        self.0.0.push(page.into());
        self
    }

    fn commit(mut self) {
        self.1 = self.0.0.len();
    }
}

#[sandboxed(proxies(Book))]
impl Bookmark<'_> {
    fn is_in(&self, book: &Book) -> bool {
        std::ptr::eq(self.0, book)
    }
}

fn book(sandbox: &Sandbox, pages: &[&str]) -> BookProxy {
    BookProxy::new(sandbox, pages.iter().map(|&page| page.into()).collect())
}

both_backends!(
    #[test]
    fn children_and_grandchildren_read_their_parent() {
        sandboxes!(SB.instances(2));
        let (mut book, other) = (book(&SB, &["one a", "two b"]), book(&SB, &["three"]));
        let first = book.page(0).unwrap().unwrap();
        let second = first.next();
        drop(first);
        assert_eq!(second.word().text().unwrap(), "two");
        assert!(book.page(2).unwrap().is_none());
        assert_eq!([book.has(Some(&second)), book.has(None)], [true, false]);
        assert_eq!(PageProxy::first_of(&other).text().unwrap(), "three");
        let (count, pages) = book.pages();
        let texts: Vec<_> = pages.iter().map(|page| page.text().unwrap()).collect();
        assert_eq!((count, texts), (2, vec!["one a".to_owned(), "two b".to_owned()]));
        drop((second, pages));
        book.add("c").unwrap().add("d").unwrap();
        assert_eq!(book.bind().unwrap(), "one a|two b|c|d");
    }

    #[test]
    fn a_mutable_borrow_ends_with_the_drop_or_the_last_call() {
        sandboxes!(SB);
        let mut book = book(&SB, &[]);
        book.draft(0).unwrap().add("lost").add("too");
        let mut draft = book.draft(0).unwrap();
        draft.add("kept");
        draft.commit();
        assert_eq!(book.bind().unwrap(), "kept");
    }

    #[test]
    fn a_forgotten_child_keeps_its_parent_borrowed() {
        sandboxes!(SB);
        let refusals: [fn(BookProxy) -> Fault; 3] = [
            |mut book| book.add("x").unwrap_err(),
            |mut book| book.draft(0).unwrap_err(),
            |book| book.bind().unwrap_err(),
        ];
        for refusal in refusals {
            let book = book(&SB, &["one"]);
            mem::forget(book.page(0));
            assert_eq!(book.len().unwrap(), 1);
            assert_mentions(refusal(book), "borrowed by a proxy that has not been dropped");
        }
        let mut book = book(&SB, &["one"]);
        mem::forget(book.draft(0));
        assert_mentions(book.len().unwrap_err(), "borrowed by a proxy");
    }

    #[test]
    fn a_child_that_is_given_another_parent_borrows_that_too() {
        sandboxes!(SB);
        for by_page in [false, true] {
            let (one, mut two) = (book(&SB, &["one"]), book(&SB, &["two"]));
            let mut page = PageProxy::first_of(&one);
            match by_page {
                true => page.turn_to(Some(PageProxy::first_of(&two))),
                false => page.open(&two),
            }
            assert_eq!(page.text().unwrap(), "two");
            mem::forget(page);
            assert_mentions(two.add("x").unwrap_err(), "borrowed by a proxy");
        }
    }

    #[test]
    fn drops_on_many_threads_have_all_happened_before_the_next_call() {
        sandboxes!(SB);
        let mut book = book(&SB, &["page 0"]);
        for round in 1..scaled(200).max(5) {
            thread::scope(|scope| {
                for page in book.pages().1.into_iter().rev().take(6) {
                    scope.spawn(move || assert_eq!(page.word().text().unwrap(), "page"));
                }
            });
            assert_eq!(book.add(&format!("page {round}")).unwrap().len().unwrap(), round + 1);
        }
        assert_eq!(SB.stats().restarts, 0);
    }

    #[test]
    fn a_fault_makes_the_whole_family_stale() {
        sandboxes!(SB);
        let old = book(&SB, &["one"]);
        let page = PageProxy::first_of(&old);
        let word = page.word();
        assert_eq!(kind_of(page.crash()), FaultKind::Memory);
        let new = book(&SB, &["two"]);
        let kinds = [kind_of(old.len()), kind_of(page.text()), kind_of(word.text())];
        assert_eq!(kinds, [FaultKind::StaleHandle; 3]);
        drop(word);
        assert_eq!(PageProxy::first_of(&new).word().text().unwrap(), "two");
    }

    #[test]
    fn a_call_never_overtakes_the_end_of_a_borrow() {
        sandboxes!(SB.timeout(Duration::from_secs(8)));
        let (mut slow, mut slower, mut book) = (book(&SB, &[]), book(&SB, &[]), book(&SB, &[]));
        // The sweeper may take the first. The second outlasts a call's patience with plain destructors.
        let mut drafts = [slow.draft(300), slower.draft(2100), book.draft(0)].map(Result::unwrap);
        drafts[2].add("lost");
        drop(drafts);
        assert_eq!(book.len().unwrap(), 0);
    }

    #[test]
    fn borrows_that_take_too_long_to_end_fail_one_call() {
        sandboxes!(SB.timeout(Duration::from_secs(1)));
        let (mut book, mut hurry) = (book(&SB, &[]), Shared::new(&SB, 1).unwrap());
        let bookmarks = book.bookmarks(&mut hurry);
        assert!(bookmarks[0].is_in(&book));
        drop(bookmarks);
        let fault = book.add("x").unwrap_err();
        assert_eq!(fault.kind(), FaultKind::Timeout);
        assert_mentions(fault, "drops of proxies that borrow");
        hurry.write_at(0, &[1]);
        wait_until("the borrows have ended", || book.add("x").is_ok());
    }

    #[test]
    fn guests_use_proxies_that_borrow_as_the_host_does() {
        sandboxes!(SB, OTHER.allow_calls(&[&SB]));
        fn read_and_write() -> String {
            let mut book = book(&SB, &["one a"]);
            let word = PageProxy::first_of(&book).word().text().unwrap();
            book.draft(0).unwrap().add("lost");
            book.add(&word).unwrap();
            book.bind().unwrap()
        }
        for sandbox in [&SB, &OTHER] {
            assert_eq!(sandbox.call(|()| read_and_write(), ()).unwrap(), "one a|one");
        }
    }
);
