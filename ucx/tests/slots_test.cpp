// How chunks get into slots and out of them, and batches that are large enough to be spliced.
#include "hint_chooser.hpp"
#include "rig.hpp"
#include "spans.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include <csignal>
#include <cstring>
#include <list>
#include <pthread.h>

using namespace suite;
namespace ucx = dlf::ucx;

namespace {

constexpr int64_t rows = 10'000, row_bytes = 4096;

Operand large() { return {Memory::pageable, dense(dtype("uint8"), {rows, row_bytes})}; }

const char *row_of(const Operand &tensor, int64_t row) {
  return static_cast<const char *>(tensor->data) + tensor->byte_offset + row * row_bytes;
}

} // namespace

TEST_CASE("Ranges of any size and alignment are gathered and scattered, with either kind of store") {
  const bool non_temporal = GENERATE(false, true);
  const size_t offset = GENERATE(0, 1, 48);
  const std::vector<size_t> sizes{4096, 4096, 4096, 4096, 4096, 1,    63,  64,  64,   64,   64,   100, 100,
                                  100,  100,  8256, 8256, 8256, 8256, 128, 128, 4096, 4096, 4096, 9001};
  constexpr size_t pitch = 9100;
  Bytes source(sizes.size() * pitch), result(source.size()), expected(source.size()), joined(offset);
  for (size_t i = 0; i < source.size(); i++)
    source[i] = 1 + i % 251;
  ucx::Spans from, to;
  for (size_t i = 0; i < sizes.size(); i++) {
    const size_t at = i * 7 % sizes.size() * pitch + i;
    from.push_back({&source[at], sizes[i]});
    to.push_back({&result[at], sizes[i]});
    joined.insert(joined.end(), &source[at], &source[at + sizes[i]]);
    std::memcpy(&expected[at], &source[at], sizes[i]);
  }
  joined.resize(joined.size() + 64);
  Bytes slot(joined.size());
  ucx::gather(from, &slot[offset], non_temporal);
  ucx::scatter(&slot[offset], to, non_temporal);
  CHECK((slot == joined && result == expected));
}

TEST_CASE("A sender settles on the fastest hints, and follows a change") {
  constexpr int64_t period = ucx::HintChooser::chunks_per_turn * (ucx::HintChooser::most_turns_per_trial + 1);
  ucx::HintChooser chooser;
  for (const uint32_t fastest : {ucx::hint_flags, 0U, DLF_ONE_THREAD, DLF_NON_TEMPORAL}) {
    int64_t slow_chunks = 0;
    for (int64_t chunk = 0; chunk < 6 * period; chunk++) {
      const int wrong_hints = std::popcount(chooser.hints() ^ fastest);
      slow_chunks += wrong_hints && chunk >= 5 * period;
      const bool is_interrupted = chunk % 7 == 0;
      chooser.note_chunk(is_interrupted ? 100 : 1 + 0.2 * wrong_hints, 1000, ucx::hint_flags);
    }
    CHECK(slow_chunks == ucx::HintChooser::chunks_per_turn);
  }
}

