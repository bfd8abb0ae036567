#include <fmt/format.h>

#include <map>
#include <set>

#include "analysis/sharing.hpp"
#include "ranks/merge.hpp"
#include "ranks/sums.hpp"

namespace layerwatt::ranks {
namespace {

/// One physical counter, or one host's CPU time.
struct Account {
  Domain domain;
  std::string host_name;
  std::string method;
  std::optional<double> workers;
  std::optional<Energy> launchers;  ///< It includes the workers'.
};

class Ledger {
 public:
  void take(const Analysed& one) {
    const RunInfo& info = one.analysis->run().info();
    const Profile& profile = *one.profile;
    const std::string host = host_key(one.process->info());
    const std::vector<Tariff>& tariffs = one.analysis->tariffs();
    if (profile.source == Source::measured && !one.process->member.launcher) measured_.insert(host);
    // A launcher's estimate is no use where the device that does the work has a sensor.
    const bool left_out = one.process->member.launcher && profile.source == Source::estimated &&
                          measured_.contains(host);
    for (std::size_t i = 0; i < profile.domains.size() && !left_out; ++i) {
      const Domain& domain = profile.domains[i];
      const std::string key = i < tariffs.size() ? counter_key(info, tariffs[i].feed.meter.counter)
                                                 : host + "\ndead " + domain.name;
      const auto [place, fresh] = places_.try_emplace(key, accounts_.size());
      if (fresh) accounts_.push_back({domain, one.process->info().host, profile.method});
      Account& account = accounts_[place->second];
      if (!one.process->member.launcher) {
        accumulate(account.workers, domain.joules);
      } else if (profile.energy && domain.joules && *domain.joules > 0) {
        const auto [joules, low, high] = *profile.energy;
        const double part = *domain.joules / joules;
        accumulate(account.launchers, Energy{*domain.joules, part * low, part * high});
        account.method = profile.method;
      }
    }
  }

  [[nodiscard]] std::vector<Account>& accounts() { return accounts_; }

 private:
  std::vector<Account> accounts_;
  std::map<std::string, std::size_t> places_;
  std::set<std::string> measured_;
};

/// What the launchers saw beyond the workers: starting up, loading data, and other programs.
std::optional<Energy> beyond_workers(const Account& account) {
  if (!account.launchers) return std::nullopt;
  const auto [joules, low, high] = *account.launchers;
  const double part = std::max(0.0, 1 - (account.workers.value_or(0) / joules));
  return Energy{part * joules, part * low, part * high};
}

/// Summed over the hosts.
double seconds_without_workers(std::span<const Analysed> all) {
  std::map<std::string, std::map<Nanos, std::pair<int, int>>> hosts;
  for (const Analysed& one : all) {
    const RunInfo& info = one.process->info();
    auto& changes = hosts[host_key(info)];
    for (const auto& [time, more] : {std::pair{info.range.begin, 1}, {info.range.end, -1}}) {
      (one.process->member.launcher ? changes[time].first : changes[time].second) += more;
    }
  }
  double seconds = 0;
  for (const auto& [host, changes] : hosts) {
    int launchers = 0;
    int workers = 0;
    Nanos last = 0;
    for (const auto& [time, more] : changes) {
      if (launchers > 0 && workers == 0) seconds += to_seconds(time - last);
      launchers += more.first;
      workers += more.second;
      last = time;
    }
  }
  return seconds;
}

void describe_sources(std::span<const Account> accounts, Profile& job) {
  std::map<Source, double> joules;
  std::map<Source, std::string> methods;
  for (const Account& account : accounts) {
    if (!account.domain.joules) continue;
    joules[account.domain.source] += *account.domain.joules;
    methods.try_emplace(account.domain.source, account.method);
  }
  for (auto& [source, method] : methods) {
    constexpr std::string_view kOne = "this process's";
    if (const auto at = method.find(kOne); at != std::string::npos) {
      method.replace(at, kOne.size(), "the processes'");
    }
    job.source = job.source == Source::none ? source : Source::mixed;
    job.method += (job.method.empty() ? "" : " Elsewhere: ") + method;
  }
  if (job.source == Source::mixed) {
    job.warnings.push_back(fmt::format(
        "The energy is mixed: {:.4g} J were measured, and {:.4g} J are an estimate for processes "
        "with no sensor. The domains keep them apart; every other figure adds them.",
        joules[Source::measured], joules[Source::estimated]));
  }
}

void warn_of_doubts(std::span<const Analysed> all, Profile& job) {
  std::map<std::string, std::string> names;  // By boot.
  std::set<std::string> warnings;
  for (const Analysed& one : all) {
    const RunInfo& info = one.process->info();
    if (job.energy && !one.profile->energy && !one.process->member.launcher) {
      warnings.insert("The energy of some processes is unknown, and is missing from every figure.");
    }
    const auto is_processor = [](const Domain& domain) {
      return domain.part != Part::gpu && domain.source == Source::measured;
    };
    if (info.member.boot_id.empty() || std::ranges::none_of(one.profile->domains, is_processor) ||
        names.try_emplace(info.member.boot_id, info.host).first->second == info.host) {
      continue;
    }
    warnings.insert(
        "Hosts of different names share a kernel, as containers do. If they read the same "
        "processor, it counts once for each name; give them one host name.");
  }
  job.warnings.insert(job.warnings.end(), warnings.begin(), warnings.end());
}

}  // namespace

void sum_energy(std::span<const Analysed> all, Profile& job) {
  Ledger ledger;
  std::set<std::string> hosts;
  for (const Analysed& one : all) {
    ledger.take(one);
    hosts.insert(one.process->info().host);
    if (!one.process->member.launcher) accumulate(job.energy, one.profile->energy);
  }
  Cost beyond{.seconds = seconds_without_workers(all)};
  for (Account& account : ledger.accounts()) {
    const std::optional<Energy> more = beyond_workers(account);
    accumulate(beyond.energy, more);
    account.domain.joules = account.workers;
    if (more) account.domain.joules = account.workers.value_or(0) + more->joules;
    if (hosts.size() > 1) account.domain.name = account.host_name + ": " + account.domain.name;
    job.domains.push_back(account.domain);
  }
  if (beyond.seconds > 0 || beyond.energy) accumulate(outside_cost(job, Activity::other), beyond);
  accumulate(job.energy, beyond.energy);
  describe_sources(ledger.accounts(), job);
  if (job.method.empty()) job.method = all.front().profile->method;
  warn_of_doubts(all, job);
}

}  // namespace layerwatt::ranks
