//! Transposes a tensor on the device that its argument names, or on the CPU, and prints it.

use dlferry::{Context, Options, View};

fn main() -> dlferry::Result<()> {
    let device = Context::open(&std::env::args().nth(1).unwrap_or("cpu".into()))?;
    let mut tensor = dlferry::copy_to(View::new(&[1, 2, 3, 4, 5, 6], &[2, 3])?, &device, &Options::new())?;
    tensor.move_to(&device, &Options::new().axes(&[1, 0]))?;
    assert_eq!(tensor.device(), device.device());

    let values: Vec<i32> = tensor.to_vec()?;
    assert_eq!(values, [1, 4, 2, 5, 3, 6]);
    println!("{}", values.iter().map(i32::to_string).collect::<Vec<_>>().join(" "));
    Ok(())
}
