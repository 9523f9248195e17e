#include "measure.hpp"

#include "footprint.hpp"
#include "limits.hpp"
#include "neighbour.hpp"
#include "transfer.hpp"

#include <chrono>
#include <deque>
#include <future>
#include <numeric>

namespace dlf::tool {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

double seconds_per_call(const std::function<void()> &run, int calls = 1) {
  Clock::time_point start = Clock::now();
  for (int call = 0; call < calls; ++call)
    run();
  return std::chrono::duration<double>(Clock::now() - start).count() / calls;
}

// The median of each. They take turns, so that a busy moment on the machine falls on all of them alike.
std::vector<double> race(const std::vector<Contender> &contenders, const Settings &settings, Transfer &transfer) {
  // Short calls are timed many at once, so that reading the clock does not count.
  double shortest_timing = 2e-3 / settings.shrink;
  std::vector<int> calls;
  for (const Contender &contender : contenders) {
    contender.run();
    calls.push_back(static_cast<int>(std::clamp(shortest_timing / seconds_per_call(contender.run), 1.0, 1e5)));
  }
  std::vector<std::vector<double>> timings(contenders.size());
  for (int repeat = 0; repeat < settings.repeats; ++repeat)
    for (size_t i = 0; i < contenders.size(); ++i) {
      transfer.tidy();
      timings[i].push_back(seconds_per_call(contenders[i].run, calls[i]));
    }
  std::vector<double> medians;
  medians.reserve(timings.size());
  for (const std::vector<double> &samples : timings)
    medians.push_back(quantile(samples, 0.5));
  return medians;
}

void time_beside_limit(Result &result, std::vector<Contender> contenders, const Settings &settings,
                       Transfer &transfer) {
  contenders.push_back({"dlferry", [&] { transfer.run(); }});
  std::vector<double> medians = race(contenders, settings, transfer);
  auto fastest = std::min_element(medians.begin(), medians.end() - 1);
  result.seconds = medians.back();
  result.limit_seconds = *fastest;
  result.limit = contenders[fastest - medians.begin()].name;
}

// Only the caller's time counts, since a plan saves nothing of the GPU's.
void time_beside_unprepared(Result &result, const Settings &settings, const Transfer &transfer) {
  // Each timing is of one short call, so there are more of them.
  constexpr int timings_per_repeat = 10;
  const auto time_call = [&](bool by_plan) {
    const Clock::time_point start = Clock::now();
    const Event done = transfer.start_batch(by_plan);
    const std::chrono::duration<double> spent = Clock::now() - start;
    check(dlf_event_wait(done.get(), -1, nullptr));
    return spent.count();
  };
  std::vector<double> prepared, unprepared;
  for (int timing = 0; timing < settings.repeats * timings_per_repeat; ++timing) {
    prepared.push_back(time_call(true));
    unprepared.push_back(time_call(false));
  }
  result.seconds = quantile(prepared, 0.5);
  result.limit_seconds = quantile(unprepared, 0.5);
  result.limit = "the unprepared call";
}

void time_beside_neighbour(Result &result, const Neighbour &neighbour, const Settings &settings, Transfer &transfer) {
  constexpr auto busy = 20ms;
  std::function<void()> run = [&] { transfer.run(); };
  std::vector<double> alone, beside;
  // Only transfers that start in the first half of the neighbour's time count, so none finds the GPU idle.
  auto sample = [&](std::vector<double> &samples) {
    Clock::time_point end = Clock::now() + busy / 2 / settings.shrink;
    do
      samples.push_back(seconds_per_call(run));
    while (Clock::now() < end);
  };
  run();
  for (int repeat = 0; repeat < settings.repeats; ++repeat) {
    sample(alone);
    neighbour.start(busy);
    sample(beside);
    neighbour.wait();
  }
  result.seconds = quantile(beside, 0.99);
  result.limit_seconds = quantile(alone, 0.99);
  result.limit = "no neighbour";
}

// Each caller's calls a second, while all call without a pause for as long as `span`.
std::vector<double> rates_of(std::span<Transfer *const> callers, std::chrono::duration<double> span) {
  std::vector<std::future<double>> threads;
  std::promise<Clock::time_point> signal; // ends before the threads, which frees them if one cannot start
  std::shared_future<Clock::time_point> start = signal.get_future();
  threads.reserve(callers.size());
  for (Transfer *caller : callers)
    threads.push_back(std::async(std::launch::async, [caller, span, start] {
      // The last call counts by the part of it that lies within the span, so a caller gains nothing by ending alone.
      double calls = 0;
      for (Clock::time_point begun = start.get(), end = begun + std::chrono::ceil<Clock::duration>(span);
           begun < end;) {
        caller->run();
        Clock::time_point now = Clock::now();
        calls += std::min(1.0, std::chrono::duration<double>(end - begun) / (now - begun));
        begun = now;
      }
      return calls / span.count();
    }));
  signal.set_value(Clock::now());
  std::vector<double> rates;
  rates.reserve(threads.size());
  for (std::future<double> &thread : threads)
    rates.push_back(thread.get());
  return rates;
}

void time_callers(Result &result, std::span<Transfer *const> callers, const Settings &settings) {
  constexpr auto span = 200.0ms;
  std::vector<double> alone, together, shares;
  for (int repeat = 0; repeat < settings.repeats; ++repeat) {
    alone.push_back(rates_of(callers.first(1), span / 2 / settings.shrink).front());
    std::vector<double> rates = rates_of(callers, span / settings.shrink);
    together.push_back(std::reduce(rates.begin(), rates.end()));
    shares.push_back(std::ranges::min(rates) * static_cast<double>(rates.size()) / together.back());
  }
  result.seconds = 1 / quantile(together, 0.5);
  result.limit_seconds = 1 / quantile(alone, 0.5);
  result.limit = "one caller";
  result.least_share = quantile(shares, 0.5);
}

// It verifies what they wrote while they all ran.
void measure_callers(Result &result, Machine &machine, const Workload &workload, const Case &one,
                     const Settings &settings, Transfer &first) {
  std::deque<Transfer> others;
  std::vector<Transfer *> callers{&first};
  while (std::ssize(callers) < workload.callers)
    callers.push_back(&others.emplace_back(machine, workload, one));
  for (Transfer *caller : callers)
    caller->wipe();
  time_callers(result, callers, settings);
  for (Transfer *caller : callers)
    caller->verify();
}

} // namespace

