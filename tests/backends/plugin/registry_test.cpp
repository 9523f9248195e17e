// Contexts, and which of them a tensor belongs to.
#include "backends/plugin/plugin_memory.hpp"
#include "support/fresh_process.hpp"
#include "support/producer.hpp"
#include "support/reference.hpp"

#include <catch2/catch_test_macros.hpp>
#include <sys/wait.h>
#include <unistd.h>

#include <future>

using namespace suite;

namespace {

const Layout row = dense(dtype("uint8"), {100});

Tensor allocate_row(dlf_context *context) {
  Tensor tensor;
  must(dlf_tensor_alloc(context, &row.dtype, 1, row.shape.data(), Into(tensor)));
  return tensor;
}

Outcome copying(const dlf_tensor *dst, const dlf_tensor *src, dlf_context *run_on = nullptr) {
  dlf_options options = default_options;
  options.run_on = run_on;
  return outcome(dlf_copy(dst, src, &options, nullptr));
}

void await_paused_slot(const Mock &mock) {
  while (!mock->waiting)
    std::this_thread::yield();
}

} // namespace

TEST_CASE("a device is opened once, and closed after its last context and tensor", "[plugin]") {
  const Mock mock("npu-streams");
  Context first = open_context("npu:2"), second = open_context("ext_dev:2");
  CHECK(mock->devices == 1);
  const dlf_context_info info = info_of(second.get());
  CHECK(info.device == DLDevice{kDLExtDev, 2});
  CHECK((info.native == mock::native(2) && info.stream == mock::stream(0)));
  CHECK(outcome(dlf_cuda_context_get_sms(first.get(), nullptr, nullptr)) == invalid_argument("no SMs"));

  const Tensor tensor = allocate_row(first.get());
  first.reset();
  second.reset();
  const Operand in(Memory::pageable, row, iota(100)), out(Memory::pageable, row);
  CHECK(copying(tensor.get(), in.get()) == success);
  CHECK(copying(out.get(), tensor.get()) == success);
  CHECK(out.values() == iota(100));
}

TEST_CASE("a foreign tensor belongs to run_on, or else to the one open context with its label", "[plugin]") {
  const Mock mock("npu-adopt-check");
  const PluginMemory ours(mock.table(), mock::native(1)), elsewhere(mock.table(), mock::native(2));
  PluginMemory twin(mock.table(), mock::native(1 + mock::devices));
  const Operand foreign(ours, row), host(Memory::pageable, row, iota(100));
  CHECK(copying(foreign.get(), host.get()) == invalid_argument("options.run_on"));
  CHECK(copying(foreign.get(), host.get(), twin.context()) == invalid_argument("dst: npu:1: the range lies in no"));
  CHECK(copying(foreign.get(), host.get(), ours.context()) == success);
  CHECK(foreign.values() == iota(100));

  // What the library allocated is known, whatever run_on says.
  {
    const Tensor own = allocate_row(twin.context());
    CHECK(copying(own.get(), foreign.get(), ours.context()) == success);
    CHECK(Operand(twin, *own).values() == iota(100));
  }
  twin.release_context();
  CHECK(run_and_compare({{elsewhere, row}, foreign}) == "");
}

TEST_CASE("two plugins that hand out the same handle are not confused", "[plugin]") {
  const Mock one("one"), two("two");
  const Context context = open_context("one");
  const Tensor first = allocate_row(context.get()), second = allocate_row(open_context("two").get());
  REQUIRE(first->dl_tensor.data == second->dl_tensor.data);
  const Operand in(Memory::pageable, row, iota(100)), out(Memory::pageable, row);
  CHECK(copying(second.get(), in.get()) == success);
  CHECK((one->writes == 0 && two->writes == 1));
  CHECK(copying(first.get(), second.get()) == success);
  CHECK((one->writes == 1 && two->reads == 1));

  // A view says nothing of where it came from.
  Tensor view;
  must(dlf_tensor_wrap(&first->dl_tensor, 0, nullptr, nullptr, Into(view)));
  CHECK(copying(out.get(), view.get()) == invalid_argument("options.run_on"));
  CHECK(copying(out.get(), view.get(), context.get()) == success);
  CHECK(out.values() == iota(100));
}

