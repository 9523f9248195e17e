//! One binary, since each more costs a link. It needs the library and the stand-in driver on the loader's path.
#![allow(clippy::undocumented_unsafe_blocks)]

mod abi;
mod arrays;
mod contexts;
mod dlpack;
mod events;
mod fixtures;
mod images;
mod loading;
mod options;
mod plans;
mod transfers;
mod ucx;
mod views;
#[cfg(feature = "candle")]
mod with_candle;
#[cfg(feature = "cudarc")]
mod with_cudarc;
#[cfg(feature = "ndarray")]
mod with_ndarray;
