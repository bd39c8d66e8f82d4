//! Lists a tree without following any symlink.

#[cfg(unix)]
fn main() -> std::io::Result<()> {
    use sandbox_fs::{Dir, FileType};

    let top = std::env::args_os().nth(1).unwrap_or(".".into());
    let mut pending = vec![Dir::open_trusted(top)?];
    while let Some(dir) = pending.pop() {
        for (name, kind) in dir.entries()? {
            println!("{kind:?} {:?}", dir.path().join(&name));
            if kind == FileType::Directory {
                pending.push(dir.child(name)?);
            }
        }
    }
    Ok(())
}

#[cfg(not(unix))]
fn main() {}
