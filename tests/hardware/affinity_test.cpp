// Exec affinity on a GPU of any size. The tests in backends/cuda that know how an H100 rounds are skipped on others.
#include "backends/cuda/sm_probe.hpp"
#include "support/reference.hpp"

using namespace suite;

TEST_CASE_METHOD(Cuda, "under MPS, a capped context of any GPU keeps to its SMs and converts exactly") {
  if (!under_mps())
    return;
  const std::vector<Context> capped = partition(DLF_CUDA_PARTITION_EXEC_AFFINITY, {8});
  uint32_t granted = 0;
  must(dlf_cuda_context_get_sms(capped[0].get(), &granted, nullptr));
  CHECK(granted >= 8);
  CHECK(sms_behind(capped[0].get()).count() == granted);

  for (const Memory from : {Memory::pageable, Memory::pinned, Memory::device}) {
    CAPTURE(from);
    const Transfer transfer{.dst{Memory::device, dense(dtype("float16"), {301, 203})},
                            .src{from, dense(dtype("float32"), {203, 301})},
                            .axes{1, 0}};
    dlf_options options = transfer.options();
    options.run_on = capped[0].get();
    CHECK(run_and_compare({transfer}, options) == "");
  }
}
