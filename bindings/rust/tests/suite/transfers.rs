use crate::fixtures::{EVERY_MEMORY, assert_fails, assert_invalid, counting, gpu_turn, iota, standin};
use dlferry::{Context, DType, Device, ErrorKind, Options, Result, Tensor, View, ViewMut};
use std::thread;

#[test]
fn a_copy_transposes_and_converts_between_any_two_memories() -> Result<()> {
    let _turn = gpu_turn();
    for (from, to) in EVERY_MEMORY.into_iter().flat_map(|from| EVERY_MEMORY.map(|to| (from, to))) {
        let (src, mut dst) =
            (counting(&Context::open(from)?, &[2, 3])?, Tensor::zeros(&Context::open(to)?, DType::F64, &[3, 2])?);
        assert_eq!(dst.to_vec::<u8>()?, [0; 6]);
        dlferry::copy(&mut dst, &src, &Options::new().axes(&[1, 0]))?;
        assert_eq!(dst.to_vec::<f64>()?, [0., 3., 1., 4., 2., 5.], "{from} to {to}");
        assert_eq!(dst.device().to_string(), format!("{to}:0"));
    }
    Ok(())
}

#[test]
fn a_move_copies_only_when_it_must_and_a_failed_one_changes_nothing() -> Result<()> {
    let _turn = gpu_turn();
    let (values, cpu, gpu) = (iota(6), Context::open("cpu")?, Context::open("cuda")?);
    let address = values.as_ptr();
    let mut tensor = Tensor::from_vec(values, &[2, 3])?;
    tensor.move_to(&cpu, &Options::new())?;
    assert_invalid(tensor.move_to(&gpu, &Options::new().axes(&[1, 1])), "permutation");
    assert_eq!((tensor.as_slice::<i32>()?.as_ptr(), tensor.device()), (address, Device::CPU));

    tensor.move_to(&gpu, &Options::new().dtype(DType::BF16).axes(&[1, 0]))?;
    drop(gpu);
    assert_eq!(format!("{tensor:?}"), "Tensor(bfloat16 [3, 2] on cuda:0)");
    assert_eq!(tensor.to_vec::<i8>()?, [0, 3, 1, 4, 2, 5]);
    Ok(())
}

#[test]
fn factors_broadcast_from_the_host_and_from_the_gpu() -> Result<()> {
    let _turn = gpu_turn();
    for name in ["cpu", "cuda"] {
        let context = Context::open(name)?;
        let bias = dlferry::copy_to(View::new(&[10_f32, 20.], &[2, 1])?, &context, &Options::new())?;
        let options = Options::new().dtype(DType::F32).scale(&[0.5_f32]).bias(&bias);
        let result = dlferry::copy_to(&counting(&context, &[2, 2])?, &context, &options)?;
        assert_eq!(result.to_vec::<f32>()?, [10., 10.5, 21., 21.5]);
    }
    Ok(())
}

#[test]
fn saturating_and_rounding_are_each_a_choice() -> Result<()> {
    let narrowed = |src: View<'_>, options| {
        let mut dst = [0_u8];
        dlferry::copy(&mut dst, src, &options).map(|()| dst[0])
    };
    assert_eq!(narrowed((&[300]).into(), Options::new().round(true))?, 44);
    assert_eq!(narrowed((&[300]).into(), Options::new().saturate(true))?, 255);
    assert_eq!(narrowed((&[1.75]).into(), Options::new().saturate(true))?, 1);
    assert_eq!(narrowed((&[1.75]).into(), Options::new().round(true))?, 2);
    Ok(())
}

