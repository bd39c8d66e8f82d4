//! Takes a checkpoint of a directory or, given the id of one, returns the directory to it.

#[cfg(unix)]
fn main() -> Result<(), Box<dyn std::error::Error>> {
    use sandbox_changes::{Restore, Store};

    let args: Vec<String> = std::env::args().skip(1).collect();
    let [store, directory, id @ ..] = &args[..] else {
        return Err("usage: rewind STORE DIRECTORY [ID]".into());
    };
    std::fs::create_dir_all(store)?;
    let mut store = Store::open(std::fs::canonicalize(store)?, std::fs::canonicalize(directory)?)?;
    store.on_notice(|line| eprintln!("{line}"));
    let Some(id) = id.first() else {
        println!("checkpoint {}", store.checkpoint("by hand")?);
        return Ok(());
    };
    let restored = store.undo(Some(id), &Restore::default())?;
    restored.changes.iter().for_each(|change| println!("{} {:?}", change.kind, change.path));
    println!("the state before is checkpoint {}", restored.checkpoint);
    Ok(())
}

#[cfg(not(unix))]
fn main() {}
