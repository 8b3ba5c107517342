//! The syntax of SDRaD-FFI and of Sandcrust.

pub mod own {
    sandgate::sandbox! { 3, pub fn negate(number: i32) -> i32 { crate::ran(-number) }, 0 }
}

pub mod sdrad {
    sdradrustffi::sandbox! { 2, pub fn negate(number: i32) -> i32 { crate::ran(-number) }, 0 }
}

pub mod crust {
    use crate::ran;

    #[unsafe(export_name = "portable_total")]
    static mut TOTAL: i32 = 0;

    sandcrust::sandcrust_wrap_global! {
        extern "C" {
            static mut portable_total: i32;
        }
    }

    sandcrust::sandbox! {
        pub fn accumulate(number: i32) -> Result<i32, sandgate::Fault> {
            // SAFETY: wrapped functions run one at a time.
            ran(Ok(unsafe {
                portable_total += number;
                portable_total
            }))
        }
    }

    pub fn in_one_call_fork(number: i32) -> i32 {
        sandcrust::sandbox!(ran(number))
    }
}