#[test]
fn a_batch_fills_parts_of_one_tensor() -> Result<()> {
    let _turn = gpu_turn();
    for name in ["cpu", "cuda"] {
        let context = Context::open(name)?;
        let (src, mut dst) = (counting(&context, &[3, 2])?, Tensor::zeros(&context, DType::I16, &[3, 2])?);
        let (top, bottom) = dst.view_mut().split_at(1)?;
        dlferry::copy_batch([(top, src.view().slice(2..)?), (bottom, src.view().slice(..=1)?)], &Options::new())?;
        assert_eq!(dst.to_vec::<i16>()?, [4, 5, 0, 1, 2, 3]);
    }
    Ok(())
}

#[test]
fn a_batch_with_one_bad_pair_writes_nothing() {
    let mut dst = [vec![0; 2], vec![0; 2]];
    assert_invalid(dlferry::copy_batch(dst.iter_mut().zip(&[iota(2), iota(3)]), &Options::new()), "pair 1");
    assert_eq!(dst, [[0, 0], [0, 0]]);
}

#[test]
fn an_indexed_copy_gathers_and_scatters() -> Result<()> {
    let _turn = gpu_turn();
    for name in ["cpu", "cuda"] {
        let (context, options) = (Context::open(name)?, Options::new());
        let (src, mut dst) = (counting(&context, &[4, 2])?, Tensor::zeros(&context, DType::I32, &[3, 2])?);
        let from = dlferry::copy_to(&[3_i64, 1], &context, &options)?;
        dlferry::copy_indexed(&mut dst, Some(View::from(&[2, 0])), &src, Some(from.view()), &options)?;
        assert_eq!(dst.to_vec::<i32>()?, [2, 3, 0, 0, 6, 7]);
        assert_invalid(
            dlferry::copy_indexed(&mut dst, None, &src, Some(View::from(&[0, 1, 4])), &options),
            "src_index",
        );
    }
    Ok(())
}

#[test]
fn explain_tells_routes_apart() -> Result<()> {
    let _turn = gpu_turn();
    let on_gpu = counting(&Context::open("cuda")?, &[4])?;
    let pinned = counting(&Context::open("cuda_host")?, &[4])?;
    assert!(dlferry::explain(&on_gpu, &pinned, &Options::new())?.contains("direct"));
    assert!(dlferry::explain(&on_gpu, &iota(4), &Options::new())?.contains("staged"));
    Ok(())
}

#[test]
fn a_wrong_shape_type_or_device_is_an_error_with_the_librarys_message() -> Result<()> {
    let _turn = gpu_turn();
    assert_invalid(dlferry::copy(&mut [0; 3], &[0; 4], &Options::new()), "[4]");
    assert_invalid(dlferry::copy(&mut [0; 3], &[0; 3], &Options::new().axes(&[1 << 32])), "permutation");
    assert_invalid(dlferry::copy(&mut [0; 3], &[0; 3], &Options::new().scale(&[0.5, 2.])), "Options::scale");
    assert_invalid(dlferry::copy(ViewMut::strided(&mut [0], 0, &[3], &[0])?, &[0; 3], &Options::new()), "collide");
    let complex = View::from_bytes(&[0_f32; 2], "complex64".parse()?, &[1])?;
    assert_fails(dlferry::copy(&mut [0_f32], complex, &Options::new()), ErrorKind::Unsupported, "complex64");
    assert_invalid(Context::open("abacus"), "abacus");
    assert_invalid(Context::open("cpu\0"), "NUL at byte 3");
    assert_fails(Context::open("cuda:9"), ErrorKind::Unavailable, "9");
    assert_fails(unsafe { Tensor::uninit(&Context::open("cuda")?, DType::U8, &[1 << 40]) }, ErrorKind::OutOfMemory, "");
    Ok(())
}

#[test]
fn a_drivers_failure_keeps_its_code() -> Result<()> {
    let _turn = gpu_turn();
    let gpu = Context::open("cuda")?;
    let src = counting(&gpu, &[2, 3])?;
    standin::fail_next(c"cuLaunchKernel", 701);
    let error = dlferry::copy_to(&src, &gpu, &Options::new().axes(&[1, 0])).unwrap_err();
    assert_eq!((error.kind(), error.native_code()), (ErrorKind::Device, Some(701)));
    assert_eq!(Context::open("abacus").unwrap_err().native_code(), None);
    Ok(())
}

