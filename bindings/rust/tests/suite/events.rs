//! The stand-in runs queued work as late as it may, so a missing wait gives wrong values.

use crate::fixtures::{Gate, assert_fails, assert_invalid, counting, gpu_turn, iota, standin};
use dlferry::{Context, DType, ErrorKind, Event, Options, Result, Scope, Stream, Tensor, View, ViewMut, cuda};
use std::sync::Arc;
use std::time::Duration;
use std::{mem, panic};

/// 0 to 5 on the GPU, and pinned room for them.
fn download() -> Result<(Context, Tensor, Tensor)> {
    let gpu = Context::open("cuda")?;
    let (dst, src) = (Tensor::zeros(&Context::open("cuda_host")?, DType::I32, &[6])?, counting(&gpu, &[6])?);
    Ok((gpu, dst, src))
}

#[test]
fn a_source_that_is_dropped_too_early_lives_until_its_copy_has_finished() -> Result<()> {
    let _turn = gpu_turn();
    let gpu = Context::open("cuda")?;
    let (dst, src) = (Tensor::zeros(&gpu, DType::I32, &[6])?, Arc::new(counting(&Context::open("cuda_host")?, &[6])?));
    let alive = Arc::downgrade(&src);
    let gate = Gate::hold(gpu.stream())?;
    let event = dlferry::start((dst, Arc::clone(&src), gpu), |scope, (dst, src, gpu)| {
        scope.copy(dst, &**src, &Options::new().stream(gpu.stream())).map(drop)
    })?;
    drop(src);
    // This would be given the source's block, had that been freed.
    let reuse = Tensor::zeros(&Context::open("cuda_host")?, DType::I32, &[6])?;
    let early = (event.wait_timeout(Duration::from_millis(1))?, alive.strong_count());
    drop((gate, reuse));

    let (dst, ..) = event.finish()?;
    assert_eq!((early, alive.strong_count()), ((false, 1), 0));
    assert_eq!(dst.to_vec::<i32>()?, iota(6));
    Ok(())
}

#[test]
fn a_scope_waits_for_an_event_that_was_forgotten() -> Result<()> {
    let _turn = gpu_turn();
    let (gpu, mut dst, src) = download()?;
    dlferry::scope(|scope| {
        let _gate = Gate::hold(gpu.stream())?;
        let event = scope.copy(&mut dst, &src, &Options::new().stream(gpu.stream()))?;
        assert!(!event.wait_timeout(Duration::ZERO)?);
        mem::forget(event);
        Ok(())
    })?;
    assert_eq!(dst.as_slice::<i32>()?, iota(6));
    Ok(())
}

#[test]
fn a_scope_waits_even_if_its_body_fails_or_panics() -> Result<()> {
    let _turn = gpu_turn();
    for panics in [false, true] {
        let (_gpu, mut dst, src) = download()?;
        let outcome = panic::catch_unwind(panic::AssertUnwindSafe(|| {
            dlferry::scope(|scope| {
                scope.copy(&mut dst, &src, &Options::new())?;
                assert!(standin::census().queued > 0);
                if panics { panic::resume_unwind(Box::new(())) } else { Context::open("abacus") }
            })
        }));
        assert_eq!(
            outcome.map(|result| result.is_err()).map_err(|payload| payload.is::<()>()),
            if panics { Err(true) } else { Ok(true) }
        );
        assert_eq!(dst.as_slice::<i32>()?, iota(6));
    }
    Ok(())
}

/// Says what the destination held when it was dropped.
struct Witness(Tensor, std::sync::mpsc::Sender<Vec<i32>>);

impl Drop for Witness {
    fn drop(&mut self) {
        self.1.send(self.0.as_slice().unwrap().to_vec()).unwrap();
    }
}

#[test]
fn state_is_dropped_only_after_its_transfers_and_never_if_the_event_is_forgotten() -> Result<()> {
    let _turn = gpu_turn();
    let (report, reports) = std::sync::mpsc::channel();
    let started = |then: &str| {
        let (_gpu, dst, src) = download()?;
        dlferry::start((Witness(dst, report.clone()), src), |scope, (dst, src)| {
            scope.copy(&mut dst.0, &*src, &Options::new())?;
            Context::open(then).map(drop)
        })
    };
    drop(started("cpu")?);
    assert_eq!(reports.try_recv(), Ok(iota(6)));
    assert!(started("abacus").is_err());
    assert_eq!(reports.try_recv(), Ok(iota(6)));

    mem::forget(started("cpu")?);
    assert_eq!(counting(&Context::open("cuda")?, &[2])?.to_vec::<i32>()?, [0, 1]);
    assert!(reports.try_recv().is_err());
    assert_eq!(standin::census().misuses, 0);
    Ok(())
}