Result measure(Machine &machine, const Workload &workload, const Case &one, const Settings &settings) {
  std::vector<Context> partitions;
  Transfer transfer(machine, workload, one);
  if (workload.call == Call::partition) {
    try {
      partitions = partition(0, DLF_CUDA_PARTITION_GREEN, {workload.sm_count, 0});
    } catch (const std::runtime_error &error) {
      throw Missing(error.what());
    }
    transfer.options.run_on = partitions.front().get();
    transfer.options.stream = info_of(partitions.front().get()).stream;
  }

  int64_t bits =
      one.from.count() * transfer.from->dl_tensor.dtype.bits + one.to.count() * transfer.to->dl_tensor.dtype.bits;
  Result result{.bytes = bits / 16, .route = transfer.route()};
  if (workload.callers > 1) {
    measure_callers(result, machine, workload, one, settings, transfer);
    return result;
  }
  if (workload.family == "growth") {
    transfer.wipe();
    Footprint footprint(workload.uses_gpu() ? &machine.driver() : nullptr);
    transfer.run();
    result.host_bytes = footprint.host_bytes();
    result.device_bytes = footprint.device_bytes();
  }
  const std::optional<Array> &array = transfer.array;
  if (array && workload.against_driver)
    time_beside_limit(result, {{"cuMemcpy3DAsync", [&] { array->fill_from(machine.driver(), *transfer.from); }}},
                      settings, transfer);
  else if (workload.call == Call::prepared)
    time_beside_unprepared(result, settings, transfer);
  else if (partitions.empty())
    time_beside_limit(result, limits_of(machine, workload, one, *transfer.to, *transfer.from), settings, transfer);
  else
    time_beside_neighbour(result, Neighbour(machine.driver(), partitions.back().get()), settings, transfer);

  // Once more, since the driver may have written the same destination.
  transfer.wipe();
  transfer.run();
  transfer.verify();
  return result;
}

} // namespace dlf::tool
