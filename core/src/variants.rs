//! Tables of an enum's variants that cannot fall out of step with it.

/// An array of the named variants. It compiles only if that is all of them, each at the index that
/// `as usize` gives it.
#[macro_export]
macro_rules! every_variant {
    ($kind:ident: $($variant:ident),+ $(,)?) => {
        const {
            let all = [$($kind::$variant),+];
            let mut index = 0;
            while index < all.len() {
                // A variant that is missing from the list makes this pattern refutable.
                let ($($kind::$variant)|+) = all[index];
                assert!(all[index] as usize == index, "the variants are out of order");
                index += 1;
            }
            all
        }
    };
}
