// Arrays among streams, graphs, failures, resets and forks.
#include "arrays.hpp"

#include <catch2/generators/catch_generators.hpp>
#include <sys/wait.h>
#include <unistd.h>

#include <future>

#include <algorithm>

using namespace suite;

namespace {

// It holds one tensor of words.
constexpr Desc word_image{CU_AD_FORMAT_SIGNED_INT32, word_columns, word_rows, 0, 1, CUDA_ARRAY3D_SURFACE_LDST};

Values all(Word value) { return Values(word_rows * word_columns, value); } // NOLINT(modernize-return-braced-init-list)

} // namespace

TEST_CASE_METHOD(Cuda, "a transfer follows its streams, and has finished on return even with an event") {
  const bool turned = GENERATE(false, true);
  const Array array = create(gpu.get(), word_image);
  const Stream named, legacy = Stream::borrow(primary_context(), nullptr);
  for (const Memory memory : {Memory::device, Memory::pinned}) {
    for (const int way : {0, 1, 2}) {
      CAPTURE(turned, memory, way);
      const Stream &stream = way == 0 ? legacy : named;
      dlf_options options = way == 1 ? named.options() : default_options;
      if (way == 2)
        options = {.struct_size = sizeof options, .flags = DLF_SOURCE_STREAM, .source_stream = named.get()};
      const Operand tensor = words(memory, 0, turned);
      set_bytes(array, Bytes(layout_of(array).size));
      Event done;
      stream.delay();
      stream.fill(tensor.get(), 7);
      must(dlf_cuda_array_write(array.get(), nullptr, tensor.get(), &options, Into(done)));
      CHECK(has_finished(done.get()));
      CHECK(values_of(array) == all(7));

      stream.delay();
      stream.fill(tensor.get(), 9);
      must(dlf_cuda_array_read(tensor.get(), array.get(), nullptr, &options, Into(done)));
      CHECK(word_in(tensor.get()) == 7);
      CHECK(stream.read(tensor.get()) == 7);
    }
  }
}

TEST_CASE_METHOD(Cuda, "a caller who waits for a stream blocks no other user of the array") {
  const Array array = create(gpu.get(), word_image);
  const Operand first = words(Memory::pageable, 7), second = words(Memory::pageable, 9);
  const Stream blocked, unblocked;
  REQUIRE(write(array, second, {}, unblocked.options()) == success);
  const Gate gate(blocked);
  auto waiting = std::async(std::launch::async, [&] { return write(array, first, {}, blocked.options()); });
  await_blocked_threads(1);
  CHECK(write(array, second, {}, unblocked.options()) == success);
  CHECK(gate.open());
  CHECK(waiting.get() == success);
  CHECK(values_of(array) == all(7));
}

TEST_CASE_METHOD(Cuda, "a capturing stream refuses an array's transfer, and its capture stays intact") {
  const Array array = create(gpu.get(), word_image);
  const Operand tensor = words(Memory::device, 1);
  const Stream stream;
  const dlf_options options = stream.options();
  const Graph graph(stream, [&] {
    Event done;
    stream.fill(tensor.get(), 7);
    CHECK(outcome(dlf_cuda_array_write(array.get(), nullptr, tensor.get(), &options, Into(done))) ==
          unsupported("capturing"));
    CHECK(done == nullptr);
    CHECK(read(tensor, array, {}, options) == unsupported("capturing"));
    // Neither does another thread's use of arrays break it.
    const auto elsewhere = [&] { return write(create(gpu.get(), word_image), tensor); };
    CHECK(std::async(std::launch::async, elsewhere).get() == success);
  });
  graph.launch(stream);
  CHECK(stream.read(tensor.get()) == 7);
}

TEST_CASE_METHOD(Cuda, "a part keeps its parent alive, and an array its context, but not a partition's SMs") {
  const int64_t contexts = census().contexts;
  {
    const Array plane = part_of(create(create_context().get(), {CU_AD_FORMAT_NV12, 6, 4}), 0, 1);
    CHECK(ArrayTransfer{plane, {}, {2, 3, 2}}.write_and_compare({Memory::pageable, layout_of(plane)}) == "");
  }
  CHECK(census().contexts == contexts);

  const Array array = create(green_partition(0).get(), word_image);
  const Context all_sms_again = green_partition(0);
  CHECK(write(array, words(Memory::device, 7, true)) == success);
  CHECK(values_of(array) == all(7));
}