#[test]
fn clones_batches_and_indexed_copies_are_only_queued() -> Result<()> {
    let _turn = gpu_turn();
    let ((gpu, mut batched, src), (_, mut gathered, _)) = (download()?, download()?);
    let (options, reversed) = (Options::new().stream(gpu.stream()), [5, 4, 3, 2, 1, 0]);
    let clone = dlferry::scope(|scope| {
        // Declared first, so that if an assertion fails the gate opens before this is dropped.
        let clone;
        let _gate = Gate::hold(gpu.stream())?;
        clone = scope.copy_to(&src, &gpu, &options)?;
        assert!(!clone.wait_timeout(Duration::ZERO)?);
        assert!(!scope.copy_batch([(&mut batched, &src)], &options)?.wait_timeout(Duration::ZERO)?);
        let event = scope.copy_indexed(&mut gathered, None, &src, Some(View::from(&reversed)), &options)?;
        assert!(!event.wait_timeout(Duration::ZERO)?);
        Ok(clone)
    })?;
    assert!(clone.wait_timeout(Duration::MAX)?);
    assert_eq!(clone.finish()?.to_vec::<i32>()?, iota(6));
    assert_eq!((batched.as_slice::<i32>()?, gathered.as_slice::<i32>()?), (&iota(6)[..], &reversed[..]));
    Ok(())
}

#[test]
fn a_stream_can_follow_an_event_or_a_source_stream() -> Result<()> {
    let _turn = gpu_turn();
    let ((gpu, mut first, src), (_, mut second, _)) = (download()?, download()?);
    let other = cuda::partition(0, cuda::Mechanism::Green, &[8])?.remove(0);
    for by_event in [true, false] {
        dlferry::scope(|scope| {
            let _gate = Gate::hold(gpu.stream())?;
            let mut options = Options::new().stream(other.stream());
            let held = scope.copy(&mut first, &src, &Options::new().stream(gpu.stream()))?;
            if by_event {
                held.order(other.stream())?;
            } else {
                options = options.source_stream(gpu.stream());
            }
            assert!(!scope.copy(&mut second, &src, &options)?.wait_timeout(Duration::from_millis(1))?);
            Ok(())
        })?;
    }
    Ok(())
}

#[test]
fn no_stream_means_that_nothing_is_waited_for() -> Result<()> {
    let _turn = gpu_turn();
    let (gpu, mut dst, src) = download()?;
    let context = cudarc::driver::CudaContext::new(0).unwrap();
    let gate = Gate::hold(Stream::DEFAULT)?;
    dlferry::copy(&mut dst, &src, &Options::new().stream(Stream::NONE))?;
    assert_eq!(dst.as_slice::<i32>()?, iota(6));
    drop((gate, gpu));
    context.synchronize().unwrap();
    Ok(())
}

#[test]
fn a_failure_after_the_call_comes_from_every_wait_and_from_the_scope() -> Result<()> {
    let _turn = gpu_turn();
    let doomed = cuda::create_context(0, 0)?;
    let (mut dst, src) = (Tensor::zeros(&doomed, DType::I32, &[6])?, counting(&doomed, &[6])?);
    let outcome = dlferry::scope(|scope| {
        let event = scope.copy(&mut dst, &src, &Options::new())?;
        standin::fault_next_work(700);
        assert_fails(event.wait(), ErrorKind::DeviceLost, "");
        assert_fails(event.wait_timeout(Duration::ZERO), ErrorKind::DeviceLost, "");
        assert_fails(event.finish(), ErrorKind::DeviceLost, "");
        Ok(())
    });
    assert_eq!(outcome.unwrap_err().native_code(), Some(700));
    Ok(())
}

#[test]
fn events_and_tensors_give_back_what_they_hold() -> Result<()> {
    let _turn = gpu_turn();
    let round = || {
        let (gpu, dst, src) = download()?;
        let event = dlferry::start((dst, src), |scope, (dst, src)| scope.copy(dst, &*src, &Options::new()).map(drop))?;
        let (_, src) = event.finish()?;
        dlferry::scope(|scope| scope.copy_to(&src, &gpu, &Options::new()))?;
        drop(src);
        gpu.trim().map(|()| standin::census()).map(|census| (census.events, census.device_bytes))
    };
    let settled = round()?;
    (0..100).try_for_each(|_| round().map(drop))?;
    assert_eq!(round()?, settled);
    Ok(())
}