#[test]
fn threads_share_contexts_and_sources_and_hand_tensors_on() -> Result<()> {
    let _turn = gpu_turn();
    let (gpu, pinned) = (Context::open("cuda")?, Context::open("cuda_host")?);
    let src = counting(&pinned, &[2, 3])?;
    let work = |factor: f32| -> Result<()> {
        let scale = [factor];
        let options = Options::new().dtype(DType::F32).axes(&[1, 0]).scale(&scale).stream(gpu.stream());
        for _ in 0..10 {
            let event = dlferry::scope(|scope| scope.copy_to(&src, &gpu.clone(), &options))?;
            let values = thread::spawn(|| event.finish()?.to_vec::<f32>()).join().unwrap()?;
            assert_eq!(values, [0., 3., 1., 4., 2., 5.].map(|value| value * factor));
        }
        Ok(())
    };
    thread::scope(|threads| {
        let running: Vec<_> = (1..=16_u8).map(|factor| threads.spawn(move || work(factor.into()))).collect();
        running.into_iter().try_for_each(|thread| thread.join().unwrap())
    })?;
    assert_eq!(standin::census().misuses, 0);
    Ok(())
}

#[cfg(feature = "half")]
#[test]
fn halfs_types_are_elements() -> Result<()> {
    use half::{bf16, f16};
    let values = [1.5, -0.1, 65504.];
    assert_eq!(View::from(&values).to_vec::<f16>()?, values.map(f16::from_f32));
    assert_eq!(View::from(&values.map(bf16::from_f32)).to_vec::<f32>()?, values.map(|v| bf16::from_f32(v).to_f32()));
    Ok(())
}

#[test]
fn an_empty_list_of_axes_suits_only_a_scalar() -> Result<()> {
    let (cpu, empty, mut dst) = (Context::open("cpu")?, Options::new().axes(&[]), [0; 2]);
    assert_invalid(dlferry::copy(&mut dst, &[1, 2], &empty), "axes is empty");
    assert_invalid(dlferry::copy_batch([(&mut dst, &[1, 2])], &empty), "axes is empty");
    assert_invalid(dlferry::copy_to(&[1, 2], &cpu, &empty), "axes is empty");
    assert_invalid(dlferry::explain(&dst, &[1, 2], &empty), "axes is empty");
    assert_invalid(counting(&cpu, &[2])?.move_to(&cpu, &empty), "axes is empty");
    assert_eq!(dst, [0, 0]);
    let mut scalar = dlferry::copy_to(View::new(&[7], &[])?, &cpu, &empty)?;
    scalar.move_to(&cpu, &empty)?;
    assert_eq!(scalar.to_vec::<i32>()?, [7]);
    Ok(())
}

#[test]
fn a_mask_is_no_index() {
    let mask = Some(View::from(&[true, false, true]));
    assert_invalid(dlferry::copy_indexed(&mut [0; 3], None, &[1, 2, 3], mask, &Options::new()), "bool");
}

#[test]
fn scaled_integers_need_a_type_and_the_last_of_a_repeated_index_wins() -> Result<()> {
    assert_invalid(dlferry::copy_to(&[200_u8], &Context::open("cpu")?, &Options::new().scale(&[0.5_f32])), "dtype");
    let mut dst = [0; 2];
    dlferry::copy_indexed(&mut dst, Some(View::from(&[0, 0, 1])), &[1, 2, 3], None, &Options::new())?;
    assert_eq!(dst, [2, 3]);
    Ok(())
}

#[test]
fn a_message_names_the_method_of_the_options() {
    assert_invalid(dlferry::copy(&mut [0; 2], &[1, 2], &Options::new().axes(&[1, 0])), "Options::axes has 2 entries");
}
