//! `sys` against the headers, and against the list in `abi/`.

use crate::fixtures::{compile, repository};
use dlferry::sys::{self, *};
use dlferry::{DType, DeviceType};
use std::any::TypeId;
use std::collections::{BTreeSet, HashMap};
use std::ffi::{c_char, c_void};
use std::fmt::Write;
use std::fs;

const HEADERS: [&str; 7] = ["dlferry.h", "cuda.h", "texture.h", "video.h", "plugin.h", "vulkan.h", "ucx.h"];

/// How C spells a type.
trait InC: 'static {
    fn spelling() -> String;
}

macro_rules! spell {
    ($($type:ty = $spelling:expr),*) => {$(
        impl InC for $type {
            fn spelling() -> String {
                $spelling.into()
            }
        }
    )*};
}

spell!(
    () = "void",
    c_void = "void",
    i8 = "int8_t",
    u8 = "uint8_t",
    u16 = "uint16_t",
    i32 = "int32_t",
    u32 = "uint32_t"
);
spell!(i64 = "int64_t", u64 = "uint64_t", usize = "size_t", [u32; 3] = "uint32_t[3]");

fn pointee<T: InC>() -> String {
    if TypeId::of::<T>() == TypeId::of::<c_char>() { "char".into() } else { T::spelling() }
}

impl<T: InC> InC for *const T {
    fn spelling() -> String {
        pointee::<T>() + " const *"
    }
}

impl<T: InC> InC for *mut T {
    fn spelling() -> String {
        pointee::<T>() + " *"
    }
}

impl<F: InC> InC for Option<F> {
    fn spelling() -> String {
        F::spelling()
    }
}

macro_rules! spell_functions {
    ($(($($argument:ident)*))*) => {$(
        impl<R: InC, $($argument: InC),*> InC for unsafe extern "C" fn($($argument),*) -> R {
            fn spelling() -> String {
                let arguments: Vec<String> = vec![$($argument::spelling()),*];
                let arguments = if arguments.is_empty() { "void".into() } else { arguments.join(", ") };
                format!("__typeof__({} (*)({arguments}))", R::spelling())
            }
        }
    )*};
}

spell_functions!(() (A) (A B) (A B C) (A B C D) (A B C D E) (A B C D E F) (A B C D E F G));

/// What `sys` says, under C's names.
#[derive(Default)]
struct Facts {
    /// Of each constant, struct and field, as the lines of `abi/layout.c` give them.
    numbers: HashMap<String, Vec<i64>>,
    /// A C expression, and its type.
    types: Vec<(String, String)>,
}

impl Facts {
    fn member<Owner, T: InC>(&mut self, expression: String, _: fn(&Owner) -> T) -> i64 {
        self.types.push((expression, T::spelling()));
        size_of::<T>() as i64
    }
}

macro_rules! constants {
    ($($name:ident: $type:ty = $value:expr;)*) => {
        fn add_constants(facts: &mut Facts) {
            $(facts.numbers.insert(stringify!($name).into(), vec![sys::$name as i64]);)*
        }
    };
}

macro_rules! handles {
    ($($name:ident)*) => { spell!($($name = stringify!($name)),*); };
}

macro_rules! structs {
    ($add:ident $($name:ident { $($field:ident: $type:ty),* })*) => {
        handles!($($name)*);
        fn $add(facts: &mut Facts) {$(
            let name = stringify!($name);
            facts.numbers.insert(name.into(), vec![size_of::<$name>() as i64]);
            $(
                let field = stringify!($field);
                let size = facts.member(format!("(({name} *)0)->{field}"), |owner: &$name| owner.$field);
                facts.numbers.insert(format!("{name}.{field}"), vec![std::mem::offset_of!($name, $field) as i64, size]);
            )*
        )*}
    };
}

macro_rules! fixed_structs {
    ($($list:tt)*) => { structs!(add_fixed_structs $($list)*); };
}

macro_rules! growing_structs {
    ($($list:tt)*) => { structs!(add_growing_structs $($list)*); };
}

trait Table {
    fn add_functions(facts: &mut Facts);
}

