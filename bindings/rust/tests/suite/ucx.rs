//! Two threads on the loopback address. `examples/two_processes.rs` is the test between processes.

use crate::fixtures::{assert_fails, assert_invalid, counting, gpu_turn, iota};
use dlferry::ucx::{Config, Connection, Listener};
use dlferry::{Context, DType, ErrorKind, Options, Result, View, ViewMut};
use std::thread;
use std::time::Duration;

const PATIENT: Option<Duration> = Some(Duration::from_secs(120));
const BRIEF: Option<Duration> = Some(Duration::from_millis(10));

fn config() -> Config {
    Config::new("secret").silence(PATIENT)
}

fn both<A: Send, B>(first: impl FnOnce() -> A + Send, second: impl FnOnce() -> B) -> (A, B) {
    thread::scope(|threads| {
        let first = threads.spawn(first);
        let second = second();
        (first.join().unwrap(), second)
    })
}

/// The connecting side, and the side that listened with `listening`.
fn connected(listening: &Config) -> Result<(Connection, Connection)> {
    let listener = Listener::bind(listening)?;
    let connecting = config().host("127.0.0.1").port(listener.port());
    let (client, server) = both(|| Connection::connect(&connecting, PATIENT), || listener.accept(PATIENT));
    Ok((client?, server?))
}

#[test]
fn tensors_cross_both_ways_with_their_strides_and_types() -> Result<()> {
    let _turn = gpu_turn();
    let ((client, server), gpu, plain) = (connected(&config())?, Context::open("cuda")?, Options::new());
    let src = counting(&gpu, &[2, 3])?;
    let (sent, received) = both(
        || client.send(&src, &Options::new().axes(&[1, 0]), PATIENT),
        || server.receive(&gpu, &Options::new().dtype(DType::F16), None),
    );
    let ((), received) = (sent?, received?);
    assert_eq!(format!("{received:?}"), "Tensor(float16 [3, 2] on cuda:0)");

    let mut back = [-1_i8; 7];
    let reversed = ViewMut::strided(&mut back, 5, &[3, 2], &[-2, -1])?;
    let (sent, filled) =
        both(|| server.send(&received, &plain, PATIENT), || client.receive_into(reversed, &plain, PATIENT));
    sent.and(filled)?;
    assert_eq!(back, [5, 2, 4, 1, 3, 0, -1]);
    Ok(())
}

#[test]
fn batches_cross_both_ways_at_once_with_indexes_and_factors() -> Result<()> {
    let ((client, server), cpu, plain) = (connected(&config())?, Context::open("cpu")?, Options::new());
    let (keys, values, mut pools) = ([1, 2, 3], [4, 5, 6], [[0.0_f32; 4]; 2]);
    let picking = Options::new().src_index(&[2, 0]);
    let placing = Options::new().dst_index(&[1, 3]).pairs([Options::new(), Options::new().scale(&[0.5_f32])]);
    let received = dlferry::scope(|scope| {
        scope.send(&client, [&keys, &values], &picking, PATIENT)?;
        let arriving = scope.receive(&client, &cpu, &plain, PATIENT)?;
        scope.receive_into(&server, &mut pools, &placing, PATIENT)?;
        server.send_batch([&values], &plain, PATIENT)?;
        arriving.finish()
    })?;
    assert_eq!(pools, [[0.0, 3.0, 0.0, 1.0], [0.0, 3.0, 0.0, 2.0]]);
    assert_eq!(received.into_tensors()[0].as_slice::<i32>()?, values);

    let send = || client.send_batch([&keys, &values], &plain, PATIENT);
    let (sent, filled) = both(send, || server.receive_batch_into([&mut [0; 3]], &plain, PATIENT));
    assert_invalid(sent, "2 tensors");
    assert_invalid(filled, "expects 1");
    let (sent, received) = both(send, || server.receive_batch(&cpu, &plain, PATIENT));
    assert_eq!(sent.and(received)?.len(), 2);
    Ok(())
}

#[test]
fn a_refused_tensor_fails_both_calls_and_the_next_can_follow() -> Result<()> {
    let ((client, server), cpu, plain) = (connected(&config().max_bytes(16))?, Context::open("cpu")?, Options::new());
    let (sent, received) = both(|| client.send(&iota(5), &plain, PATIENT), || server.receive(&cpu, &plain, PATIENT));
    assert_invalid(sent, "max_bytes");
    assert!(received.unwrap_err().to_string().contains("max_bytes"));

    let (sent, filled) =
        both(|| client.send(&iota(3), &plain, PATIENT), || server.receive_into(&mut [0; 2], &plain, PATIENT));
    assert_invalid(sent, "[3]");
    assert_invalid(filled, "[3]");

    let square = View::new(&[1, 2, 3, 4], &[2, 2])?;
    let (sent, received) = both(|| client.send(square, &plain, PATIENT), || server.receive(&cpu, &plain, PATIENT));
    assert_eq!(sent.and(received)?.as_slice::<i32>()?, [1, 2, 3, 4]);
    Ok(())
}

#[test]
fn a_wrong_token_is_turned_away_and_the_listener_goes_on() -> Result<()> {
    let listener = Listener::bind(&config())?;
    let (accepted, connected) = both(
        || listener.accept(PATIENT),
        || {
            assert_invalid(Connection::connect(&Config::new("guess").port(listener.port()), PATIENT), "token");
            Connection::connect(&config().port(listener.port()), PATIENT)
        },
    );
    accepted.and(connected)?;
    assert_invalid(Listener::bind(&Config::new("sec\0ret")), "the token has a NUL");
    assert!(!format!("{:?}", config()).contains("token"));
    Ok(())
}

#[test]
fn a_wait_ends_at_its_timeout_or_when_another_thread_closes() -> Result<()> {
    let (listener, (client, server), plain) = (Listener::bind(&config())?, connected(&config())?, Options::new());
    assert_fails(listener.accept(BRIEF), ErrorKind::Timeout, "");
    assert_fails(both(|| listener.accept(None), || listener.close()).0, ErrorKind::Disconnected, "");

    assert_fails(server.receive_into(&mut [0], &plain, BRIEF), ErrorKind::Timeout, "");
    assert_fails(
        both(|| server.receive_into(&mut [0], &plain, None), || server.close()).0,
        ErrorKind::Disconnected,
        "",
    );
    assert_fails(server.send(&[0], &plain, PATIENT), ErrorKind::Disconnected, "");
    assert_fails(client.send(&[0], &plain, PATIENT), ErrorKind::Disconnected, "");
    Ok(())
}

#[test]
fn dropping_a_connection_closes_it() -> Result<()> {
    let (client, server) = connected(&config())?;
    drop(client);
    let error = server.receive_into(&mut [0], &Options::new(), PATIENT).unwrap_err();
    assert_eq!((error.kind(), error.native_code()), (ErrorKind::Disconnected, None));
    Ok(())
}
