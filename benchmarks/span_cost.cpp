// What one scope costs, against the two clock reads that it cannot do without.
#include <benchmark/benchmark.h>

#include <chrono>
#include <layerwatt/layerwatt.hpp>
#include <thread>

namespace {

using Clock = std::chrono::steady_clock;

// A burst fits a thread's buffer, and the pause after it lets the session empty the buffer.
// Otherwise the cost would be that of dropping a span.
constexpr int kBurst = 20'000;
constexpr int kBursts = 25;

void time_bursts(benchmark::State& state, auto once) {
  for ([[maybe_unused]] auto burst : state) {
    const Clock::time_point start = Clock::now();
    for (int call = 0; call < kBurst; ++call) once();
    state.SetIterationTime(std::chrono::duration<double>{Clock::now() - start}.count() / kBurst);
    std::this_thread::sleep_for(std::chrono::milliseconds{100});
  }
}

void two_clock_reads(benchmark::State& state) {
  time_bursts(state, [] {
    benchmark::DoNotOptimize(Clock::now());
    benchmark::DoNotOptimize(Clock::now());
  });
}

void scope(benchmark::State& state, bool nested, std::optional<std::uint64_t> macs) {
  layerwatt::Session session;
  const layerwatt::Layer layer = session.layer("layer");
  {
    const layerwatt::Scope outer{nested ? session.layer("") : layerwatt::Layer{}};
    time_bursts(state, [&] { const layerwatt::Scope one{layer, layerwatt::Phase::forward, macs}; });
  }
  if (session.report().layer("layer").value().calls != std::uint64_t{kBurst} * kBursts) {
    state.SkipWithError("Spans were dropped. Run it on an idle machine.");
  }
}

}  // namespace

BENCHMARK(two_clock_reads)->UseManualTime()->Iterations(kBursts);
BENCHMARK_CAPTURE(scope, nested, true, std::nullopt)->UseManualTime()->Iterations(kBursts);
BENCHMARK_CAPTURE(scope, outermost, false, std::nullopt)->UseManualTime()->Iterations(kBursts);
BENCHMARK_CAPTURE(scope, with_macs, true, 1)->UseManualTime()->Iterations(kBursts);
