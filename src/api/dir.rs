//! A directory that a guest may use for one call.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sandgate_core::fault::Outcome;
use sandgate_core::os::files::{open_to_lend, path_of_directory};
use sandgate_core::os::process::is_guest_image;
use sandgate_core::policy::files::lent_dir_path;
use serde_fast::{Error, ErrorKind};

use crate::values::{
    Argument, BuiltIn, Capability, DirLocation, GrantKind, Lender, OpenDir, Receiver, Ref, Sender,
    Visitor, one_way,
};

/// A directory to lend to a sandboxed function, as `&Dir`.
///
/// For that call the guest may use the whole tree, as if [`allow_read`](crate::Sandbox::allow_read)
/// or [`allow_write`](crate::Sandbox::allow_write) had granted it, under [`path`](Self::path). It is
/// the directory that was opened here, even if that has been moved or its path replaced since. A
/// guest that keeps a file from it open or mapped is discarded when the call returns.
///
/// ```
/// use sandgate::{Dir, sandboxed};
/// use std::{fs, io};
///
/// #[sandboxed]
/// fn unpack(text: &str, into: &Dir) -> io::Result<()> {
///     fs::write(into.path().join("notes.txt"), text)
/// }
///
/// let out = std::env::temp_dir().join(format!("unpacked-{}", std::process::id()));
/// fs::create_dir(&out)?;
/// unpack("hello", &Dir::writable(&out)?)?;
/// assert_eq!(fs::read_to_string(out.join("notes.txt"))?, "hello");
/// assert!(unpack("again", &Dir::read_only(&out)?).is_err());
/// # fs::remove_dir_all(out)?;
/// # Ok::<(), io::Error>(())
/// ```
#[derive(Debug)]
pub struct Dir {
    location: DirLocation,
    path: PathBuf,
}

impl Dir {
    /// Opens a directory whose files a guest may list and read.
    pub fn read_only(path: impl AsRef<Path>) -> io::Result<Self> {
        Self::open(path.as_ref(), false)
    }

    /// Opens a directory in which a guest may also create, change, rename and remove files.
    pub fn writable(path: impl AsRef<Path>) -> io::Result<Self> {
        Self::open(path.as_ref(), true)
    }

    /// The path of the directory on this side of the call.
    ///
    /// In a guest it is an absolute path without links, which C code can use until the call ends. It
    /// differs from call to call, and from the host's, which is the one that was opened.
    pub fn path(&self) -> &Path {
        &self.path
    }

    fn open(path: &Path, is_writable: bool) -> io::Result<Self> {
        let root = Arc::new(open_to_lend(path)?);
        let location = DirLocation::Opened(OpenDir { root, is_writable });
        Ok(Self { location, path: path.into() })
    }
}

impl<C> Argument<C, BuiltIn> for Ref<'_, Dir> {
    const CAPABILITIES: usize = 1;
    type Held = Dir;
    one_way!();

    #[inline]
    fn capabilities(&self, visit: Visitor<'_>) -> Outcome<()> {
        visit(Capability::Dir(&self.0.location))
    }

    #[inline]
    fn send(&self, _: &mut Sender<'_>) -> Result<usize, Error> {
        Ok(0)
    }

    fn receive(receiver: &mut Receiver<'_>) -> Result<Dir, Error> {
        let number = receiver.grant(GrantKind::Dir)?.id;
        let path = if is_guest_image() {
            lent_dir_path(number).into()
        } else {
            // Under `none` it is one of the host's descriptors.
            path_of_directory(number as i32).map_err(|error| {
                Error::new(
                    ErrorKind::Unsupported,
                    format_args!("the none backend cannot find the path of a Dir: {error}"),
                )
            })?
        };
        Ok(Dir { location: DirLocation::Lent(number), path })
    }

    #[inline]
    fn lend(held: Lender<Dir>) -> Self {
        Ref(held.lend())
    }
}
