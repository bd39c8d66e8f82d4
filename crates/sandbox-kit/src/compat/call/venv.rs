//! Finds the paths that a program in a Python virtual environment needs to read.
//!
//! A sandboxed command may have written the environment, so its symlinks are not trusted. Only the
//! environment's own directories are granted, and outside it only a real Python installation.

use std::path::{Path, PathBuf};

const MAX_LINKS: usize = 8;

/// Returns the paths to grant. There are none unless `program` is in the `bin` of a virtual
/// environment.
pub(super) fn readable_paths(program: &Path) -> Vec<PathBuf> {
    let is_root = |root: &&Path| root.is_absolute() && root.join("pyvenv.cfg").is_file();
    let bin = program.parent().filter(|directory| directory.ends_with("bin"));
    let Some(root) = bin.and_then(Path::parent).filter(is_root) else { return Vec::new() };
    let Ok(real_root) = root.canonicalize() else { return Vec::new() };
    let is_own = |part: &PathBuf| {
        part.canonicalize().is_ok_and(|real| real != real_root && real.starts_with(&real_root))
    };
    let own = ["pyvenv.cfg", "bin", "lib", "lib64"].map(|name| root.join(name));
    own.into_iter().filter(is_own).chain(base_interpreter(root).into_iter().flatten()).collect()
}

/// Returns the base interpreter, under the path that the environment links to, and its library
/// directory.
fn base_interpreter(root: &Path) -> Option<[PathBuf; 2]> {
    let mut interpreter = root.join("bin/python");
    for _ in 0..MAX_LINKS {
        let target = interpreter.read_link().ok().filter(|_| interpreter.starts_with(root));
        let Some(target) = target else { break };
        interpreter = interpreter.parent()?.join(target);
    }
    let real = interpreter.canonicalize().ok()?;
    let name = real.file_name()?.to_str().filter(|name| name.starts_with("python"))?;
    let prefix = real.parent().filter(|directory| directory.ends_with("bin"))?.parent()?;
    // Python itself locates its standard library by looking for `os.py`.
    let holds_library = |lib: &PathBuf| {
        lib.join(name).join("os.py").is_file() && lib.canonicalize().is_ok_and(|it| it == *lib)
    };
    let lib = ["lib", "lib64"].map(|lib| prefix.join(lib)).into_iter().find(holds_library)?;
    Some([interpreter, lib])
}