TEST_CASE_METHOD(Cuda, "an adopted array is described by the driver, and stays the caller's") {
  CUarray native = nullptr;
  const CUDA_ARRAY3D_DESCRIPTOR wanted{8, 3, 0, CU_AD_FORMAT_HALF, 2, CUDA_ARRAY3D_SURFACE_LDST};
  const Current current(primary_context());
  must(cu().cuArray3DCreate(&native, &wanted));
  const int64_t objects = census().array_objects;
  {
    Array array;
    must(dlf_cuda_array_adopt(gpu.get(), native, Into(array)));
    dlf_cuda_array_desc desc{.struct_size = sizeof desc};
    void *handle = nullptr;
    must(dlf_cuda_array_get_desc(array.get(), &desc, &handle));
    CHECK(handle == native);
    CHECK(layout_of(array).shape == Shape{3, 8, 2});
    CHECK(ArrayTransfer{array, {}, {3, 8, 2}}.write_and_compare({Memory::device, dense(dtype("int8"), {3, 8, 2})}) ==
          "");
  }
  CHECK(census().array_objects == objects);
  CHECK(cu().cuArrayDestroy(native) == CUDA_SUCCESS);
}

TEST_CASE_METHOD(Cuda, "a part's objects live as long as the whole array") {
  const auto [desc, level, plane] = GENERATE(
      table<Desc, uint32_t, uint32_t>({{Desc{CU_AD_FORMAT_NV12, 6, 4, 0, 0, CUDA_ARRAY3D_SURFACE_LDST}, 0, 1},
                                       {Desc{CU_AD_FORMAT_FLOAT, 8, 8, 0, 1, CUDA_ARRAY3D_SURFACE_LDST, 3}, 1, 0}}));
  SKIP_ON_REAL_GPU();
  const int64_t objects = census().array_objects;
  Array array = create(gpu.get(), desc);
  const auto objects_of = [](const Array &part) {
    std::array<uint64_t, 2> made{};
    must(dlf_cuda_array_get_texture(part.get(), nullptr, made.data()));
    must(dlf_cuda_array_get_surface(part.get(), &made[1]));
    return made;
  };
  const auto first = objects_of(part_of(array, level, plane));
  CHECK(census().array_objects == objects + 2);
  CHECK(objects_of(part_of(part_of(array, level, plane), 0, 0)) == first);
  array.reset();
  CHECK(census().array_objects == objects);
}

TEST_CASE_METHOD(Cuda, "an array that is adopted into another context than its own is still copied and decoded") {
  const Context other = create_context();
  const auto adopt = [&](const Array &array) {
    dlf_cuda_array_desc desc{.struct_size = sizeof desc};
    void *handle = nullptr;
    must(dlf_cuda_array_get_desc(array.get(), &desc, &handle));
    Array adopted;
    must(dlf_cuda_array_adopt(gpu.get(), handle, Into(adopted)));
    return adopted;
  };
  const Array image = create(other.get(), word_image);
  CHECK(write(adopt(image), words(Memory::device, 7)) == success);
  CHECK(values_of(image) == all(7));

  const Array compressed = create(other.get(), {CU_AD_FORMAT_BC4_UNORM, 4, 4});
  set_bytes(compressed, recorded::find_format(CU_AD_FORMAT_BC4_UNORM)->samples[0].stored);
  const Layout texels = dense(dtype("float32"), {4, 4});
  const Operand by_owner(Memory::pageable, texels), by_adopter(Memory::pageable, texels);
  CHECK(read(by_owner, compressed) == success);
  CHECK(read(by_adopter, adopt(compressed)) == success);
  CHECK(by_adopter.values() == by_owner.values());
}

