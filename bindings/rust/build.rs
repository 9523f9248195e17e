//! Lists the libraries that a released crate has in `lib/TARGET`, for `src/sys/carried.rs`. A checkout has none.

use std::path::PathBuf;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    let variable = |name| PathBuf::from(env::var_os(name).expect("Cargo sets it"));
    let folder = variable("CARGO_MANIFEST_DIR").join("lib").join(variable("TARGET"));
    let mut table = String::new();
    if folder.exists() {
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            table += &format!("({:?}, include_bytes!({:?})),", entry.file_name(), entry.path());
        }
    }
    println!("cargo::rerun-if-changed=build.rs");
    fs::write(variable("OUT_DIR").join("carried.rs"), format!("&[{table}]"))
}
