use crate::fixtures::{assert_fails, assert_invalid, counting, gpu_turn};
use candle_core::{CpuStorage, DType as CandleType, Device, Storage, Tensor};
use dlferry::candle::{self, Borrowed};
use dlferry::{Context, DType, ErrorKind, Options, View};

type Result = std::result::Result<(), Box<dyn std::error::Error>>;

#[test]
fn a_tensor_is_read_where_it_lies_with_its_offset_and_strides() -> Result {
    let whole = Tensor::arange(0_i64, 12, &Device::Cpu)?.reshape((3, 4))?;
    let part = whole.narrow(1, 1, 2)?.t()?;
    let borrowed = Borrowed::new(&part)?;
    let view = View::from(&borrowed);
    assert_eq!((view.strides(), view.to_vec::<i64>()?), (&[1, 4][..], vec![1, 5, 9, 2, 6, 10]));
    let Storage::Cpu(CpuStorage::I64(values)) = &*whole.storage_and_layout().0 else { unreachable!() };
    assert_eq!(view.as_raw().dl_tensor.data.cast_const(), values.as_ptr().cast());

    let repeated = Tensor::new(&[1_u8, 2], &Device::Cpu)?.broadcast_as((2, 2))?;
    assert_eq!(View::from(&Borrowed::new(&repeated)?).to_vec::<u8>()?, [1, 2, 1, 2]);
    Ok(())
}

#[test]
fn a_copy_from_the_gpu_changes_only_the_destinations_own_elements() -> Result {
    let _turn = gpu_turn();
    let whole = Tensor::full(-1_f32, (3, 4), &Device::Cpu)?.contiguous()?;
    candle::copy(&whole.narrow(1, 1, 2)?.t()?, &counting(&Context::open("cuda")?, &[2, 3])?, &Options::new())?;
    assert_eq!(whole.to_vec2::<f32>()?, [[-1., 0., 3., -1.], [-1., 1., 4., -1.], [-1., 2., 5., -1.]]);
    Ok(())
}

#[test]
fn every_type_means_to_us_what_it_means_to_candle() -> Result {
    use CandleType::*;
    let values = [0_f32, 1., 7., 96.];
    for candle_type in [U8, U32, I16, I32, I64, BF16, F16, F32, F64, F8E4M3] {
        let theirs = Tensor::new(&values, &Device::Cpu)?.to_dtype(candle_type)?;
        let borrowed = Borrowed::new(&theirs)?;
        assert_eq!(View::from(&borrowed).to_vec::<f32>()?, values);
        let ours = candle::copy_to(&values, &Device::Cpu, &Options::new().dtype(View::from(&borrowed).dtype()))?;
        assert_eq!((ours.dtype(), ours.to_dtype(F32)?.to_vec1::<f32>()?), (candle_type, values.to_vec()));
    }
    // The largest value is beyond that of the other float8 types with four bits of exponent.
    let largest = Tensor::new(&[448_f32], &Device::Cpu)?.to_dtype(F8E4M3)?;
    assert_eq!(View::from(&Borrowed::new(&largest)?).to_vec::<f32>()?, [448.]);
    Ok(())
}

#[test]
fn a_new_tensor_follows_the_options_and_may_be_empty_or_have_no_axes() -> Result {
    let options = Options::new().axes(&[1, 0]).dtype(DType::F32).scale(&[2_f32]);
    let result = candle::copy_to(View::new(&[0_u8, 1, 2, 3, 4, 5], &[2, 3])?, &Device::Cpu, &options)?;
    assert_eq!(result.to_vec2::<f32>()?, [[0., 6.], [2., 8.], [4., 10.]]);
    assert_eq!(candle::copy_to(View::new(&[7_u8], &[])?, &Device::Cpu, &Options::new())?.to_scalar::<u8>()?, 7);
    assert_eq!(candle::copy_to(View::new(&[0_u8; 0], &[0, 3])?, &Device::Cpu, &options)?.dims(), [3, 0]);

    let pairs = View::from_bytes(&[1_u8, 2, 3, 4], "uint8x2".parse()?, &[2])?;
    let lanes = candle::copy_to(pairs, &Device::Cpu, &Options::new().dtype(DType::U8).axes(&[0]))?;
    assert_eq!(lanes.to_vec2::<u8>()?, [[1, 2], [3, 4]]);
    Ok(())
}

#[test]
fn what_cannot_be_done_is_an_error_and_changes_nothing() -> Result {
    let (cpu, plain) = (&Device::Cpu, &Options::new());
    let tensor = Tensor::new(&[[1_f32, 2.], [3., 4.]], cpu)?;
    assert_invalid(candle::copy(&tensor, &Borrowed::new(&tensor.t()?)?, plain), "the destination's storage");
    candle::copy(&tensor.narrow(0, 0, 0)?, &Borrowed::new(&tensor.narrow(0, 1, 0)?)?, plain)?;
    assert_invalid(candle::copy(&tensor, &Borrowed::new(&tensor.narrow(0, 1, 0)?)?, plain), "empty");
    let square = View::new(&[0_f32; 4], &[2, 2])?;
    let scaled_by_itself = candle::copy(&tensor, &square, &Options::new().scale(&Borrowed::new(&tensor)?));
    assert_invalid(scaled_by_itself, "the destination's storage");
    assert_invalid(candle::copy(&tensor, &[0_f32; 3], plain), "[3]");
    assert_invalid(candle::copy(&tensor.get(0)?.broadcast_as((2, 2))?, &square, plain), "repeated elements");
    assert_eq!(tensor.to_vec2::<f32>()?, [[1., 2.], [3., 4.]]);

    assert_invalid(candle::copy_to(&square, cpu, &Options::new().axes(&[0, 2])), "[0, 2]");
    assert_invalid(candle::copy_to(&[1_u8], cpu, &Options::new().scale(&[0.5_f32])), "Options::dtype");
    assert_fails(candle::copy_to(&[0_u16], cpu, plain), ErrorKind::Unsupported, "no type uint16");
    let absurd = View::strided(&[0_u8], 0, &[1 << 30, 1 << 30], &[0, 0])?;
    assert_fails(candle::copy_to(absurd, cpu, plain), ErrorKind::OutOfMemory, "no room");
    Ok(())
}
