// Contexts, partitions, arrays, the loading of plugins, and names.
#include "backends/cuda/application.hpp"
#include "backends/plugin/plugin_memory.hpp"
#include "faults/trial.hpp"
#include "recorded/arrays.hpp"
#include "support/textures.hpp"

using namespace suite;

namespace faults {
namespace {

using Array = std::unique_ptr<dlf_cuda_array, Release>;

// Shows that a context which was made despite a fault works, and gives it up before what was made from it.
void use(Trial &trial, Context &context) {
  dlf_context_info info{.struct_size = sizeof info};
  trial([&] { return dlf_context_get_info(context.get(), &info); });
  const Operand src(Memory::pageable, dense(dtype("uint8"), {6}), iota(6));
  const Operand back(Memory::pageable, src.layout());
  Tensor tensor;
  must(dlf_clone(Into(tensor), src.get(), context.get(), nullptr, nullptr));
  must(dlf_copy(back.get(), tensor.get(), nullptr, nullptr));
  expect(back.values() == iota(6), "the context works");
  trial([&] { return dlf_context_trim(context.get()); });
  trial.release(context);
  trial.release(tensor);
}

Play opening(const char *name) {
  return [=](Trial &trial) {
    Context context;
    trial([&] { return dlf_context_open(name, trial.into(context)); });
    use(trial, context);
  };
}

Play adopting(const char *name, void *native) {
  return [=](Trial &trial) {
    Context context;
    trial([&] { return dlf_context_adopt(name, native, trial.into(context)); });
    use(trial, context);
    // What the driver would not let us free waits for the next use of a borrowed context.
    must(dlf_context_adopt(name, native, Into(context)));
    must(dlf_context_trim(context.get()));
  };
}

void create(Trial &trial) {
  Context context;
  trial([&] { return dlf_cuda_context_create(0, 0, trial.into(context)); });
  use(trial, context);
}

Play partitioning(int32_t mechanism) {
  return [=](Trial &trial) {
    const std::array<uint32_t, 2> counts{16, 0};
    std::array made{stale<dlf_context>(), stale<dlf_context>()};
    trial([&] { return dlf_cuda_partition(0, mechanism, counts.size(), counts.data(), made.data()); },
          [&] { expect(!made[0] && !made[1], "all contexts are made, or none"); });
    Context first(made[0]), rest(made[1]);
    uint32_t sms = 0;
    trial([&] { return dlf_cuda_context_get_sms(rest.get(), &sms, nullptr); });
    expect(sms == 132 - 16, "no SM stays taken");
    use(trial, first);
    trial.release(rest);
  };
}

// Each step leaves what the next one needs, so the last shows that all were right.
void mipmapped_array(const Loop &loop) {
  const Context gpu = open_context("cuda");
  const Operand rgb(Memory::pageable, dense(dtype("uint8"), {4, 4, 3}), iota(48));
  loop([&](Trial &trial) {
    const Operand back(Memory::device, rgb.layout());
    dlf_cuda_array_desc desc{sizeof desc, CU_AD_FORMAT_UNORM_INT8X4, 8, 8, 0, 0, CUDA_ARRAY3D_SURFACE_LDST, 2};
    Array array, level, adopted;
    Event done;
    void *native = nullptr;
    uint64_t texture = 0, surface = 0;
    trial([&] { return dlf_cuda_array_create(gpu.get(), &desc, trial.into(array)); });
    trial([&] { return dlf_cuda_array_part(array.get(), 1, 0, trial.into(level)); });
    trial([&] { return dlf_cuda_array_get_texture(level.get(), nullptr, &texture); });
    trial([&] { return dlf_cuda_array_write(level.get(), nullptr, rgb.get(), nullptr, trial.into(done)); });
    trial([&] { return dlf_cuda_array_get_desc(level.get(), &desc, &native); });
    trial([&] { return dlf_cuda_array_adopt(gpu.get(), native, trial.into(adopted)); });
    trial([&] { return dlf_cuda_array_get_surface(adopted.get(), &surface); });
    trial([&] { return dlf_cuda_array_read(back.get(), adopted.get(), nullptr, nullptr, nullptr); });
    expect(texture && surface && back.values() == iota(48), "the array holds what was written");
    for (Array *handle : {&adopted, &array, &level})
      trial.release(*handle);
  });
}

// Three-dimensional, so that it is decoded through an array of the library's own.
void compressed_array(const Loop &loop) {
  const Context gpu = open_context("cuda");
  const Bytes &block = recorded::find_format(CU_AD_FORMAT_BC4_UNORM)->samples[0].stored;
  const Operand blocks(Memory::device, dense(dtype("uint8"), {1, 1, 1, 8}), {block.begin(), block.end()});
  Values without_fault;
  loop([&](Trial &trial) {
    const Operand texels(Memory::pinned, dense(dtype("float32"), {1, 4, 4}));
    const dlf_cuda_array_desc desc{sizeof desc, CU_AD_FORMAT_BC4_UNORM, 4, 4, 1};
    Array array;
    must(dlf_cuda_array_create(gpu.get(), &desc, Into(array)));
    trial([&] { return dlf_cuda_array_write(array.get(), nullptr, blocks.get(), nullptr, nullptr); });
    trial([&] { return dlf_cuda_array_read(texels.get(), array.get(), nullptr, nullptr, nullptr); });
    if (without_fault.empty())
      without_fault = texels.values();
    expect(texels.values() == without_fault, "the texels are the same");
  });
}

// The texels lie in `memory`, where they are filtered and encoded.
std::function<void(const Loop &)> encoding_mipmaps(Memory memory) {
  return [=](const Loop &loop) {
    const Context gpu = open_context("cuda");
    const Codec codec = Codec::named("BC4_UNORM");
    const Operand texels(memory, dense(dtype("uint8"), {2, 2, 1}), {10, 10, 30, 30});
    loop([&](Trial &trial) {
      const Operand blocks(Memory::pageable, dense(dtype("uint8"), {1, 1, 8})), back(memory, texels.layout());
      trial([&] { return dlf_compress(blocks.get(), texels.get(), codec.number, nullptr, nullptr); });
      trial([&] { return dlf_decompress(back.get(), blocks.get(), codec.number, nullptr, nullptr); });
      const Operand mean(memory, dense(dtype("uint8"), {1, 1}));
      const dlf_cuda_array_desc desc{sizeof desc, codec.number, 2, 2, 0, 0, 0, 2};
      Array array, level;
      must(dlf_cuda_array_create(gpu.get(), &desc, Into(array)));
      trial([&] { return dlf_cuda_array_write(array.get(), nullptr, back.get(), nullptr, nullptr); });
      must(dlf_cuda_array_part(array.get(), 1, 0, Into(level)));
      trial([&] { return dlf_cuda_array_read(mean.get(), level.get(), nullptr, nullptr, nullptr); });
      expect(mean.values() == Values{20}, "the last level is the mean");
    });
  };
}

void expect_mock_listed_once(Trial &trial) {
  size_t count = 0, tables = 0;
  trial([&] { return dlf_plugin_count(&count); });
  for (size_t i = 0; i < count; i++) {
    const dlf_plugin_info info = plugin_at(i);
    expect(!info.skipped, "no file is skipped for a fault that has passed");
    tables += std::filesystem::equivalent(info.path, MOCK_PLUGIN);
  }
  expect(tables == mock::forms.size(), "each table is listed once");
  expect(state_of(MOCK_PLUGIN)->entries == 1, "the entry point is called once");
}

void load(Trial &trial) {
  size_t index = 0;
  dlf_plugin_info info{.struct_size = sizeof info};
  trial([&] { return dlf_plugin_load(MOCK_PLUGIN, &index); });
  trial([&] { return dlf_plugin_get_info(index, &info); });
  opening(info.name)(trial);
  expect_mock_listed_once(trial);
}

void discover(const Loop &loop) {
  const TemporaryFolder folder;
  std::filesystem::create_symlink(MOCK_PLUGIN, folder.path / "mock.so");
  setenv("DLFERRY_PLUGIN_PATH", folder.path.c_str(), 1);
  loop([](Trial &trial) {
    int32_t type = 0;
    trial([&] { return dlf_device_type_parse("pointed", &type); });
    expect(type == kDLMAIA, "the plugin is found");
    expect_mock_listed_once(trial);
  });
}

void name_types(Trial &trial) {
  DLDataType type{};
  int32_t number = 0;
  uint32_t format = 0;
  std::array<char, 32> name{};
  dlf_cuda_format_info info{.struct_size = sizeof info};
  trial([&] { return dlf_dtype_parse("float8_e4m3b11fnuzx16", &type); });
  trial([&] { return dlf_dtype_name(&type, name.data(), name.size()); });
  expect(name.data() == std::string_view("float8_e4m3b11fnuzx16"), "the name is the same");
  trial([&] { return dlf_dtype_from_cudnn(5, &type); });
  trial([&] { return dlf_cuda_format_for(&type, 0, 0, &format); });
  trial([&] { return dlf_cuda_format_get_info(format, &info); });
  trial([&] { return dlf_dtype_to_cudnn(&info.dtype, &number); });
  expect(number == 3, "the lanes of int8x4 are int8");
}

} // namespace

std::vector<Scenario> context_scenarios() {
  const auto playing = [](const Play &play) { return [=](const Loop &loop) { loop(play); }; };
  const auto with_mock = [](const Play &play) {
    return [=](const Loop &loop) {
      load_plugin(MOCK_PLUGIN);
      loop(play);
    };
  };
  return {
      {"names", Scenario::opens, playing(name_types)},
      {"opening the host", Scenario::opens, playing(opening("cpu"))},
      {"opening pinned memory", Scenario::opens, playing(opening("cuda_host"))},
      {"opening a plugin", Scenario::opens, with_mock(opening("queued:1"))},
      {"adopting a plugin's context", Scenario::opens, with_mock(adopting("mapped", mock::native(9)))},
      {"creating a context", Scenario::opens, playing(create)},
      {"partitions by exec affinity", Scenario::opens, playing(partitioning(DLF_CUDA_PARTITION_EXEC_AFFINITY))},
      {"green partitions", Scenario::opens, playing(partitioning(DLF_CUDA_PARTITION_GREEN))},
      {"a mipmapped array", Scenario::on_contexts, mipmapped_array},
      {"a compressed array", Scenario::on_contexts, compressed_array},
      {"encoding mipmaps on the host", Scenario::on_contexts, encoding_mipmaps(Memory::pageable)},
      {"encoding mipmaps on a GPU", Scenario::on_contexts, encoding_mipmaps(Memory::device)},

      {"starting the driver", Scenario::first_use, playing(opening("cuda"))},
      {"the first green partitions", Scenario::first_use, playing(partitioning(DLF_CUDA_PARTITION_GREEN))},
      {"adopting the program's context", Scenario::first_use,
       [](const Loop &loop) { loop(adopting("cuda", context_holding(Memory::device_created))); }},
      {"loading a plugin", Scenario::first_use, playing(load)},
      {"finding a plugin", Scenario::first_use, discover},
  };
}

} // namespace faults
