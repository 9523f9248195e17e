use crate::fixtures::{assert_invalid, counting, gpu_turn};
use dlferry::{Context, DType, Options, Plan, Result, View, ViewMut, quantize};

const WEIGHTS: [f32; 8] = [127., -3., 254., 8., 508., 4., -1016., 16.];

#[test]
fn quantize_gives_values_and_scales_that_give_the_source_back() -> Result<()> {
    let _turn = gpu_turn();
    let (gpu, src, blocks) = (Context::open("cuda")?, View::new(&WEIGHTS, &[2, 4])?, Options::new().block(&[1, 2]));
    let (values, mut scales) = quantize(&src, &gpu, DType::I8, DType::F32, &blocks)?;
    assert_eq!(values.to_vec::<i8>()?, [127, -3, 127, 4, 127, 1, -127, 2]);
    assert_eq!(scales.to_vec::<f32>()?, [1., 2., 4., 8.]);
    let back = dlferry::copy_to(&values, &gpu, &blocks.clone().dtype(DType::F32).scale(&scales))?;
    assert_eq!(back.to_vec::<f32>()?, WEIGHTS);

    let to_int8 = |options: Options<'_>| quantize(&src, &gpu, DType::I8, DType::F32, &options);
    let ragged = to_int8(Options::new().axes(&[1, 0]).block(&[3, Options::WHOLE_AXIS]))?;
    assert_eq!((ragged.0.shape(), ragged.1.shape()), (&[4, 2][..], &[2, 1][..]));
    assert_invalid(to_int8(Options::new().block(&[2])), "Options::block");
    assert_invalid(to_int8(Options::new().block(&[])), "block is empty");
    assert_invalid(to_int8(blocks.scale_out(&mut scales)), "use copy");
    Ok(())
}

#[test]
fn scales_may_be_rounded_up_or_have_a_second_level() -> Result<()> {
    let (cpu, e4m3, blocks) = (Context::open("cpu")?, "float8_e4m3fn".parse()?, Options::new().block(&[2]));
    for (up, expected) in [(false, 1.), (true, 2.)] {
        let (_, scales) =
            quantize(&[500_f32, 1.], &cpu, e4m3, "float8_e8m0fnu".parse()?, &blocks.clone().scale_up(up))?;
        assert_eq!(scales.to_vec::<f32>()?, [expected]);
    }
    let (wide, mut level, mut back) = ([5376_f32, 2688., 672., 336.], [0_f32], [0_f32; 4]);
    let (values, scales) =
        quantize(&wide, &cpu, "float4_e2m1fnx2".parse()?, e4m3, &blocks.clone().tensor_scale_out(&mut level))?;
    dlferry::copy(&mut back, &values, &blocks.scale(&scales).tensor_scale(&level))?;
    assert_eq!((values.shape(), level, back), (&[2][..], [2.], wide));
    Ok(())
}

#[test]
fn derived_scales_are_lent_to_one_transfer_at_a_time() -> Result<()> {
    let (mut first, mut second, mut scales) = ([0_i8; 8], [0_i8; 8], [0_f32; 2]);
    let options = Options::new().block(&[4]).scale_out(&mut scales);
    dlferry::copy(&mut first, &[0_f32; 8], &options)?;
    let both = Options::new().pairs([options.clone(), options.clone()]);
    assert_invalid(dlferry::copy_batch([(&mut first, &WEIGHTS), (&mut second, &WEIGHTS)], &both), "is lent");
    dlferry::scope(|scope| {
        scope.copy(&mut first, &WEIGHTS, &options)?;
        assert_invalid(dlferry::copy(&mut second, &WEIGHTS, &options.clone()), "Options::scale_out is lent");
        Ok(())
    })?;
    assert_eq!((scales, first[2], second), ([2., 8.], 127, [0; 8]));
    Ok(())
}

#[test]
fn slices_move_within_every_pool() -> Result<()> {
    let _turn = gpu_turn();
    let gpu = Context::open("cuda")?;
    let (mut pools, to, mut from) = ([counting(&gpu, &[2, 3])?, counting(&gpu, &[1, 3])?], [0, 1], [2, 0]);
    let options = Options::new().dst_index(&to).src_index(&from).axis(-1);
    dlferry::copy_within(&mut pools, &options)?;
    assert_eq!((pools[0].to_vec()?, pools[1].to_vec()?), (vec![2, 0, 2, 5, 3, 5], vec![2, 0, 2]));
    dlferry::scope(|scope| scope.copy_within(&mut pools[1..], &options).map(drop))?;
    assert_eq!(pools[1].to_vec::<i32>()?, [2, 2, 2]);

    let plan = Plan::copy_within(&mut pools, &options)?;
    from.copy_from_slice(&[1, 0]);
    assert_invalid(plan.run(&mut pools, [&to], &Options::new()), "the plan reads");
    plan.run(&mut pools, [&to, &from], &Options::new())?;
    assert_eq!(pools[0].to_vec::<i32>()?, [0, 2, 2, 3, 5, 5]);
    Ok(())
}

#[test]
fn each_pair_may_have_options_of_its_own_and_a_plan_borrows_their_scales() -> Result<()> {
    let (mut turned, mut narrow, mut scales) = ([0_f32; 8], [0_i8; 8], [0_f32; 2]);
    let own = [Options::new().axes(&[1, 0]), Options::new().block(&[4]).scale_out(&mut scales)];
    let options = Options::new().pairs(own);
    assert_invalid(dlferry::copy(&mut turned, &WEIGHTS, &options), "whole batch");
    assert_invalid(dlferry::copy_batch([(&mut turned, &WEIGHTS)], &options), "Options::pairs has 2 entries");
    let dst = [ViewMut::new(&mut turned, &[4, 2])?, ViewMut::from(&mut narrow)];
    let src = View::from(&WEIGHTS);
    let plan = Plan::copy_batch(dst.into_iter().zip([src.reshape(&[2, 4])?, src.clone()]), &options)?;

    assert_invalid(
        plan.run([ViewMut::from(&mut turned), (&mut narrow).into()], [&src], &Options::new()),
        "the plan writes",
    );
    plan.run([ViewMut::from(&mut turned), (&mut narrow).into(), (&mut scales).into()], [&src], &Options::new())?;
    assert_eq!((&turned[..3], scales), (&[127., 508., -3.][..], [2., 8.]));
    Ok(())
}