TEST_CASE("a foreign handle belongs to run_on, even if another context allocated an equal one", "[plugin]") {
  const Mock one("one"), two("two");
  const PluginMemory theirs(two.table());
  const Tensor unrelated = allocate_row(open_context("one").get());
  const Operand foreign(theirs, row), host(Memory::pageable, row, iota(100));
  REQUIRE(foreign->data == unrelated->dl_tensor.data);
  CHECK(copying(foreign.get(), host.get(), theirs.context()) == success);
  CHECK(foreign.values() == iota(100));
  CHECK(one->writes == 0);
}

TEST_CASE("a transfer keeps a foreign tensor's context open", "[plugin]") {
  const Mock mock("npu");
  PluginMemory npu(mock.table());
  const Operand foreign(npu, row, iota(100)), host(Memory::pageable, row);
  const int64_t devices = mock->devices;
  mock->paused = true;
  auto copied = std::async(std::launch::async, [&] { return copying(host.get(), foreign.get()); });
  await_paused_slot(mock);
  auto released = std::async(std::launch::async, [&] { npu.release_context(); });
  // A close would be paused too.
  CHECK(released.wait_for(std::chrono::seconds(30)) == std::future_status::ready);
  mock->paused = false;
  CHECK(copied.get() == success);
  CHECK(host.values() == iota(100));
  CHECK(mock->devices == devices - 1);
}

TEST_CASE("a plugin opens no device while it closes one", "[plugin]") {
  const Mock mock("npu");
  Context first = open_context("npu");
  mock->paused = true;
  const auto closed = std::async(std::launch::async, [&] { first.reset(); });
  await_paused_slot(mock);
  auto second = std::async(std::launch::async, [] { return open_context("npu"); });
  CHECK(second.wait_for(std::chrono::milliseconds(50)) == std::future_status::timeout);
  CHECK(mock->starts == 1);
  mock->paused = false;
  closed.wait();
  CHECK(second.get() != nullptr);
}

TEST_CASE("a device that a pointer opened stays only if it owns it, and yields to the application's", "[plugin]") {
  if (!in_fresh_process())
    return;
  const TemporaryFolder folder;
  const std::filesystem::path file = folder.add_mock("pointed-maia-pointers-check-adopt");
  const dlf_plugin &table = load_plugin(file);
  PluginMemory usual(table, mock::native(1)), own(table, mock::native(1 + mock::devices));
  usual.release_context();
  own.release_context();
  const Operand on_usual(usual, row), on_own(own, row), host(Memory::pageable, row, iota(100));
  const std::atomic<int64_t> &devices = state_of(file)->devices;
  CHECK(copying(on_own.get(), host.get()) == invalid_argument("the range lies in no"));
  CHECK(devices == 2);
  CHECK(copying(on_usual.get(), host.get()) == success);
  CHECK(devices == 3);

  Context adopted;
  must(dlf_context_adopt("pointed", mock::native(1 + mock::devices), Into(adopted)));
  CHECK(copying(on_own.get(), host.get()) == success);
  CHECK(on_own.values() == iota(100));
}

TEST_CASE("a pointer opens its device, but a handle needs the context that made it", "[plugin]") {
  if (!in_fresh_process())
    return;
  const Mock handles("npu");
  PluginMemory npu(handles.table());
  npu.release_context();
  CHECK(refusal_of({{npu, row}, {Memory::pageable, row}}) == invalid_argument("no context is open"));

  const TemporaryFolder folder;
  PluginMemory pointed(load_plugin(folder.add_mock("pointed-maia-pointers")), 3);
  pointed.release_context();
  const Transfer transfer{{pointed, row}, {Memory::pageable, row}};
  CHECK(run_and_compare(transfer) == "");
  transfer.dst->device.device_id = mock::devices;
  CHECK(refusal_of(transfer) == unavailable("there is no pointed:8"));
  transfer.dst->device.device_id = -1;
  CHECK(refusal_of(transfer) == invalid_argument("maia:-1"));
}

