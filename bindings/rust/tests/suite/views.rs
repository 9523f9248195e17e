use crate::fixtures::{assert_fails, assert_invalid, counting, gpu_turn, iota};
use dlferry::{Context, DType, ErrorKind, Options, Result, Tensor, View, ViewMut};

#[test]
fn strides_may_skip_reverse_and_repeat() -> Result<()> {
    assert_eq!(View::strided(&iota(10), 3, &[2, 2], &[3, 1])?.to_vec::<i32>()?, [3, 4, 6, 7]);
    assert_eq!(View::strided(&iota(6), 2, &[2, 3], &[3, -1])?.to_vec::<i32>()?, [2, 1, 0, 5, 4, 3]);
    assert_eq!(View::strided(&iota(2), 0, &[1, 2], &[isize::MIN, 1])?.to_vec::<i32>()?, [0, 1]);
    let mut dst = [-1; 6];
    dlferry::copy(ViewMut::strided(&mut dst, 0, &[3], &[2])?, View::strided(&[7], 0, &[3], &[0])?, &Options::new())?;
    assert_eq!(dst, [7, -1, 7, -1, 7, -1]);
    Ok(())
}

#[test]
fn a_view_is_accepted_exactly_when_every_element_is_inside_its_data() {
    let data = iota(6);
    for (offset, rows, columns) in
        (0..8).flat_map(|offset| (0..4).flat_map(move |rows| (0..4).map(move |c| (offset, rows, c))))
    {
        for strides in (-3..=3).flat_map(|row| (-3..=3).map(move |column| [row, column])) {
            let at = |i: isize| offset + i / columns * strides[0] + i % columns * strides[1];
            let expected: Option<Vec<_>> = (0..rows * columns).map(|i| data.get(at(i) as usize).copied()).collect();
            let view = View::strided(&data, offset as usize, &[rows as usize, columns as usize], &strides);
            assert_eq!(view.ok().map(|view| view.to_vec::<i32>().unwrap()), expected);
        }
    }
}

#[test]
fn sizes_that_overflow_are_refused() -> Result<()> {
    let data = iota(6);
    assert_invalid(View::new(&data, &[1 << 32, 1 << 32]), "does not fit");
    assert_invalid(View::new(&data, &[usize::MAX; 5]), "does not fit");
    assert_invalid(View::strided(&data, usize::MAX, &[2], &[1]), "does not fit");
    assert_invalid(View::strided(&data, 0, &[5], &[1 << 62]), "does not fit");
    assert_invalid(View::strided(&data, 5, &[usize::MAX; 4], &[isize::MIN; 4]), "does not fit");
    assert_fails(
        View::strided(&data, 0, &[1 << 40, 1 << 40], &[0, 0])?.to_vec::<u8>(),
        ErrorKind::OutOfMemory,
        "no room",
    );
    assert_invalid(Tensor::zeros(&Context::open("cpu")?, DType::U8, &[usize::MAX]), "extent");
    Ok(())
}

#[test]
fn a_shape_must_match_dense_data() -> Result<()> {
    let data = iota(6);
    assert_invalid(View::new(&data, &[7]), "int32 [7] on cpu:0 does not fit in its data, which is 6 of int32");
    assert_invalid(View::new(&data, &[2, 2]), "does not cover");
    assert_invalid(Tensor::from_vec(iota(6), &[5]), "does not cover");
    assert_invalid(View::strided(&data, 0, &[2, 2], &[1]), "differ in length");
    // The gaps of such a view may be another's.
    assert_invalid(View::new(View::strided(&data, 0, &[3], &[2])?, &[3]), "must be dense");
    assert_invalid(View::from(&data).slice(4..7), "4..7");
    assert_invalid(View::new(&[1], &[])?.slice(..), "no axes");
    Ok(())
}

#[test]
fn tensors_may_be_empty_or_have_no_axes() -> Result<()> {
    let cpu = Context::open("cpu")?;
    let empty = Tensor::zeros(&cpu, DType::F32, &[2, 0, 5])?;
    assert_eq!((empty.shape(), empty.as_slice::<f32>()?), (&[2, 0, 5][..], &[][..]));
    assert_eq!(empty.view().slice(1..)?.shape(), [1, 0, 5]);
    let scalar = dlferry::copy_to(View::new(&[7_u8], &[])?, &cpu, &Options::new())?;
    assert_eq!((scalar.shape(), scalar.as_slice::<u8>()?), (&[][..], &[7][..]));
    Ok(())
}

#[test]
fn bytes_can_hold_types_that_rust_lacks() -> Result<()> {
    let (bytes, float4) = ([0x21_u8, 0x43, 0xf5], "float4_e2m1fn".parse()?);
    assert_eq!(View::from_bytes(&bytes, float4, &[6])?.to_vec::<f32>()?, [0.5, 1., 1.5, 2., 3., -6.]);
    assert_eq!(View::from_bytes(&bytes, float4, &[5])?.slice(2..)?.to_vec::<f32>()?, [1.5, 2., 3.]);
    assert_invalid(View::from_bytes(&bytes, float4, &[7]), "does not fit");
    assert_invalid(View::from_bytes(&bytes, float4, &[4]), "does not cover");
    assert_eq!(View::from_bytes(&bytes, "uint4x2".parse()?, &[3])?.to_vec::<u8>()?, [1, 2, 3, 4, 5, 15]);
    Ok(())
}

