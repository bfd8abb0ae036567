#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <set>

#include "analysis/activity.hpp"
#include "analysis/device_view.hpp"
#include "ranks/merge.hpp"

namespace layerwatt::ranks {
namespace {

constexpr double kLeastWait = 0.1;  // Of the others' time. Less is the ordinary jitter of a host.
constexpr std::uint32_t kMostRanks = 1U << 17U;
constexpr std::size_t kRanksNamed = 8;

/// A rank's time in collectives.
struct Waits {
  std::uint32_t rank = 0;
  double seconds = 0;
  std::optional<double> joules;
  double settled = 0;  ///< The seconds that fall after the warm-up.
  double period = 0;   ///< What those are a part of.
};

/// A host only queues a device's collectives, so there the device's clock times them.
std::optional<Waits> waits_of(const Analysed& worker) {
  const Profile& profile = *worker.profile;
  const Timelines timelines{worker.analysis->run()};
  if (timelines.devices().empty() && worker.process->info().unseen.collectives) return std::nullopt;
  Waits waits{.rank = worker.process->member.rank.value_or(0), .period = profile.seconds};
  const auto row = std::ranges::find(profile.outside, Activity::collective, &Outside::activity);
  if (row == profile.outside.end()) return waits;
  waits.settled = waits.seconds = row->cost.seconds;
  if (row->cost.energy) waits.joules = row->cost.energy->joules;
  for (const auto& [device, view] : timelines.devices()) {
    std::vector<std::string> about_steps;
    const SiteUse use =
        survey_activity(view, about_steps).sites[Site{Activity::collective}.index()];
    waits.settled = waits.seconds = std::max(waits.seconds, use.wall_seconds);
  }
  const Steps& steps = profile.steps;
  if (timelines.devices().empty() && steps.count > 1 && steps.breakdown) {
    const auto count = static_cast<double>(steps.count - steps.warmup);
    waits.settled = count * steps.breakdown->collectives.value_or(0);
    waits.period = count * steps.mean_seconds.value_or(0);
  }
  return waits;
}

/// The rank that comes last to a collective spends least in it, and that least is the transfer.
std::optional<Straggler> find_straggler(std::vector<Waits> all) {
  std::erase_if(all, [](const Waits& one) { return one.seconds <= 0 || one.period <= 0; });
  if (all.size() < 2) return std::nullopt;
  const auto part = [](const Waits& one) { return one.settled / one.period; };
  std::ranges::stable_sort(all, {}, part);
  const double transfer = part(all.front());
  if (part(all[all.size() / 2]) - transfer < kLeastWait) return std::nullopt;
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
      "Rank{} {}{}", ranks.size() > 1 ? "s" : "", fmt::join(named, ", "),
      named.size() < ranks.size() ? fmt::format(" and {} more", ranks.size() - named.size()) : "");
}

void add_absent(std::span<const Analysed> workers, Profile& job) {
  std::set<std::uint32_t> present;
  std::vector<std::uint32_t> killed;
  std::uint32_t size = 0;
  for (const Analysed& worker : workers) {
    const Membership& member = worker.process->member;
    size = std::max(size, std::min(member.world_size.value_or(0), kMostRanks));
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
    job.warnings.push_back(fmt::format(
        "{} of {} {} missing, so the layers' calls are too low. The part of a counter that a "
        "missing rank shared went to the others, and its own are left out. Give the folders of "
        "all hosts.",
        name_ranks(missing), size, missing.size() > 1 ? "are" : "is"));
  }
  if (!killed.empty()) {
    job.warnings.push_back(
        fmt::format("{} did not finish: killed, or still running. What was written is counted.",
                    name_ranks(killed)));
  }
}

}  // namespace

void list_ranks(std::span<const Analysed> workers, Profile& job) {
  std::map<std::pair<std::string, std::uint32_t>, std::vector<Waits>> attempts;
  for (const Analysed& worker : workers) {
    const auto& [run, path, member] = *worker.process;
    const Profile& profile = *worker.profile;
    const std::optional<Waits> waits = waits_of(worker);
    Rank row{member.rank,         run->info().host,
             run->info().pid,     run->info().cut_short ? "killed" : "complete",
             profile.steps.count, profile.seconds};
    if (waits) row.collective_seconds = waits->seconds;
    if (profile.energy) row.joules = profile.energy->joules;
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