TEST_CASE_METHOD(Cuda, "the caches are emptied before an array is out of memory") {
  SKIP_ON_REAL_GPU();
  const Desc mebibyte{CU_AD_FORMAT_UNSIGNED_INT8, 1024, 1024};
  must(dlf_context_trim(gpu.get()));
  allocate_bytes(gpu.get(), 1 << 20).reset();
  STANDIN(standin_limit_memory)(0);
  Array first, second;
  CHECK(try_create(gpu.get(), mebibyte, first) == success);
  CHECK(try_create(gpu.get(), mebibyte, second) == out_of_memory("1024 x 1024"));
  STANDIN(standin_limit_memory)(-1);
}

TEST_CASE_METHOD(Cuda, "what only the driver refuses is an invalid argument") {
  SKIP_ON_REAL_GPU();
  Array array;
  STANDIN(standin_fail)("cuArray3DCreate", 1, CUDA_ERROR_INVALID_VALUE, 0);
  const Outcome result = try_create(gpu.get(), word_image, array);
  STANDIN(standin_stop_failing)();
  CHECK(result == invalid_argument("SIGNED_INT32"));
  CHECK(result.native == CUDA_ERROR_INVALID_VALUE);
}

TEST_CASE("DLFERRY_LOG prints one line for each transfer, an array's included") {
  if (!in_fresh_process({"DLFERRY_LOG=1"}))
    return;
  SKIP_WITHOUT_GPU();
  const Array array = create(open_context("cuda").get(), {CU_AD_FORMAT_FLOAT, 4, 4});
  const Operand host(Memory::pageable, dense(dtype("float32"), {4, 4})), device(Memory::device, host.layout());
  std::array<char, 1000> log{};
  FILE *const usual = std::exchange(stderr, fmemopen(log.data(), log.size() - 1, "w"));
  const std::array results{write(array, device), read(host, array),
                           outcome(dlf_copy(host.get(), host.get(), nullptr, nullptr))};
  std::fclose(std::exchange(stderr, usual));
  CHECK(results == std::array{success, success, success});
  const std::string text = log.data();
  CAPTURE(text);
  CHECK(text.starts_with("dlferry: staged on cuda:0: one copy into an array\n"
                         "dlferry: staged in 1 chunk on 1 thread: one copy out of an array on cuda:0 -> "));
  CHECK(std::ranges::count(text, '\n') == 3);
}

TEST_CASE("arrays work on a GPU that cannot run our kernels") {
  if (!in_fresh_process())
    return;
  SKIP_WITHOUT_GPU();
  SKIP_ON_REAL_GPU();
  STANDIN(standin_fail)("cuLibraryLoadData", 1, CUDA_ERROR_NO_BINARY_FOR_GPU, 1);
  const Array array = create(open_context("cuda").get(), word_image);
  CHECK(write(array, words(Memory::device, 7)) == success);
  CHECK(values_of(array) == all(7));
}

TEST_CASE("after a reset an array is lost, and its release frees nothing") {
  if (!in_fresh_process())
    return;
  SKIP_WITHOUT_GPU();
  Array array = create(open_context("cuda").get(), word_image);
  uint64_t object = 0;
  must(dlf_cuda_array_get_surface(array.get(), &object));
  must(cu().cuDevicePrimaryCtxReset(0));
  const Array fresh = create(open_context("cuda").get(), word_image);
  const Operand tensor = words(Memory::pageable, 7);
  CHECK(write(array, tensor) == device_lost("reset"));
  CHECK(outcome(dlf_cuda_array_get_surface(array.get(), &object)) == device_lost("reset"));
  array.reset();
  CHECK(write(fresh, tensor) == success);
  CHECK(census().misuses == 0);
}

TEST_CASE_METHOD(Cuda, "in a forked child an array is unavailable, and may be released") {
  Array array = create(gpu.get(), word_image);
  const Operand tensor = words(Memory::pageable, 7);
  const pid_t child = fork();
  if (child == 0) {
    alarm(20);
    const bool refused = write(array, tensor) == unavailable("forked");
    array.reset();
    _exit(refused ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
  CHECK(write(array, tensor) == success);
}