#[test]
fn handles_cross_threads() {
    fn shareable<T: Send + Sync>() {}
    shareable::<(Context, Tensor, View<'_>, ViewMut<'_>, Options<'_>, Stream<'_>, Scope<'_>, Event<Tensor>)>();
    shareable::<(cuda::Array<'_>, dlferry::ucx::Listener, dlferry::ucx::Connection, dlferry::Error)>();
}

#[test]
fn a_bad_index_on_the_gpu_comes_from_the_call_the_scope_or_the_end_of_the_event() -> Result<()> {
    let _turn = gpu_turn();
    let (gpu, none) = (Context::open("cuda")?, Options::new());
    let state =
        || -> Result<_> { Ok((counting(&gpu, &[2])?, counting(&gpu, &[3])?, dlferry::copy_to(&[1, 7], &gpu, &none)?)) };
    let (mut dst, src, index) = state()?;
    assert_invalid(dlferry::copy_indexed(&mut dst, None, &src, Some(index.view()), &none), "index");
    let scoped = dlferry::scope(|scope| scope.copy_indexed(&mut dst, None, &src, Some(index.view()), &none).map(drop));
    assert_invalid(scoped, "index");

    let started = || -> Result<_> {
        dlferry::start(state()?, |scope, (dst, src, index)| {
            scope.copy_indexed(dst, None, &*src, Some(index.view()), &Options::new()).map(drop)
        })
    };
    assert_invalid(started()?.wait(), "index");
    let unwaited = started()?;
    let payload = panic::catch_unwind(panic::AssertUnwindSafe(|| drop(unwaited))).unwrap_err();
    assert!(payload.downcast::<String>().unwrap().contains("index"));
    Ok(())
}

#[test]
fn background_transfers_return_at_once_and_their_scope_waits() -> Result<()> {
    let _turn = gpu_turn();
    let (gpu, _, src) = download()?;
    let options = Options::new().stream(gpu.stream()).background(true);
    let format = cuda::Format::storing(DType::I32, 1, false)?;
    let mut array = cuda::Array::new(&gpu, &cuda::ArrayDesc::new(format, [6, 0, 0]))?;
    dlferry::scope(|scope| scope.write_array(&mut array, [0; 3], &src, &options))?;
    let (mut copied, mut texels) = ([0; 6], [0; 6]);
    assert_invalid(dlferry::copy(&mut copied, &src, &options), "background");
    dlferry::scope(|scope| {
        let _gate = Gate::hold(gpu.stream())?;
        for event in
            [scope.copy(&mut copied, &src, &options)?, scope.read_array(&array, [0; 3], &mut texels, &options)?]
        {
            assert!(!event.wait_timeout(Duration::from_millis(1))?);
            mem::forget(event);
        }
        Ok(())
    })?;
    assert_eq!([copied, texels], [&iota(6)[..]; 2]);
    Ok(())
}

#[test]
fn a_stream_of_ones_own_runs_while_another_is_held_up_and_is_given_back() -> Result<()> {
    let _turn = gpu_turn();
    let (gpu, mut dst, src) = download()?;
    let (held, free) = (cuda::OwnedStream::new(&gpu)?, cuda::OwnedStream::new(&gpu)?);
    let gate = Gate::hold(held.as_stream())?;
    unsafe { dlferry::scope_unchecked(|scope| scope.copy(&mut dst, &src, &Options::new().stream(&free)))? };
    free.wait()?;
    assert_eq!(dst.as_slice::<i32>()?, iota(6));
    drop(gate);
    let streams = standin::census().streams;
    drop(free);
    for _ in 0..=streams {
        cuda::OwnedStream::new(&gpu)?;
    }
    assert_eq!(standin::census().streams, streams);
    assert!(cuda::OwnedStream::new(&Context::open("cpu")?).is_err());
    held.wait()
}

#[test]
fn memory_that_a_consumer_releases_is_not_reused_while_its_stream_may_read_it() -> Result<()> {
    let _turn = gpu_turn();
    let gpu = Context::open("cuda")?;
    gpu.trim()?;
    let consumed = unsafe { Tensor::from_raw(counting(&gpu, &[6])?.into_raw())? };
    let address = consumed.as_raw().dl_tensor.data;
    drop(consumed);
    assert_ne!(counting(&gpu, &[6])?.as_raw().dl_tensor.data, address);
    Ok(())
}
