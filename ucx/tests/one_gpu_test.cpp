// Two processes on one GPU. It is a program of its own, with only the public headers, so that it can go in the bundle.
// It forks before it has started the driver, which only the first test of a process can.
#include "rig.hpp"

#include <catch2/catch_test_macros.hpp>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <sys/wait.h>
#include <unistd.h>

using namespace suite;

namespace {

// The first has a zero-copy lane wherever UCX has CUDA IPC, and the others never do.
constexpr std::array kinds{Memory::device, Memory::device_pool, Memory::managed};
constexpr int64_t blocks = 64;

Layout pool_layout() { return dense(dtype("uint8"), {blocks, has_real_gpu() ? 1 << 20 : 1 << 13}); }

// Sends back what it gets: first as it is, and then with its blocks in reverse order.
void echo(const Listener &listener) {
  const Connection peer = connect(listener);
  Values reversed = iota(blocks);
  std::ranges::reverse(reversed);
  for (size_t i = 0; i < kinds.size() && gpu_count() > 0; i++) {
    const Operand pool(kinds[i], pool_layout()), index(Memory::device, dense(dtype("int32"), {blocks}), reversed);
    dlf_options options = default_options;
    options.src_index = index.get();
    must(dlf_ucx_receive_into(peer.get(), pool.get(), nullptr, patiently));
    must(dlf_ucx_send(peer.get(), pool.get(), nullptr, patiently));
    must(dlf_ucx_send(peer.get(), pool.get(), &options, patiently));
  }
}

} // namespace

TEST_CASE("Two processes on one GPU exchange dense and scattered blocks") {
  const Listener listener = listen();
  const pid_t child = fork();
  if (child == 0) {
    const Outcome result = Meanwhile([&] { return echo(listener), success; }).result();
    std::fputs(result.message.c_str(), stderr);
    _exit(result.code != 0);
  }
  const Connection peer = accept(listener);
  for (size_t i = 0; i < kinds.size() && gpu_count() > 0; i++) {
    const Layout layout = pool_layout();
    const Operand src(kinds[i], layout), dst(kinds[i], layout);
    const int64_t block = layout.shape[1];
    const Bytes sent = src.bytes();
    REQUIRE(send(peer, src) == success);
    for (const bool reversed : {false, true}) {
      const auto start = std::chrono::steady_clock::now();
      REQUIRE(receive(peer, dst) == success);
      const std::chrono::duration<double, std::nano> time = std::chrono::steady_clock::now() - start;
      if (has_real_gpu())
        WARN(kinds[i] << (reversed ? ", scattered: " : ", dense: ") << blocks * block / time.count() << " GB/s");
      const Bytes received = dst.bytes();
      const auto start_of = [&](const Bytes &bytes, int64_t at) { return bytes.data() + layout.origin + at * block; };
      for (int64_t at = 0; at < blocks; at++)
        REQUIRE(std::memcmp(start_of(received, reversed ? blocks - 1 - at : at), start_of(sent, at), block) == 0);
    }
  }
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
  SKIP_WITHOUT_GPU();
}