macro_rules! functions {
    ($(#[$doc:meta])* $table:ident { $($name:ident $arguments:tt $(-> $result:ty)?;)* }) => {
        impl Table for $table {
            fn add_functions(facts: &mut Facts) {
                $(facts.member(format!("&{}", stringify!($name)), |table: &Self| table.$name);)*
            }
        }
    };
}

// It gives only the names. Every type, size and value is read from the crate as it was compiled.
include!("../../src/sys/declarations.rs");

fn facts() -> Facts {
    let mut facts = Facts::default();
    for add in
        [add_constants, add_fixed_structs, add_growing_structs, Library::add_functions, UcxLibrary::add_functions]
    {
        add(&mut facts);
    }
    facts
}

#[test]
fn every_declaration_agrees_with_the_headers() {
    let facts = facts();
    let mut source: String = HEADERS.map(|header| format!("#include <dlferry/{header}>\n")).concat();
    let mut require = |truth: String| writeln!(source, "_Static_assert({truth}, \"{truth}\");").unwrap();
    for (name, numbers) in &facts.numbers {
        require(match (name.split_once('.'), &numbers[..]) {
            (Some((owner, field)), [offset, size]) => {
                format!("offsetof({owner}, {field}) == {offset} && sizeof((({owner} *)0)->{field}) == {size}")
            }
            _ if name.contains(char::is_lowercase) => format!("sizeof({name}) == {}", numbers[0]),
            _ => format!("(long long)({name}) == {}", numbers[0]),
        });
    }
    // That field is an enum in C.
    for (expression, spelling) in facts.types.iter().filter(|(name, _)| name != "((DLDevice *)0)->device_type") {
        require(format!("__builtin_types_compatible_p(__typeof__({expression}), {spelling})"));
    }
    let codes = [
        ("Int", DType::I8),
        ("UInt", DType::U8),
        ("Float", DType::F32),
        ("Bfloat", DType::BF16),
        ("Bool", DType::BOOL),
    ];
    for (name, dtype) in codes {
        require(format!("kDL{name} == {}", dtype.code));
    }
    let (pinned, managed) = (DeviceType::CUDA_HOST, DeviceType::CUDA_MANAGED);
    for (name, device) in
        [("CPU", DeviceType::CPU), ("CUDA", DeviceType::CUDA), ("CUDAHost", pinned), ("CUDAManaged", managed)]
    {
        require(format!("kDL{name} == {}", device.0));
    }
    compile(&source, &["-fsyntax-only"]);
}

#[test]
fn nothing_in_the_headers_is_left_out() {
    let facts = facts();
    let functions = facts.types.iter().filter_map(|(expression, _)| expression.strip_prefix('&'));
    let ours: BTreeSet<_> = facts.numbers.keys().map(String::as_str).chain(functions).collect();
    let text = HEADERS.map(|header| fs::read_to_string(repository("include/dlferry").join(header)).unwrap()).concat();
    let theirs = text.lines().filter_map(|line| match line.split_once(' ')? {
        ("DLF_API", rest) => rest.split('(').next()?.rsplit([' ', '*']).next(),
        ("#define", rest) => rest.split(' ').next(),
        ("typedef", rest) => rest.strip_prefix("struct ")?.strip_suffix(" {"),
        _ => None,
    });
    // The second is for a plugin to define.
    assert_eq!(theirs.filter(|name| !ours.contains(name)).collect::<Vec<_>>(), ["DLF_API", "dlf_plugin_v1"]);
}

#[test]
fn layouts_and_constants_are_those_of_the_abi_list() {
    let (facts, list) = (facts(), fs::read_to_string(repository("abi/layout.c")).unwrap());
    let mut checked = 0;
    for (kind, arguments) in list.lines().filter_map(|line| line.strip_suffix(");")?.split_once('(')) {
        let (numbers, names): (Vec<_>, Vec<_>) = arguments.split(", ").partition(|word| word.parse::<i64>().is_ok());
        let (name, numbers) = (names.join("."), numbers.iter().map(|word| word.parse().unwrap()).collect::<Vec<i64>>());
        let ours = facts.numbers.get(&name).unwrap_or_else(|| panic!("sys lacks {name}"));
        assert!(
            if kind == "AT_LEAST" { *ours >= numbers } else { *ours == numbers },
            "{name} is {ours:?}, not {numbers:?}"
        );
        checked += 1;
    }
    assert_eq!(checked, list.lines().filter(|line| line.starts_with(char::is_uppercase)).count());
}
