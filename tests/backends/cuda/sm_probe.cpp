#include "sm_probe.hpp"

#include <array>
#include <cstdlib>
#include <filesystem>

namespace suite {
namespace {

// Sets seen[%smid], then stays for 20000 cycles, so that the blocks spread over every SM that they may use.
constexpr const char *probe_source = R"(
.version 7.0
.target sm_75
.address_size 64
.visible .entry probe(.param .u64 seen) {
  .reg .pred waiting;
  .reg .u32 sm;
  .reg .u64 address, offset, start, spent;
  ld.param.u64 address, [seen];
  mov.u32 sm, %smid;
  cvt.u64.u32 offset, sm;
  add.u64 address, address, offset;
  st.u8 [address], 1;
  mov.u64 start, %clock64;
again:
  mov.u64 spent, %clock64;
  sub.u64 spent, spent, start;
  setp.lt.u64 waiting, spent, 20000;
  @waiting bra again;
  ret;
}
)";

Sms probe_hardware(const Stream &stream) {
  static CUkern_st *const kernel = [] {
    CUlibrary library = nullptr;
    CUkernel found = nullptr;
    must(cu().cuLibraryLoadData(&library, probe_source, nullptr, nullptr, 0, nullptr, nullptr, 0));
    must(cu().cuLibraryGetKernel(&found, library, "probe"));
    return found;
  }();
  Sms sms;
  const std::shared_ptr<uint8_t> memory = allocate(Memory::pinned, sms.size());
  uint8_t *seen = memory.get();
  std::fill_n(seen, sms.size(), 0);
  void *parameter = static_cast<void *>(&seen);
  must(cu().cuLaunchKernel(reinterpret_cast<CUfunction>(kernel), 4096, 1, 1, 512, 1, 1, 0, stream.get(), &parameter,
                           nullptr));
  stream.synchronize();
  for (size_t sm = 0; sm < sms.size(); ++sm)
    sms[sm] = seen[sm] != 0;
  return sms;
}

// The stand-in runs only the library's kernels, and notes where.
Sms probe_standin(const Stream &stream, int ordinal) {
  const Memory memory = ordinal == 0 ? Memory::device : Memory::second_gpu;
  const Operand dst = words(memory, 0), src = words(memory, 1, true);
  const dlf_options options = stream.options();
  STANDIN(standin_reset_counts)();
  must(dlf_copy(dst.get(), src.get(), &options, nullptr));
  const standin_launch launch = launches().at(0);
  return Sms(launch.sms[0]) | Sms(launch.sms[1]) << 64 | Sms(launch.sms[2]) << 128;
}

// While it lives, this process's children are its clients.
class MpsDaemon {
public:
  MpsDaemon() : folder_(std::filesystem::temp_directory_path() / "dlferry-mps-XXXXXX") {
    REQUIRE(mkdtemp(folder_.data()) != nullptr);
    for (const char *variable : variables)
      setenv(variable, folder_.c_str(), 1);
    running_ = shell("nvidia-cuda-mps-control -d");
  }
  ~MpsDaemon() {
    if (running_)
      CHECK(shell("echo quit | nvidia-cuda-mps-control"));
    for (const char *variable : variables)
      unsetenv(variable);
    std::error_code ignored;
    std::filesystem::remove_all(folder_, ignored);
  }

  bool running() const { return running_; }

private:
  static constexpr std::array variables{"CUDA_MPS_PIPE_DIRECTORY", "CUDA_MPS_LOG_DIRECTORY"};
  // NOLINTNEXTLINE(bugprone-command-processor): the commands are fixed
  static bool shell(const char *command) { return std::system(command) == 0; }

  std::string folder_;
  bool running_;
};

} // namespace

Sms sms_behind(dlf_context *context) {
  const Stream stream = Stream::of(context);
  return on_standin() ? probe_standin(stream, info_of(context).device.device_id) : probe_hardware(stream);
}

bool under_mps() {
  if (on_standin())
    return in_fresh_process({"STANDIN_MPS=1"});
  // The new process has one already, and so may a user.
  if (std::getenv("CUDA_MPS_PIPE_DIRECTORY"))
    return in_fresh_process();
  const MpsDaemon daemon;
  if (!daemon.running())
    SKIP("needs nvidia-cuda-mps-control");
  return in_fresh_process();
}

} // namespace suite
