//! The tensors that a transfer writes through its [`Options`](crate::Options).
//!
//! Options are shared and cloned, but a mutable borrow may serve only one transfer at a time. The compiler cannot see
//! that, so each transfer claims the borrow when it starts.

use crate::error::invalid;
use crate::{Result, View, ViewMut};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

#[derive(Debug)]
pub(crate) struct Output<'a> {
    /// It was a [`ViewMut`].
    pub(crate) view: View<'a>,
    option: &'static str,
    claimed: AtomicBool,
    /// A transfer that may outlast its call has asked for it, so no claim ends any more.
    spent: AtomicBool,
}

/// The right to write an [`Output`] during one call.
#[derive(Debug)]
pub(crate) struct Claim<'o>(&'o Output<'o>);

impl<'a> Output<'a> {
    pub(crate) fn new(option: &'static str, view: ViewMut<'a>) -> Arc<Self> {
        Arc::new(Self { view: view.0, option, claimed: false.into(), spent: false.into() })
    }

    pub(crate) fn claim(&self) -> Result<Claim<'_>> {
        if self.claimed.swap(true, SeqCst) {
            let option = self.option;
            return Err(invalid!(
                "Options::{option} is lent to another transfer or pair; give each options of its own"
            ));
        }
        Ok(Claim(self))
    }

    /// Makes the next claim last as long as the borrow.
    pub(crate) fn spend(&self) {
        self.spent.store(true, SeqCst);
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        if !self.0.spent.load(SeqCst) {
            self.0.claimed.store(false, SeqCst);
        }
    }
}
