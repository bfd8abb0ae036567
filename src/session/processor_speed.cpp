#include "session/processor_speed.hpp"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <thread>

#include "base/background.hpp"
#include "base/statistics.hpp"

namespace layerwatt {
namespace {

constexpr std::size_t kChains = 12;  // Enough to hide the latency of two multiply-add units.
constexpr std::size_t kRounds = 500'000;
constexpr std::size_t kPaceRounds = 4000;
constexpr std::size_t kStreamBytes = std::size_t{64} << 20U;
constexpr int kTries = 6;
constexpr std::size_t kPaceSamples = 255;
constexpr std::size_t kFewestPaceSamples = 3;

template <std::size_t kBytes>
struct Floats {
  // NOLINTNEXTLINE(modernize-use-using): GCC ignores the attribute on an alias in a template.
  typedef float Vector __attribute__((vector_size(kBytes)));
};

/// Runs independent chains of multiply-adds on vectors of so many bytes, and gives the FLOPs done.
template <std::size_t kBytes>
[[gnu::always_inline]] inline double multiply_add(std::size_t rounds) {
  using Vector = Floats<kBytes>::Vector;
  const volatile float unknown = 0.5F;  // The compiler may not work the result out.
  const Vector factor = Vector{} + unknown;
  Vector sums[kChains];  // NOLINT(*-avoid-c-arrays): a template argument loses the attribute.
  for (Vector& sum : sums) sum = Vector{} + unknown;
  for (std::size_t round = 0; round < rounds; ++round) {
#pragma GCC unroll 12
    for (Vector& sum : sums) sum = (sum * factor) + factor;
  }
  Vector total{};
  for (const Vector& sum : sums) total += sum;
  [[maybe_unused]] volatile float kept = 0;
  for (std::size_t lane = 0; lane < kBytes / sizeof(float); ++lane) kept = total[lane];
  return 2.0 * static_cast<double>(rounds * kChains * kBytes) / sizeof(float);
}

#ifdef __x86_64__
[[gnu::target("avx512f")]] double with_avx512() { return multiply_add<64>(kRounds); }
[[gnu::target("avx2,fma")]] double with_avx2() { return multiply_add<32>(kRounds); }
#endif

double with_widest_vectors() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f")) return with_avx512();
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return with_avx2();
#endif
  return multiply_add<16>(kRounds);
}

/// The best rate of a few tries. It goes by CPU time, so that waiting for a core does not count.
double best_rate(const auto& work) {
  double best = 0;
  for (int attempt = 0; attempt < kTries; ++attempt) {
    const Nanos begin = thread_cpu_time(pthread_self());
    const double amount = work();
    const Nanos length = thread_cpu_time(pthread_self()) - begin;
    if (length > 0) best = std::max(best, amount / to_seconds(length));
  }
  return best;
}

/// The sum of what so many threads give, when they all run at once.
double on_threads(std::uint32_t threads, const auto& rate_of) {
  std::vector<double> rates(threads);
  {
    std::vector<std::jthread> running;
    running.reserve(threads);
    for (std::size_t i = 0; i < threads; ++i) {
      running.emplace_back([&, i] { rates[i] = rate_of(i); });
    }
  }
  double sum = 0;
  for (const double rate : rates) sum += rate;
  return sum;
}

}  // namespace

ProcessorPeaks measure_processor(std::uint32_t threads) {
  if (cpu_set_t allowed; ::sched_getaffinity(0, sizeof allowed, &allowed) == 0) {
    threads = std::min(threads, static_cast<std::uint32_t>(CPU_COUNT(&allowed)));
  }
  threads = std::max(threads, 1U);
  std::vector<char> buffer(kStreamBytes, 1);
  const std::size_t half = kStreamBytes / threads / 2;
  const auto copy_rate = [&](std::size_t thread) {
    char* const own = buffer.data() + (2 * half * thread);
    return best_rate([&] {
      std::memcpy(own, own + half, half);
      return 2 * static_cast<double>(half);
    });
  };
  return {on_threads(threads, [](std::size_t) { return best_rate(with_widest_vectors); }),
          on_threads(threads, copy_rate), threads};
}

void PaceMeter::sample() {
  multiply_add<16>(kPaceRounds / 4);  // The thread has just woken.
  const Nanos begin = now();
  multiply_add<16>(kPaceRounds);
  samples_.resize(std::min(taken_ + 1, kPaceSamples));
  samples_[taken_++ % kPaceSamples] = static_cast<double>(now() - begin);
}

std::optional<Nanos> PaceMeter::pace() const {
  if (taken_ < kFewestPaceSamples) return std::nullopt;
  return static_cast<Nanos>(median(samples_));
}

}  // namespace layerwatt