#[test]
fn two_destinations_never_share_a_byte() -> Result<()> {
    let (mut bytes, uint4) = ([0_u8; 3], "uint4".parse()?);
    assert_invalid(ViewMut::from_bytes(&mut bytes, uint4, &[2, 3])?.split_at(1), "inside a byte");
    assert_invalid(ViewMut::strided(&mut bytes, 0, &[2], &[0])?.split_at(1), "must be dense");
    let (first, rest) = ViewMut::from_bytes(&mut bytes, uint4, &[6])?.split_at(2)?;
    dlferry::copy_batch([(first, &[1, 2][..]), (rest.slice(2..)?, &[3, 4])], &Options::new())?;
    assert_eq!(bytes, [0x21, 0, 0x43]);
    Ok(())
}

#[test]
fn booleans_are_read_from_bool_and_into_u8() -> Result<()> {
    assert_eq!(View::from(&[true, false]).to_vec::<f32>()?, [1., 0.]);
    assert_eq!(View::from_bytes(&[0_u8, 1, 2, 255], DType::BOOL, &[4])?.to_vec::<u8>()?, [0, 1, 1, 1]);
    Ok(())
}

#[test]
fn only_dense_host_memory_of_the_right_type_is_a_slice() -> Result<()> {
    let _turn = gpu_turn();
    for name in ["cpu", "cuda_host", "cuda_managed"] {
        let mut tensor = counting(&Context::open(name)?, &[2, 2])?;
        tensor.as_mut_slice::<i32>()?[3] = 9;
        assert_eq!(tensor.to_vec::<i32>()?, [0, 1, 2, 9]);
        assert_invalid(tensor.as_slice::<u32>(), "needs dense uint32");
    }
    assert_invalid(counting(&Context::open("cuda")?, &[2])?.as_slice::<i32>(), "on cuda:0");
    Ok(())
}

#[test]
fn views_slice_transpose_and_reshape_the_same_memory() -> Result<()> {
    let _turn = gpu_turn();
    for name in ["cpu", "cuda"] {
        let tensor = counting(&Context::open(name)?, &[2, 3])?;
        let whole = tensor.view();
        assert_eq!(whole.select(1, 1)?.to_vec::<i32>()?, [1, 4]);
        assert_eq!(whole.slice_axis(1, .., -2)?.to_vec::<i32>()?, [2, 0, 5, 3]);
        assert_eq!(whole.transpose(&[1, 0])?.slice(1..)?.to_vec::<i32>()?, [1, 4, 2, 5]);
        let reversed = whole.reshape(&[6])?.slice_axis(0, .., -1)?;
        assert_eq!(reversed.reshape(&[3, 2])?.select(0, 1)?.to_vec::<i32>()?, [3, 2]);
        assert_eq!((whole.ndim(), whole.slice_axis(1, .., 2)?.nbytes()), (2, 16));

        assert_invalid(whole.select(2, 0), "no axis 2");
        assert_invalid(whole.select(0, 2), "not within axis 0");
        assert_invalid(whole.slice_axis(0, .., 0), "step");
        assert_invalid(whole.transpose(&[0, 0]), "once");
        assert_invalid(reversed.reshape(&[7]), "does not fit");
        assert_invalid(whole.transpose(&[1, 0])?.reshape(&[6]), "copy it first");
    }
    Ok(())
}

#[test]
fn a_view_of_another_type_changes_the_last_axis() -> Result<()> {
    let whole = View::new(&[0x21_u8, 0x43, 0x65, 0x87], &[2, 2])?;
    let (nibbles, turned) = (whole.reinterpret("uint4".parse()?)?, whole.transpose(&[1, 0])?);
    assert_eq!(nibbles.slice_axis(1, 2.., 1)?.to_vec::<u8>()?, [3, 4, 7, 8]);
    assert_eq!(whole.reinterpret(DType::U16)?.to_vec::<u16>()?, [0x4321, 0x8765]);
    assert_eq!(turned.reinterpret(DType::I8)?.to_vec::<i32>()?, [0x21, 0x65, 0x43, 0x87 - 256]);
    assert_invalid(nibbles.select(1, 1), "inside a byte");
    assert_invalid(whole.reinterpret(DType::F32), "whole elements");
    assert_invalid(turned.reinterpret(DType::U16), "dense");
    Ok(())
}

#[test]
fn only_elements_with_bytes_of_their_own_are_unstacked() -> Result<()> {
    let mut bytes = [0_u8; 5];
    assert_invalid(ViewMut::strided(&mut bytes, 0, &[2, 2], &[1, 1])?.unstack::<2>(1), "share a byte");
    assert_invalid(ViewMut::from_bytes(&mut bytes, "uint4".parse()?, &[5, 2])?.unstack::<2>(1), "share a byte");
    assert_invalid(ViewMut::from(&mut bytes).unstack::<2>(0), "does not have 2");
    let [left, right] = ViewMut::strided(&mut bytes, 0, &[2, 2], &[3, 1])?.unstack(1)?;
    dlferry::copy_batch([(left, &[1, 2]), (right, &[3, 4])], &Options::new())?;
    assert_eq!(bytes, [1, 3, 0, 2, 4]);
    Ok(())
}

#[test]
fn a_number_fills_a_view_or_the_slices_that_an_index_names() -> Result<()> {
    let _turn = gpu_turn();
    let mut whole = counting(&Context::open("cuda")?, &[2, 3])?;
    dlferry::fill(whole.view_mut().select(1, 0)?, 7.6, &Options::new().round(true))?;
    dlferry::scope(|scope| scope.fill(&mut whole, &-1, &Options::new().dst_index(&[2]).axis(-1)).map(drop))?;
    assert_eq!(whole.to_vec::<i32>()?, [8, 1, -1, 8, 4, -1]);
    dlferry::fill(whole.view_mut().reinterpret("int32x3".parse()?)?.slice(1..)?, 9, &Options::new())?;
    assert_eq!(whole.to_vec::<i32>()?, [8, 1, -1, 9, 9, 9]);
    Ok(())
}
