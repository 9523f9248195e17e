//! Moves tensors between processes and machines, through the optional `libdlferry-ucx`. Traffic is not encrypted.
//!
//! Nothing is buffered, so each call needs its counterpart in another thread or process. `timeout` limits the wait for
//! that counterpart, and `None` waits for ever. After [`Timeout`](crate::ErrorKind::Timeout) nothing has happened, and
//! the call may be made again. A connection sends and receives at the same time, and [`Scope::send`],
//! [`Scope::receive`] and [`Scope::receive_into`] do so in the background.

use crate::error::{call, to_c};
use crate::event::nanoseconds;
use crate::transfer::Done;
use crate::{Context, Device, Event, Options, Result, Scope, Tensor, View, ViewMut, sys};
use std::ffi::CString;
use std::time::Duration;
use std::{fmt, ptr};

/// Where to meet a peer, and what to take from it. A listener gives its limits to the connections that it accepts.
#[derive(Clone)]
#[must_use]
pub struct Config {
    token: Vec<u8>,
    host: Option<String>,
    port: u16,
    limits: sys::dlf_ucx_limits,
}

impl Config {
    /// `token` is a secret of 1 to 255 bytes, none of them zero, that both sides know.
    pub fn new(token: impl AsRef<[u8]>) -> Self {
        Self { token: token.as_ref().into(), host: None, port: 0, limits: Default::default() }
    }

    /// A name, or an IPv4 or IPv6 address. The default is 127.0.0.1.
    pub fn host(self, host: impl Into<String>) -> Self {
        Self { host: Some(host.into()), ..self }
    }

    /// By default a listener takes a free one.
    pub fn port(self, port: u16) -> Self {
        Self { port, ..self }
    }

    /// The most that one receive allocates. The default is 1 GiB.
    pub fn max_bytes(mut self, max_bytes: u64) -> Self {
        // In C, zero is the default.
        self.limits.max_bytes = max_bytes.max(1);
        self
    }

    /// How long the peer may be silent in the middle of a handshake or a tensor. The default is 10 s.
    pub fn silence(mut self, silence: Option<Duration>) -> Self {
        self.limits.silence_ns = nanoseconds(silence.map(|silence| silence.max(Duration::from_nanos(1))));
        self
    }

    fn host_and_token(&self) -> Result<(Option<CString>, CString)> {
        Ok((self.host.as_deref().map(|host| to_c("host", host)).transpose()?, to_c("token", &*self.token)?))
    }
}

/// Leaves the token out.
impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Config").field("host", &self.host).field("port", &self.port).finish_non_exhaustive()
    }
}

/// The library, for code that holds something that it made.
fn loaded() -> &'static sys::UcxLibrary {
    sys::ucx_library().expect("the library that made a handle stays open")
}

/// A port on which peers that have the token can connect.
#[derive(Debug)]
pub struct Listener(*mut sys::dlf_ucx_listener);

// SAFETY: any function of the library may be called from any thread.
unsafe impl Send for Listener {}
// SAFETY: as above.
unsafe impl Sync for Listener {}

impl Listener {
    /// Starts to listen.
    pub fn bind(config: &Config) -> Result<Self> {
        let ((host, token), mut raw) = (config.host_and_token()?, ptr::null_mut());
        let (host, port) = (host.as_ref().map_or(ptr::null(), |host| host.as_ptr()), config.port.into());
        // SAFETY: every pointer outlives the call.
        unsafe { call!(ucx_library, dlf_ucx_listen(host, port, token.as_ptr(), &config.limits, &mut raw))? };
        Ok(Self(raw))
    }

    /// The port that is bound.
    pub fn port(&self) -> u16 {
        // SAFETY: the listener is alive.
        unsafe { (loaded().dlf_ucx_listener_port)(self.0) as u16 }
    }

    /// Waits for a peer that has the token. Any other is turned away, and the wait goes on.
    pub fn accept(&self, timeout: Option<Duration>) -> Result<Connection> {
        let mut raw = ptr::null_mut();
        // SAFETY: the listener is alive, and the result goes to a local.
        unsafe { call!(ucx_library, dlf_ucx_accept(self.0, nanoseconds(timeout), &mut raw))? };
        Ok(Connection(raw))
    }

    /// Ends other threads' calls, and fails later ones, as [`Disconnected`](crate::ErrorKind::Disconnected).
    pub fn close(&self) {
        // SAFETY: the listener is alive.
        unsafe { (loaded().dlf_ucx_listener_close)(self.0) }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        // SAFETY: the listener is ours, and no call is running.
        unsafe { (loaded().dlf_ucx_listener_release)(self.0) }
    }
}

/// A way to one peer. Either side may send, and tensors arrive in the order sent.
///
/// [`Options`] apply to this side's half of the way: a sender may give `src_index`, and a receiver `dst_index`. If
/// the receiver refuses a tensor, both calls fail, and the next can follow.
#[derive(Debug)]
pub struct Connection(*mut sys::dlf_ucx_connection);

