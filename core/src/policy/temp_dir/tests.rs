use std::fs;
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use super::*;

const SIZE: usize = 64 << 10;

fn with(storage: Storage) -> (TempDir, PathBuf) {
    let directory = TempDir { storage: storage.into(), ..TempDir::new(SIZE, || ()) };
    let path = tree::link_to(directory.root().unwrap().as_fd()).into();
    (directory, path)
}

fn sampled() -> (TempDir, PathBuf) {
    with(Storage::sampled(SIZE, &(Arc::new(|| ()) as OnOverrun)).unwrap())
}

/// The tmpfs too, where the machine allows one.
fn each_kind() -> impl Iterator<Item = (TempDir, PathBuf)> {
    Storage::tmpfs(SIZE).ok().map(with).into_iter().chain([sampled()])
}

fn is_overrun(directory: &TempDir) -> bool {
    directory.sampled().unwrap().usage().is_overrun()
}

#[test]
fn only_its_own_files_lie_inside() {
    for (directory, path) in each_kind() {
        let file = File::create(path.join("etc")).unwrap();
        let real = fs::read_link(tree::link_to(file.as_fd())).unwrap();
        let real = real.as_os_str().as_encoded_bytes();
        assert_eq!(directory.path_of(real), Some(&b"/etc"[..]));
        assert!(real.split(|byte| *byte == b'/').any(TempDir::is_private_name));
        assert_eq!(directory.path_of(b"/etc"), None);
        assert_eq!(sampled().0.path_of(real), None);
    }
}

#[test]
fn the_number_of_files_is_bounded() {
    for (directory, path) in each_kind() {
        let create = |name: &usize| {
            directory.check_room().is_ok() && File::create(path.join(name.to_string())).is_ok()
        };
        assert_eq!((0..1000).take_while(create).count(), TempDir::most_files(SIZE));
        fs::remove_file(path.join("0")).unwrap();
        assert!(create(&0));
    }
}

#[test]
fn a_sample_does_not_forget_a_file_that_is_about_to_be_made() {
    let (directory, path) = sampled();
    let create = |name: &usize| {
        directory.check_room().is_ok()
            && !is_overrun(&directory)
            && File::create(path.join(name.to_string())).is_ok()
    };
    assert_eq!((0..1000).take_while(create).count(), TempDir::most_files(SIZE));
}

#[test]
fn bytes_are_bounded() {
    for (directory, path) in each_kind() {
        match fs::write(path.join("large"), [1; SIZE + 1]) {
            Ok(()) => assert!(is_overrun(&directory)),
            Err(error) => assert_eq!(error.raw_os_error(), Some(libc::ENOSPC)),
        }
    }
}

#[test]
fn an_unlinked_file_counts_until_it_is_closed() {
    let (directory, path) = sampled();
    let mut file = File::create(path.join("a")).unwrap();
    let unlink = || fs::remove_file(path.join("a")).map_err(|_| libc::EIO);
    directory.removing(directory.root().unwrap(), c"a", unlink).unwrap();
    assert!(!is_overrun(&directory));
    file.write_all(&[1; 2 * SIZE]).unwrap();
    assert!(is_overrun(&directory));
    drop(file);
    // Another test's child may have a copy of the descriptor for a moment.
    assert!((0..5000).any(|_| {
        std::thread::sleep(std::time::Duration::from_millis(1));
        !is_overrun(&directory)
    }));
}

#[test]
fn any_tree_is_deleted_and_no_link_is_followed() {
    let ((directory, path), (_other, outside)) = (sampled(), sampled());
    fs::write(outside.join("kept"), "").unwrap();
    symlink(fs::read_link(&outside).unwrap(), path.join("link")).unwrap();
    fs::create_dir(path.join("deep")).unwrap();
    for _ in 0..600 {
        fs::create_dir(path.join("next")).unwrap();
        fs::rename(path.join("deep"), path.join("next/deep")).unwrap();
        fs::rename(path.join("next"), path.join("deep")).unwrap();
    }
    fs::set_permissions(path.join("deep"), fs::Permissions::from_mode(0o0)).unwrap();
    assert!(is_overrun(&directory));
    let real = fs::read_link(path).unwrap();
    drop(directory);
    assert!(!real.parent().unwrap().exists() && outside.join("kept").exists());
}

#[test]
fn a_sweep_takes_only_what_is_abandoned() {
    let (_live, path) = sampled();
    let abandoned = Path::new("/tmp").join(private_name().unwrap());
    fs::create_dir_all(abandoned.join("tmp")).unwrap();
    sampled::sweep(Path::new("/tmp"));
    assert!(!abandoned.exists() && fs::read_link(path).unwrap().exists());
}
