//! The libraries that a released crate carries. They are part of the program, which so runs wherever it is copied to.

use crate::{Error, ErrorKind, Result};
use libloading::os::unix::{Library, RTLD_NOW};
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsRawFd, FromRawFd};
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

/// Each library's soname and bytes.
static LIBRARIES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/carried.rs"));

/// The path at which the loader can open the carried library, or `None` if it should be asked for the soname.
pub(super) fn path(soname: &str) -> Result<Option<PathBuf>> {
    // They are never closed: the loader would take a later file with the same descriptor for the same library.
    static FILES: Mutex<BTreeMap<&str, File>> = Mutex::new(BTreeMap::new());
    let Some(&(soname, bytes)) = LIBRARIES.iter().find(|(name, _)| *name == soname) else { return Ok(None) };
    // A copy that the process already has, such as Python's, is shared, so that both sides know each other's handles.
    // SAFETY: this loads nothing.
    if unsafe { Library::open(Some(soname), RTLD_NOW | libc::RTLD_NOLOAD) }.is_ok() {
        return Ok(None);
    }
    let mut files = FILES.lock().unwrap_or_else(PoisonError::into_inner);
    if !files.contains_key(soname) {
        let file = in_memory(bytes).map_err(|error| {
            let message =
                format!("cannot unpack the crate's {soname}: {error}; set DLFERRY_LIBRARY to an installed copy");
            Error::new(ErrorKind::Unavailable, message)
        })?;
        files.insert(soname, file);
    }
    // A debugger opens the path too, and would take "self" for itself.
    let process = fs::canonicalize("/proc/self").unwrap_or_else(|_| "/proc/self".into());
    Ok(Some(process.join(format!("fd/{}", files[soname].as_raw_fd()))))
}

fn in_memory(bytes: &[u8]) -> io::Result<File> {
    // SAFETY: the name ends in a NUL, and a descriptor that the call gives is ours alone.
    let mut file = match unsafe { libc::memfd_create(c"dlferry".as_ptr(), libc::MFD_CLOEXEC) } {
        -1 => return Err(io::Error::last_os_error()),
        // SAFETY: as above.
        descriptor => unsafe { File::from_raw_fd(descriptor) },
    };
    file.write_all(bytes)?;
    Ok(file)
}
