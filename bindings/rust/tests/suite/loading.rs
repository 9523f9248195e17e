//! The library is opened once in a process, so each of these runs in one of its own.

use crate::fixtures::{assert_fails, compile, scratch};
use dlferry::ucx::{Config, Listener};
use dlferry::{Context, DType, ErrorKind, Result, sys};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, ptr};

/// Runs the test `name` again, with only the variables that `prepare` gives, and there runs `body`.
fn in_new_process(
    name: &str,
    prepare: impl FnOnce(&Path) -> Vec<(&'static str, PathBuf)>,
    body: impl FnOnce() -> Result<()>,
) {
    if env::var_os("IN_NEW_PROCESS").is_some() {
        return body().unwrap();
    }
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", &format!("loading::{name}")]).env_clear().env("IN_NEW_PROCESS", "1");
    let output = command.envs(prepare(&scratch(name))).output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && text.contains(" 1 passed"), "{}\n{text}", output.status);
}

/// The file of a library that this process has open.
fn mapped(soname: &str) -> PathBuf {
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let line = maps.lines().find(|line| line.contains(&format!("/{soname}"))).unwrap();
    line[line.find('/').unwrap()..].into()
}

/// Puts a link to the library alone in `folder`, and names it.
fn chosen_in(folder: &Path) -> Vec<(&'static str, PathBuf)> {
    sys::library().unwrap();
    symlink(mapped("libdlferry.so.0"), folder.join("chosen.so")).unwrap();
    vec![("DLFERRY_LIBRARY", folder.join("chosen.so"))]
}

#[test]
fn a_missing_library_is_an_error_that_says_where_we_looked_and_what_to_do() {
    in_new_process(
        "a_missing_library_is_an_error_that_says_where_we_looked_and_what_to_do",
        |folder| vec![("DLFERRY_LIBRARY", folder.join("absent.so"))],
        || {
            for words in [&env::var("DLFERRY_LIBRARY").unwrap(), "No such file", "set DLFERRY_LIBRARY"] {
                assert_fails(Context::open("cpu"), ErrorKind::Unavailable, words);
            }
            assert_fails(dlferry::Tensor::from_vec(vec![1], &[1]), ErrorKind::Unavailable, "absent.so");
            assert_eq!(DType::F32.to_string(), "dtype(2, 32, 1)");
            Ok(())
        },
    );
    let by_name = unsafe { sys::Library::open("libdlferry-absent.so.0") };
    assert_fails(by_name, ErrorKind::Unavailable, "libdlferry-absent.so.0 from the loader's search path");
}

#[test]
fn an_empty_variable_counts_as_unset() {
    let folder_of_library = || sys::library().map(|_| mapped("libdlferry.so.0").with_file_name("")).unwrap();
    in_new_process(
        "an_empty_variable_counts_as_unset",
        |_| vec![("DLFERRY_LIBRARY", "".into()), ("LD_LIBRARY_PATH", folder_of_library())],
        || dlferry::version().map(|version| assert!(version >= (0, 2, 0))),
    );
}

#[test]
fn a_library_that_is_too_old_or_of_another_major_version_is_refused() {
    let folder = scratch("versions");
    for (version, words) in
        [(0x09, "it is version 0.0.9"), (0x1_02_00, "it is version 1.2.0"), (0x02_00, "it lacks dlf_")]
    {
        let file = folder.join(format!("{version}.so"));
        let source = format!("unsigned dlf_version(void) {{ return {version}; }}");
        compile(&source, &["-shared", "-fPIC", "-o", file.to_str().unwrap()]);
        for words in [words, file.to_str().unwrap(), "install dlferry 0.2 or a later"] {
            assert_fails(unsafe { sys::Library::open(&file) }, ErrorKind::Unavailable, words);
        }
    }
}

#[test]
fn a_tensor_and_the_workers_outlive_the_dropped_library() {
    in_new_process("a_tensor_and_the_workers_outlive_the_dropped_library", chosen_in, || unsafe {
        for _ in 0..3 {
            let library = sys::Library::open(env::var_os("DLFERRY_LIBRARY").unwrap())?;
            let (mut cpu, mut first, mut second) = (ptr::null_mut(), ptr::null_mut(), ptr::null_mut());
            // Enough to start the workers.
            let bytes = 32 << 20;
            assert!((library.dlf_context_open)(c"cpu".as_ptr(), &mut cpu).is_null());
            assert!((library.dlf_tensor_alloc)(cpu, &DType::U8.into(), 1, &bytes, &mut first).is_null());
            (*first).dl_tensor.data.write_bytes(7, bytes as usize);
            assert!((library.dlf_clone)(&mut second, first, cpu, ptr::null(), ptr::null_mut()).is_null());
            (library.dlf_context_release)(cpu);
            drop(library);

            assert_eq!((*second).dl_tensor.data.cast::<u8>().add(bytes as usize - 1).read(), 7);
            for tensor in [first, second] {
                (*tensor).deleter.unwrap()(tensor);
            }
        }
        Ok(())
    });
}

#[test]
fn the_library_for_ucx_is_needed_only_once_it_is_used() {
    in_new_process("the_library_for_ucx_is_needed_only_once_it_is_used", chosen_in, || {
        Context::open("cpu")?;
        let beside = PathBuf::from(env::var_os("DLFERRY_LIBRARY").unwrap()).with_file_name("libdlferry-ucx.so.0");
        assert_fails(Listener::bind(&Config::new("token")), ErrorKind::Unavailable, beside.to_str().unwrap());
        Ok(())
    });
}