TEST_CASE("A sender soon corrects its hints") {
  ucx::HintChooser chooser;
  const auto run_turn = [&](uint32_t fastest, double slowdown, uint32_t open) {
    for (int64_t chunk = 0; chunk < ucx::HintChooser::chunks_per_turn; chunk++)
      chooser.note_chunk(slowdown * (1 + 0.2 * std::popcount(chooser.hints() ^ fastest)), 1000, open);
    return chooser.hints();
  };
  SECTION("after noise has let the slower stores win") {
    CHECK(run_turn(DLF_NON_TEMPORAL, 2, DLF_NON_TEMPORAL) == 0);
    CHECK(run_turn(DLF_NON_TEMPORAL, 1, DLF_NON_TEMPORAL) == 0);
    CHECK(run_turn(DLF_NON_TEMPORAL, 1, DLF_NON_TEMPORAL) == DLF_NON_TEMPORAL);
    CHECK(run_turn(DLF_NON_TEMPORAL, 1, DLF_NON_TEMPORAL) == DLF_NON_TEMPORAL);
  }
  SECTION("when a slow conversion follows many quick ones") {
    for (int turn = 0; turn < 200 || chooser.hints() != ucx::hint_flags; turn++)
      run_turn(ucx::hint_flags, 1, ucx::hint_flags);
    CHECK(run_turn(DLF_NON_TEMPORAL, 5, ucx::hint_flags) == DLF_NON_TEMPORAL);
    CHECK(run_turn(DLF_NON_TEMPORAL, 5, ucx::hint_flags) == DLF_NON_TEMPORAL);
  }
  SECTION("and gives up a trial that is far slower") {
    CHECK(run_turn(DLF_NON_TEMPORAL, 1, ucx::hint_flags) == ucx::hint_flags);
    for (int chunk = 0; chunk < 3; chunk++)
      chooser.note_chunk(8, 1000, ucx::hint_flags);
    CHECK(chooser.hints() == DLF_NON_TEMPORAL);
  }
  SECTION("but tries none that its caller has fixed") {
    for (int turn = 0; turn < 5; turn++)
      CHECK(run_turn(0, 1, 0) == DLF_NON_TEMPORAL);
  }
}

TEST_CASE("Large scattered batches cross one way, and both ways at once") {
  const Setting only("UCX_TLS", GENERATE(over_shared_memory, over_socket));
  const int ways = GENERATE(1, 2);
  const Pair pair;
  Values entries(rows);
  for (int64_t row = 0; row < rows; row++)
    entries[row] = row * 37 % rows;
  const Operand index(Memory::pageable, dense(dtype("int32"), {rows}), entries), src = large();
  dlf_options picking = default_options;
  picking.src_index = index.get();
  const Operands dst{large(), large()};
  std::list<Event> events;
  for (int round = 0; round < 4; round++)
    for (int way = 0; way < ways; way++) {
      REQUIRE(send_batch(way ? pair.accepted : pair.connected, {src}, picking, Into(events.emplace_back())) == success);
      REQUIRE(receive_batch(way ? pair.connected : pair.accepted, {dst[way]}, default_options,
                            Into(events.emplace_back())) == success);
    }
  for (const Event &event : events)
    CHECK(wait(event) == success);
  int64_t wrong_rows = 0;
  for (int way = 0; way < ways; way++)
    for (int64_t row = 0; row < rows; row++)
      wrong_rows += std::memcmp(row_of(dst[way], row), row_of(src, row * 37 % rows), row_bytes) != 0;
  CHECK(wrong_rows == 0);
}

TEST_CASE("Handled signals do not disturb a spliced send, which keeps no pipe") {
  const Setting only("UCX_TLS", over_socket);
  const Pair pair;
  const Operand src = large(), dst = large();
  REQUIRE(try_out(pair.connected, pair.accepted) == "");
  const std::string held = holdings();
  struct sigaction handling{}, before{};
  handling.sa_handler = [](int) {};
  sigaction(SIGUSR1, &handling, &before);
  {
    const std::jthread signalling([sender = pthread_self()](const std::stop_token &stop) {
      for (; !stop.stop_requested(); std::this_thread::sleep_for(std::chrono::microseconds(20)))
        pthread_kill(sender, SIGUSR1);
    });
    for (int round = 0; round < 8; round++) {
      Meanwhile receiving([&] { return receive(pair.accepted, dst); });
      CHECK(send(pair.connected, src) == success);
      CHECK(receiving.result() == success);
    }
  }
  sigaction(SIGUSR1, &before, nullptr);
  CHECK(std::memcmp(row_of(dst, 0), row_of(src, 0), rows * row_bytes) == 0);
  CHECK(holdings() == held);
}