// SAFETY: any function of the library may be called from any thread.
unsafe impl Send for Connection {}
// SAFETY: as above.
unsafe impl Sync for Connection {}

impl Connection {
    /// Connects to a listener. Where there is none, it fails at once.
    pub fn connect(config: &Config, timeout: Option<Duration>) -> Result<Self> {
        let ((host, token), mut raw) = (config.host_and_token()?, ptr::null_mut());
        let (host, port) = (host.as_ref().map_or(ptr::null(), |host| host.as_ptr()), config.port.into());
        let (token, timeout) = (token.as_ptr(), nanoseconds(timeout));
        // SAFETY: every pointer outlives the call.
        unsafe { call!(ucx_library, dlf_ucx_connect(host, port, token, &config.limits, timeout, &mut raw))? };
        Ok(Self(raw))
    }

    /// Sends any tensor. On success the peer has all of it.
    pub fn send<'a>(&self, src: impl Into<View<'a>>, options: &Options<'_>, timeout: Option<Duration>) -> Result<()> {
        let src = src.into();
        let options = options.for_call(Device::CPU, src.device(), [&src])?;
        // SAFETY: it has finished on return.
        unsafe { call!(ucx_library, dlf_ucx_send(self.0, src.as_raw(), &*options, nanoseconds(timeout))) }
    }

    /// Receives the next tensor into a new dense row-major one in `context`.
    pub fn receive(&self, context: &Context, options: &Options<'_>, timeout: Option<Duration>) -> Result<Tensor> {
        let (options, mut raw) = (options.for_call(context.device(), Device::CPU, [])?, ptr::null_mut());
        // SAFETY: it has finished on return, and the result is ours.
        unsafe {
            call!(ucx_library, dlf_ucx_receive(self.0, &mut raw, context.as_raw(), &*options, nanoseconds(timeout)))?;
            Ok(Tensor::made(raw))
        }
    }

    /// Receives the next tensor into `dst`, with its own strides and type. A failure may leave it partly written.
    pub fn receive_into<'a>(
        &self,
        dst: impl Into<ViewMut<'a>>,
        options: &Options<'_>,
        timeout: Option<Duration>,
    ) -> Result<()> {
        let dst = dst.into();
        let options = options.for_call(dst.device(), Device::CPU, [&dst.0])?;
        // SAFETY: it has finished on return.
        unsafe { call!(ucx_library, dlf_ucx_receive_into(self.0, dst.as_raw(), &*options, nanoseconds(timeout))) }
    }

    /// Sends many tensors as one message. [`Options::src_index`] applies to each.
    pub fn send_batch<'a>(
        &self,
        src: impl IntoIterator<Item = impl Into<View<'a>>>,
        options: &Options<'_>,
        timeout: Option<Duration>,
    ) -> Result<()> {
        let src: Vec<_> = src.into_iter().map(Into::into).collect();
        // SAFETY: without an event, it has finished on return.
        unsafe { self.queue_send(&src, options, timeout, ptr::null_mut()) }
    }

    /// Receives the next batch into new dense row-major tensors in `context`.
    pub fn receive_batch(
        &self,
        context: &Context,
        options: &Options<'_>,
        timeout: Option<Duration>,
    ) -> Result<Vec<Tensor>> {
        // SAFETY: as in `send_batch`.
        Ok(unsafe { self.queue_receive(context, options, timeout, ptr::null_mut())? }.into_tensors())
    }

    /// Receives each tensor of the next batch into its partner in `dst`. [`Options::dst_index`] applies to each.
    pub fn receive_batch_into<'a>(
        &self,
        dst: impl IntoIterator<Item = impl Into<ViewMut<'a>>>,
        options: &Options<'_>,
        timeout: Option<Duration>,
    ) -> Result<()> {
        let dst: Vec<_> = dst.into_iter().map(Into::into).collect();
        // SAFETY: as in `send_batch`.
        unsafe { self.queue_receive_into(&dst, options, timeout, ptr::null_mut()) }
    }

    /// Ends other threads' calls, and fails later ones, as [`Disconnected`](crate::ErrorKind::Disconnected).
    pub fn close(&self) {
        // SAFETY: the connection is alive.
        unsafe { (loaded().dlf_ucx_connection_close)(self.0) }
    }

    unsafe fn queue_send(
        &self,
        src: &[View<'_>],
        options: &Options<'_>,
        timeout: Option<Duration>,
        done: Done,
    ) -> Result<()> {
        src.iter().try_for_each(|view| options.admit(Device::CPU, view.device(), [view]))?;
        let (options, timeout) = (options.for_batch(src.iter())?, nanoseconds(timeout));
        let raw: Vec<_> = src.iter().map(|view| ptr::from_ref(view.as_raw())).collect();
        // SAFETY: see `Done`.
        unsafe { call!(ucx_library, dlf_ucx_send_batch(self.0, raw.len(), raw.as_ptr(), &*options, timeout, done)) }
    }

    unsafe fn queue_receive(
        &self,
        to: &Context,
        options: &Options<'_>,
        timeout: Option<Duration>,
        done: Done,
    ) -> Result<Received> {
        options.admit(to.device(), Device::CPU, [])?;
        // The tensors have yet to come, so one with an axis stands for each that has options of its own.
        let (unknown, count) = (View::from(&[0_u8]), options.pairs.as_ref().map(Vec::len));
        let options = options.for_batch(std::iter::repeat_n(&unknown, count.unwrap_or(0)))?;
        let (count, timeout) = (count.map_or(-1, |count| count as i64), nanoseconds(timeout));
        let (to, mut raw) = (to.as_raw(), ptr::null_mut());
        // SAFETY: see `Done`. The result is ours.
        unsafe { call!(ucx_library, dlf_ucx_receive_batch(self.0, count, &mut raw, to, &*options, timeout, done))? };
        Ok(Received(raw))
    }

    unsafe fn queue_receive_into(
        &self,
        dst: &[ViewMut<'_>],
        options: &Options<'_>,
        timeout: Option<Duration>,
        done: Done,
    ) -> Result<()> {
        dst.iter().try_for_each(|view| options.admit(view.device(), Device::CPU, [&view.0]))?;
        let (options, timeout) = (options.for_batch(dst.iter().map(|view| &view.0))?, nanoseconds(timeout));
        let raw: Vec<_> = dst.iter().map(|view| ptr::from_ref(view.as_raw())).collect();
        // SAFETY: see `Done`.
        unsafe {
            call!(ucx_library, dlf_ucx_receive_batch_into(self.0, raw.len(), raw.as_ptr(), &*options, timeout, done))
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // SAFETY: the connection is ours, and no call is running.
        unsafe { (loaded().dlf_ucx_connection_release)(self.0) }
    }
}

/// The new tensors of a [`Scope::receive`].
#[derive(Debug)]
pub struct Received(*mut sys::dlf_ucx_batch);

// SAFETY: any function of the library may be called from any thread.
unsafe impl Send for Received {}

impl Received {
    /// In the order that they were sent.
    pub fn into_tensors(self) -> Vec<Tensor> {
        // SAFETY: the batch is alive. Each of its tensors is taken once, and is then ours.
        unsafe {
            let count = (loaded().dlf_ucx_batch_count)(self.0);
            (0..count).map(|i| Tensor::made((loaded().dlf_ucx_batch_take)(self.0, i))).collect()
        }
    }
}

impl Drop for Received {
    fn drop(&mut self) {
        // SAFETY: the batch is ours.
        unsafe { (loaded().dlf_ucx_batch_release)(self.0) }
    }
}

/// These return at once, and run in order in the background. One tensor is a batch of one. If one fails, so do those
/// that are queued behind it in its direction.
impl<'a> Scope<'a> {
    /// Starts a [`Connection::send_batch`].
    pub fn send(
        &self,
        peer: &Connection,
        src: impl IntoIterator<Item = impl Into<View<'a>>>,
        options: &Options<'a>,
        timeout: Option<Duration>,
    ) -> Result<Event> {
        let src: Vec<_> = src.into_iter().map(Into::into).collect();
        // SAFETY: every borrow is for 'a, which outlasts the wait. Dropping the connection ends the call.
        let ((), fence) = self.track([], options, |done| unsafe { peer.queue_send(&src, options, timeout, done) })?;
        Ok(Event::of_scope(fence))
    }

    /// Starts a [`Connection::receive_batch`].
    pub fn receive(
        &self,
        peer: &Connection,
        context: &Context,
        options: &Options<'a>,
        timeout: Option<Duration>,
    ) -> Result<Event<Received>> {
        // SAFETY: as in `send`, and the event holds the new tensors.
        let queue = |done| unsafe { peer.queue_receive(context, options, timeout, done) };
        let (received, fence) = self.track([], options, queue)?;
        Ok(Event::holding(received).after(vec![fence]).reported_by_scope(self.waits))
    }

    /// Starts a [`Connection::receive_batch_into`].
    pub fn receive_into(
        &self,
        peer: &Connection,
        dst: impl IntoIterator<Item = impl Into<ViewMut<'a>>>,
        options: &Options<'a>,
        timeout: Option<Duration>,
    ) -> Result<Event> {
        let dst: Vec<_> = dst.into_iter().map(Into::into).collect();
        // SAFETY: as in `send`.
        let queue = |done| unsafe { peer.queue_receive_into(&dst, options, timeout, done) };
        Ok(Event::of_scope(self.track([], options, queue)?.1))
    }
}
