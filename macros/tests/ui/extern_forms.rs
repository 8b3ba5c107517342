use sandgate::sandboxed;

#[sandboxed]
unsafe extern "C" {
    fn execv(path: &std::ffi::CStr, arguments: &[&std::ffi::CStr]) -> i32;
}

#[sandboxed]
unsafe extern "C" {
    fn puts(text: Option<&str>) -> i32;
}

fn main() {}
