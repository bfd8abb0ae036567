// Lists a job's ranks, including missing ones, and finds the straggler.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <set>

#include "ranks/merge.hpp"

namespace layerwatt::ranks {
namespace {

constexpr double kMinWait = 0.1;  // Of the others' time. Less is the ordinary jitter of a host.
constexpr std::uint32_t kMaxRanks = 1U << 17U;
constexpr std::size_t kRanksNamed = 8;

/// A rank's time in collectives.
struct Waits {
  std::uint32_t rank = 0;
  double seconds = 0;
  std::optional<double> joules;
  double settled = 0;  ///< The seconds that fall after the warm-up.
  double period = 0;   ///< What those are a part of.
};

/// The host only queues a device's collectives, so use the device's time where it is known.
std::optional<Waits> waits_of(const ProcessSummary& worker) {
  const RunSummary& summary = worker.summary;
  const auto& on_device = worker.device_collective_seconds;
  if (!on_device && worker.process->info().unseen.collectives) return std::nullopt;
  Waits waits{.rank = worker.process->member.rank.value_or(0), .period = summary.seconds};
  waits.settled = waits.seconds = std::max(worker.collectives.seconds, on_device.value_or(0));
  if (worker.collectives.energy) waits.joules = worker.collectives.energy->joules;
  const Steps& steps = summary.steps;
  if (!on_device && steps.count > 1 && steps.breakdown) {
    const auto count = static_cast<double>(steps.count - steps.warmup);
    waits.settled = count * steps.breakdown->collectives.value_or(0);
    waits.period = count * steps.mean_seconds.value_or(0);
  }
  return waits;
}

/// The straggler arrives last at each collective, so it spends the least time there. Its time is
/// taken as the transfer itself, and the other ranks' excess as waiting.
std::optional<Straggler> find_straggler(std::vector<Waits> all) {
  std::erase_if(all, [](const Waits& one) { return one.seconds <= 0 || one.period <= 0; });
  if (all.size() < 2) return std::nullopt;
  const auto part = [](const Waits& one) { return one.settled / one.period; };
  std::ranges::stable_sort(all, {}, part);
  const double transfer = part(all.front());
  if (part(all[all.size() / 2]) - transfer < kMinWait) return std::nullopt;
  Straggler straggler{.rank = all.front().rank, .waiting_joules = 0};
  for (const Waits& one : std::span{all}.subspan(1)) {
    const double seconds = (part(one) - transfer) * one.period;
    straggler.waiting_seconds += seconds;
    straggler.waiting_joules =
        straggler.waiting_joules && one.joules
            ? std::optional{*straggler.waiting_joules + (*one.joules * seconds / one.seconds)}
            : std::nullopt;
  }
  return straggler;
}

std::string name_ranks(const std::vector<std::uint32_t>& ranks) {
  const std::span named{ranks.data(), std::min(ranks.size(), kRanksNamed)};
  return fmt::format(
      "{}{}", fmt::join(named, ", "),
      named.size() < ranks.size() ? fmt::format(" and {} more", ranks.size() - named.size()) : "");
}

void add_absent(std::span<const ProcessSummary> workers, RunSummary& job) {
  std::set<std::uint32_t> present;
  std::vector<std::uint32_t> killed;
  std::uint32_t size = 0;
  for (const ProcessSummary& worker : workers) {
    const Membership& member = worker.process->member;
    size = std::max(size, std::min(member.world_size.value_or(0), kMaxRanks));
    if (!member.rank) continue;
    present.insert(*member.rank);
    if (worker.process->info().cut_short) killed.push_back(*member.rank);
  }
  std::vector<std::uint32_t> missing;
  for (std::uint32_t rank = 0; rank < size; ++rank) {
    if (present.contains(rank)) continue;
    missing.push_back(rank);
    job.ranks.push_back({.rank = rank, .status = "missing"});
  }
  if (!missing.empty()) {
    job.warnings.push_back({Code::ranks_missing, missing.size(), name_ranks(missing), size});
  }
  if (!killed.empty()) {
    job.warnings.push_back({Code::ranks_unfinished, killed.size(), name_ranks(killed)});
  }
}

}  // namespace

void list_ranks(std::span<const ProcessSummary> workers, RunSummary& job) {
  std::map<std::pair<std::string, std::uint32_t>, std::vector<Waits>> attempts;
  for (const ProcessSummary& worker : workers) {
    const auto& [run, path, member] = *worker.process;
    const RunSummary& summary = worker.summary;
    const std::optional<Waits> waits = waits_of(worker);
    Rank row{member.rank,         run->info().host,
             run->info().pid,     run->info().cut_short ? "killed" : "complete",
             summary.steps.count, summary.seconds};
    if (waits) row.collective_seconds = waits->seconds;
    if (summary.energy) row.joules = summary.energy->joules;
    if (row.joules && job.energy && job.energy->joules > 0) {
      row.share = *row.joules / job.energy->joules;
    }
    job.ranks.push_back(std::move(row));
    if (waits && member.rank) attempts[{member.job, member.restart}].push_back(*waits);
  }
  for (const auto& [attempt, waits] : attempts) {
    const auto found = find_straggler(waits);
    if (found && (!job.straggler || found->waiting_seconds > job.straggler->waiting_seconds)) {
      job.straggler = found;
    }
  }
  add_absent(workers, job);
  std::ranges::stable_sort(job.ranks, {},
                           [](const Rank& row) { return row.rank.value_or(UINT32_MAX); });
  if (job.ranks.size() == 1) job.ranks.clear();
}

}  // namespace layerwatt::ranks
