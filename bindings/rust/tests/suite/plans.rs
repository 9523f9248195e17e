use crate::fixtures::{Gate, assert_invalid, counting, gpu_turn, iota};
use dlferry::{Context, DType, Options, Plan, Result, Tensor, View, ViewMut};
use std::time::Duration;

#[test]
fn a_plan_reads_its_index_and_factor_afresh() -> Result<()> {
    let _turn = gpu_turn();
    let (src, none) = (counting(&Context::open("cuda")?, &[6])?, Options::new());
    let (mut dst, mut index, mut scale) = ([0_f32; 2], [5, 1], [1_f32]);
    let plan = Plan::copy_indexed(&mut dst, None, &src, Some(View::from(&index)), &Options::new().scale(&scale))?;
    assert!(dst == [0., 0.] && !plan.explain()?.is_empty());
    for (entry, factor, expected) in [(5, 1., [5., 1.]), (2, 10., [20., 10.])] {
        (index[0], scale[0]) = (entry, factor);
        plan.run([&mut dst], [src.view(), View::from(&index), View::from(&scale)], &none)?;
        assert_eq!(dst, expected);
    }
    assert_invalid(plan.run([&mut dst], [src.view(), View::from(&index)], &none), "reads float32 [1]");
    Ok(())
}

#[test]
fn a_run_needs_the_memory_that_its_plan_was_made_of() -> Result<()> {
    let (mut dst, mut other, src, none) = ([0; 4], [0; 4], [1, 2], Options::new());
    let plan = Plan::copy(ViewMut::strided(&mut dst, 0, &[2], &[2])?, &src, &none)?;
    assert_invalid(plan.run([&mut other], [&src], &none), "not lent");
    assert_invalid(plan.run([&mut dst[..2]], [&src], &none), "not lent");
    assert_invalid(plan.run([&mut dst[1..]], [&src], &none), "not lent");
    assert_invalid(plan.run([ViewMut::strided(&mut dst, 0, &[2], &[3])?], [&src], &none), "not lent");
    assert_invalid(plan.run([&mut other], [&src[..], &dst[..]], &none), "writes");
    assert_invalid(plan.run([&mut dst], [&src], &Options::new().round(true)), "");
    assert_eq!((dst, other), ([0; 4], [0; 4]));
    plan.run([ViewMut::strided(&mut dst, 0, &[2], &[2])?], [&src], &none)?;
    assert_eq!(dst, [1, 0, 2, 0]);
    Ok(())
}

#[test]
fn a_later_tensor_at_the_same_address_is_other_memory() -> Result<()> {
    let _turn = gpu_turn();
    let (gpu, mut dst) = (Context::open("cuda")?, [0; 6]);
    gpu.trim()?;
    let first = counting(&gpu, &[6])?;
    let (plan, address) = (Plan::copy(&mut dst, &first, &Options::new())?, first.as_raw().dl_tensor.data);
    drop(first);
    let second = counting(&gpu, &[6])?;
    assert_eq!(second.as_raw().dl_tensor.data, address);
    assert_invalid(plan.run([&mut dst], [&second], &Options::new()), "not lent");
    Ok(())
}

#[test]
fn a_run_of_a_batch_is_only_queued_and_outlives_its_plan() -> Result<()> {
    let _turn = gpu_turn();
    let gpu = Context::open("cuda")?;
    let (mut dst, src) = (Tensor::zeros(&Context::open("cuda_host")?, DType::I32, &[6])?, counting(&gpu, &[6])?);
    let (front, back) = dst.view_mut().split_at(2)?;
    let plan = Plan::copy_batch([(back, src.view().slice(2..)?), (front, src.view().slice(..2)?)], &Options::new())?;
    dlferry::scope(|scope| {
        let _gate = Gate::hold(gpu.stream())?;
        let event = scope.run(&plan, [&mut dst], [&src], &Options::new().stream(gpu.stream()))?;
        drop(plan);
        assert!(!event.wait_timeout(Duration::ZERO)?);
        Ok(())
    })?;
    assert_eq!(dst.as_slice::<i32>()?, iota(6));
    Ok(())
}
