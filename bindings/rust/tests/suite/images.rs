use crate::fixtures::{assert_invalid, gpu_turn};
use dlferry::cuda::{Array, ArrayDesc};
use dlferry::{Color, ColorMatrix, ColorRange, Context, Options, Result, Siting, View, ViewMut};

fn planes_of(nv12: &mut [u8; 6]) -> Result<[ViewMut<'_>; 3]> {
    let (y, chroma) = ViewMut::new(nv12, &[3, 2])?.split_at(2)?;
    let [u, v] = chroma.reshape(&[1, 1, 2])?.unstack(2)?;
    Ok([y, u, v])
}

#[test]
fn red_goes_to_the_planes_of_nv12_and_back() -> Result<()> {
    let (mut frame, red) = ([0; 6], View::strided(&[255_u8, 0, 0], 0, &[2, 2, 3], &[0, 0, 1])?);
    dlferry::rgb_to_yuv(planes_of(&mut frame)?, &red, &Options::new().color(ColorMatrix::Bt709))?;
    assert_eq!(frame, [63, 63, 63, 63, 102, 240]);

    let jpeg = Color { range: ColorRange::Full, siting: Siting::Center, ..Color::new(ColorMatrix::Bt601) };
    let options = Options::new().color(jpeg).background(true);
    dlferry::scope(|scope| scope.rgb_to_yuv(planes_of(&mut frame)?, &red, &options).map(drop))?;
    assert_eq!(frame, [76, 76, 76, 76, 85, 255]);
    let (mut rgb, planes) = ([1_u8; 12], planes_of(&mut frame)?);
    let unnamed = dlferry::yuv_to_rgb(ViewMut::new(&mut rgb, &[2, 2, 3])?, planes.each_ref(), &Options::new());
    assert_invalid(unnamed, "Options::color");
    let planar = ViewMut::new(&mut rgb, &[3, 2, 2])?;
    dlferry::scope(|scope| scope.yuv_to_rgb(planar, planes.each_ref(), &options.axes(&[2, 0, 1])).map(drop))?;
    assert_eq!(rgb, [254, 254, 254, 254, 0, 0, 0, 0, 0, 0, 0, 0]);
    Ok(())
}

#[test]
fn texels_are_compressed_and_decompressed() -> Result<()> {
    let (bytes, bc4) = ([10_u8, 200, 10, 10, 10, 10].repeat(4), "BC4_UNORM".parse()?);
    let (mut encoded, mut decoded) = ([0_u8; 16], [0_u8; 24]);
    let (mut blocks, mut back) = (ViewMut::new(&mut encoded, &[1, 2, 8])?, ViewMut::new(&mut decoded, &[4, 6, 1])?);
    let texels = View::new(&bytes, &[4, 6, 1])?;
    dlferry::compress(&mut blocks, &texels, &bc4, &Options::new())?;
    dlferry::decompress(&mut back, &blocks, &bc4, &Options::new())?;
    assert_eq!(View::from(&back).to_vec::<u8>()?, bytes);

    let (mirrored, background) = (texels.slice_axis(1, .., -1)?, Options::new().background(true));
    dlferry::scope(|scope| scope.compress(&mut blocks, &mirrored, &bc4, &background).map(drop))?;
    dlferry::scope(|scope| scope.decompress(back, &blocks, &bc4, &background).map(drop))?;
    assert_eq!(decoded[..6], [10, 10, 10, 10, 200, 10]);
    Ok(())
}

#[test]
fn a_whole_array_takes_rgb_as_video_and_an_image_as_every_level() -> Result<()> {
    let _turn = gpu_turn();
    let (gpu, mut pixels, limited) = (Context::open("cuda")?, [128_u8; 12], Color::new(ColorMatrix::Bt709));
    let mut frame = Array::new(&gpu, &ArrayDesc::new("NV12".parse()?, [2, 2, 0]))?;
    frame.write([0; 3], View::new(&pixels, &[2, 2, 3])?, &Options::new().color(limited))?;
    let full = Options::new().color(Color { range: ColorRange::Full, ..limited });
    frame.read([0; 3], ViewMut::new(&mut pixels, &[2, 2, 3])?, &full)?;
    assert_eq!(pixels, [126; 12]);

    let (mut desc, mut mean) = (ArrayDesc::new("FLOAT".parse()?, [2, 2, 0]), [0_f32]);
    desc.levels = 2;
    let mut mipmapped = Array::new(&gpu, &desc)?;
    mipmapped.write([0; 3], View::new(&[1_f32, 2., 3., 6.], &[2, 2])?, &Options::new())?;
    mipmapped.part(1, 0)?.read([0; 3], ViewMut::new(&mut mean, &[1, 1])?, &Options::new())?;
    assert_eq!(mean, [3.]);
    Ok(())
}
