#include "checks.hpp"

#include <dlferry/ucx.hpp>

#include <future>

using namespace dlferry;
using namespace std::chrono_literals;

TEST_CASE("Tensors cross a connection in order, within the listener's limits") {
  const ucx::Listener listener("", 0, "secret", {.max_bytes = 30});
  auto sender = std::async(std::launch::async, [port = listener.port()] {
    const ucx::Connection connection("127.0.0.1", port, "secret", 60s);
    connection.send(Tensor(matrix, {2, 3}), {.axes = {1, 0}});
    connection.send(Tensor(matrix));
    connection.send(Tensor(matrix), {.dtype = dtype_of<double>});
  });
  const ucx::Connection connection = listener.accept(60s);
  const Context cpu("cpu");
  const Tensor first = connection.receive(cpu, {.dtype = float16});
  CHECK((name_of(first.dtype()) == "float16" && values_of<int>(first) == transposed));
  Ints second(6);
  connection.receive_into(Tensor(second));
  CHECK(second == matrix);
  CHECK_THROWS_AS(connection.receive(cpu), Error);
  CHECK_FAILS(invalid_argument, "30", sender.get());
  CHECK_FAILS(disconnected, "", connection.receive(cpu, {}, 60s));
}

TEST_CASE("Batches cross both ways at once, with indexes, factors and options of their own") {
  const ucx::Listener listener("", 0, "secret");
  auto connecting = std::async(std::launch::async, [&] { return ucx::Connection("", listener.port(), "secret", 60s); });
  const ucx::Connection near = listener.accept(60s), far = connecting.get();
  Ints last{1}, first{0}, keys(6, -1), values(6, -1);
  std::vector<float> ten{10};
  const Tensor from(last), to(first), scale(ten);
  const Event picked = near.send_async({Tensor(matrix, {2, 3}), {Tensor(matrix, {2, 3}), {{.scale = &scale}}}},
                                       {.dtype = dtype_of<float>, .src_index = &from});
  const Event whole = far.send_async({{Tensor(matrix, {2, 3}), {{.axes = {1, 0}}}}});
  ucx::Arrival arrival = near.receive_async(Context("cpu"));
  far.receive_batch_into({Tensor(keys, {2, 3}), Tensor(values, {2, 3})}, {.dst_index = &to}, 60s);
  CHECK(keys == Ints{matrix[3], matrix[4], matrix[5], -1, -1, -1});
  CHECK(values == Ints{10 * matrix[3], 10 * matrix[4], 10 * matrix[5], -1, -1, -1});
  const std::vector<Tensor> received = arrival.take();
  CHECK((received.size() == 1 && values_of<int>(received[0]) == transposed));

  const Event sent = far.send_async(received);
  CHECK(near.receive_batch(Context("cpu")).size() == 1);
  const Event late = near.receive_into_async({Tensor(keys)}, {}, 1ms);
  CHECK_FAILS(timeout, "did not send", late.wait());
}

TEST_CASE("A wait for a peer ends at its timeout, or on a close") {
  ucx::Listener listener("", 0, "secret");
  CHECK_FAILS(timeout, "", listener.accept(1ms));
  auto waiting = std::async(std::launch::async, [&] { return listener.accept(); });
  CHECK_FAILS(invalid_argument, "token", ucx::Connection("", listener.port(), "guess", 60s));
  listener.close();
  CHECK_FAILS(disconnected, "", waiting.get());
  listener = {};
  CHECK_FAILS(invalid_argument, "empty", listener.port());
}
