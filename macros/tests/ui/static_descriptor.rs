use sandgate::sandboxed;

#[sandboxed]
fn keep(_file: std::os::fd::BorrowedFd<'static>) {}

fn main() {}