TEST_CASE("a tensor that leaves its allocation is refused before anything is written", "[plugin]") {
  for (const char *words : {"npu-check", "npu-check-pointers", "npu-check-pointers-host"}) {
    const Mock mock(words);
    const PluginMemory npu(mock.table());
    const Tensor own = allocate_row(npu.context());
    const Operand host(Memory::pageable, row);
    for (const Operand &whole : {Operand(npu, *own), Operand(npu, Layout(row).with_guards(0, 0))}) {
      CAPTURE(words, whole->data == own->dl_tensor.data);
      const Operand late = whole.view(whole.layout()), early = whole.view(whole.layout());
      late->byte_offset = 1;
      early->byte_offset = 98;
      early->strides[0] = -1;
      for (const Operand &outside : {late, early}) {
        CHECK(refusal_of({outside, host}) == invalid_argument("dst"));
        CHECK(refusal_of({host, outside}) == invalid_argument("src"));
      }
      early->byte_offset = 99;
      CHECK(copying(early.get(), host.get()) == success);
    }
  }
}

TEST_CASE("factors and indexes cannot be on a plugin's device", "[plugin]") {
  const Mock mock("npu");
  const PluginMemory npu(mock.table());
  const Operand dst(npu, row), src(Memory::pageable, row);
  CHECK(refusal_of({.dst = dst, .src = src, .scale = Operand(npu, dense(dtype("float32"), {}))}) ==
        invalid_argument("options.scale is on npu:0"));
  CHECK(refusal_of({.dst = dst, .src = src, .dst_index = Operand(npu, dense(dtype("int32"), {100}), iota(100))}) ==
        invalid_argument("dst_index is on npu:0"));
}

TEST_CASE("a move keeps a dense tensor that is in the context, and copies any other", "[plugin]") {
  const Mock mock("npu");
  const PluginMemory npu(mock.table()), other(mock.table(), 1);
  Producer producer({npu, row, iota(100)});
  dlf_tensor *tensor = producer.get();
  must(dlf_move(&tensor, npu.context(), nullptr));
  CHECK(tensor == producer.get());
  must(dlf_move(&tensor, other.context(), nullptr));
  CHECK(producer.deletions() == 1);
  CHECK(tensor->dl_tensor.device == other.label());
  must(dlf_move(&tensor, open_context("cpu").get(), nullptr));
  const Tensor moved(tensor);
  CHECK(mock->buffers == 1);
  CHECK(Operand(Memory::pageable, *moved).values() == iota(100));
}

TEST_CASE("an empty tensor calls no slot", "[plugin]") {
  const Mock mock("npu-check-streams");
  const Context npu = open_context("npu");
  const Operand host(Memory::pageable, dense(dtype("int8"), {3, 0}));
  const int64_t calls = mock->calls;
  Tensor clone;
  must(dlf_clone(Into(clone), host.get(), npu.get(), nullptr, nullptr));
  CHECK(!clone->dl_tensor.data);
  CHECK(copying(host.get(), clone.get()) == success);
  CHECK(mock->calls == calls);
}

TEST_CASE("a forked child calls no slot, and can still release what it inherited", "[plugin]") {
  const Mock mock("npu");
  Context npu = open_context("npu");
  Tensor tensor = allocate_row(npu.get());
  const Operand host(Memory::pageable, row), other(Memory::pageable, row);
  const int64_t calls = mock->calls;
  const pid_t child = fork();
  if (child == 0) {
    Context again;
    Tensor clone;
    const bool refused = copying(host.get(), tensor.get()) == unavailable("forked") &&
                         outcome(dlf_clone(Into(clone), host.get(), npu.get(), nullptr, nullptr)) == unavailable() &&
                         outcome(dlf_context_open("npu", Into(again))) == unavailable("forked");
    tensor.reset();
    npu.reset();
    const bool untouched = mock->calls == calls && mock->buffers == 1 && mock->devices == 1;
    _exit(!refused + 2 * !untouched + 4 * (copying(host.get(), other.get()) != success));
  }
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
  CHECK(copying(host.get(), tensor.get()) == success);
}
