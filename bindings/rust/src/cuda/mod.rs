//! CUDA's own parts: new contexts, SM partitions, streams and arrays.

mod array;
mod format;
mod partition;
mod stream;

pub use array::{AddressMode, Array, ArrayDesc, Filter, TextureDesc};
pub use format::Format;
pub use partition::{Mechanism, Sms, create_context, partition, sms};
pub use stream::OwnedStream;
