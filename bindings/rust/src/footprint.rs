//! Whether the memory that is lent to a run of a [`Plan`](crate::Plan) is the memory that the plan uses.

use crate::error::invalid;
use crate::{Layout, Result};
use std::borrow::Borrow;

/// The memory that a layout with at least one element reaches.
#[derive(Debug)]
pub(crate) struct Footprint<L> {
    layout: L,
    /// Within one space, equal addresses are the same memory: a serial, a device, and any plugin's handle.
    space: (u64, i32, i32, usize),
    /// The addresses of its first bit, and of the bit after its last.
    start: i128,
    end: i128,
}

/// The footprints of `layouts`, in order of address.
pub(crate) fn footprints<L: Borrow<Layout>>(layouts: impl IntoIterator<Item = L>) -> Vec<Footprint<L>> {
    let mut all: Vec<_> = layouts.into_iter().filter_map(Footprint::of).collect();
    all.sort_unstable_by_key(|footprint| (footprint.space, footprint.start));
    all
}

impl<L: Borrow<Layout>> Footprint<L> {
    fn of(layout: L) -> Option<Self> {
        let described = layout.borrow();
        let (low, high) = described.reach()?;
        let (tensor, device, bits) = (described.as_raw().dl_tensor, described.device(), described.element_bits());
        let handle = if device.device_type.is_built_in() { 0 } else { tensor.data.addr() };
        let space = (described.serial, device.device_type.0, device.index, handle);
        let first = 8 * (tensor.data.addr() as i128 + i128::from(tensor.byte_offset));
        Some(Self { layout, space, start: first + low * bits, end: first + (high + 1) * bits })
    }
}

impl Footprint<&Layout> {
    /// The gaps of a layout that is not dense may be someone else's, so it covers only the same elements.
    fn covers(&self, used: &Footprint<Layout>) -> bool {
        let (lent, other) = (self.layout, &used.layout);
        let same = || {
            (self.start, lent.element_bits(), lent.shape(), lent.strides())
                == (used.start, other.element_bits(), other.shape(), other.strides())
        };
        self.space == used.space && self.start <= used.start && used.end <= self.end && (lent.is_dense() || same())
    }
}

/// Checks that each of `used` lies in one of `lent`. `verb` says what the plan does to them.
pub(crate) fn check_lent(used: &[Footprint<Layout>], lent: &[Footprint<&Layout>], verb: &str) -> Result<()> {
    // Both are in order of address, so the search seldom goes further than the next one.
    let mut last = 0;
    for part in used {
        let Some(found) = (last..lent.len()).chain(0..last).find(|&index| lent[index].covers(part)) else {
            let layout = &part.layout;
            return Err(invalid!(
                "the plan {verb} {layout:?}, which was not lent; give a run what the plan was made of"
            ));
        };
        last = found;
    }
    Ok(())
}
