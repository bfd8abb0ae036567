// The tables of kernels and operators, and the shares that follow from them.
#include <map>
#include <unordered_map>

#include "analysis/layer_tree.hpp"
#include "trace/study.hpp"
#include "trace/walk.hpp"

namespace layerwatt::trace {
namespace {

/// Times are nanoseconds, whose sums a double holds exactly.
struct Tally {
  std::uint64_t calls = 0;
  double host = 0;
  double device = 0;
};

struct Ratio {
  double part = 0;
  double whole = 0;

  void add(bool counts, double amount) {
    part += counts ? amount : 0;
    whole += amount;
  }
  [[nodiscard]] std::optional<double> share() const {
    return whole > 0 ? std::optional{std::clamp(part / whole, 0.0, 1.0)} : std::nullopt;
  }
};

class OperatorTally {
 public:
  void add(const Study& study, std::size_t process_index) {
    const TraceProcess& process = study.trace.processes[process_index];
    const ProcessSteps& steps = study.steps[process_index];
    settled_from_ = steps.warmup > 0 ? steps.settled().front().begin : 0;
    const std::vector<Launch>& launches = study.launches[process_index];
    auto launch = launches.begin();
    for (std::uint32_t track = 0; track < process.tracks.size(); ++track) {
      if (process.tracks[track].device) continue;
      const TraceEvents& events = process.tracks[track].events;
      const auto enter = [&](std::size_t index, TimeRange range, bool) {
        const Place place{track, static_cast<std::uint32_t>(index)};
        for (; launch != launches.end() && launch->call == place; ++launch) {
          add_work(event_at(process, launch->work));
        }
        if (events[index].role != TraceRole::operation) return false;
        open(events[index], range, study.owners.sites[process_index][track][index]);
        return true;
      };
      walk_nested(events, false, enter, [&](bool opened, TimeRange) {
        if (opened) close();
      });
    }
  }

  std::unordered_map<std::uint64_t, Tally> tallies;  ///< By layer and name, in two halves.
  Ratio eager_on_host;
  Ratio placed;
  double eager_on_device = 0;  ///< What kernels inherit from their operators, as below.
  double half_on_device = 0;

 private:
  struct Open {
    const TraceEvent* event;
    Tally* tally;
    Nanos self;
    bool launched = false;
  };

  void open(const TraceEvent& event, TimeRange range, Site site) {
    const LayerId layer = site.is_layer() ? site.layer() : kNoLayer;
    Tally& tally = tallies[(std::uint64_t{layer} << 32U) | event.name];
    // An operator that redispatches to itself is one call.
    if (open_.empty() || open_.back().event->name != event.name) ++tally.calls;
    if (!open_.empty()) open_.back().self -= range.length();
    open_.push_back({&event, &tally, range.length()});
  }

  void close() {
    const auto [event, tally, self, launched] = open_.back();
    open_.pop_back();
    tally->host += static_cast<double>(self);
    if (open_.empty()) placed.add(launched, 1);
    if (!open_.empty() && launched) open_.back().launched = true;
    if (!event->background && event->begin >= settled_from_) {
      eager_on_host.add(event->eager, static_cast<double>(self));
    }
  }

  void add_work(const TraceEvent& work) {
    if (open_.empty()) return;
    Open& inner = open_.back();
    const auto length = static_cast<double>(work.length);
    inner.tally->device += length;
    inner.launched = true;
    if (work.role != TraceRole::kernel) return;
    if (inner.event->eager && !work.eager) eager_on_device += length;
    if (inner.event->half && !work.half) half_on_device += length;
  }

  std::vector<Open> open_;
  Nanos settled_from_ = 0;
};

std::vector<Operator> rank_operators(const Study& study, const std::map<NameId, Tally>& tallies) {
  const bool device = study.has_device_work();
  std::vector<Operator> rows;
  rows.reserve(tallies.size());
  for (const auto& [name, tally] : tallies) {
    rows.push_back({study.trace.names[name], tally.calls, tally.host / 1e9,
                    device ? std::optional{tally.device / 1e9} : std::nullopt});
  }
  std::ranges::sort(rows, [](const Operator& a, const Operator& b) {
    return std::tie(b.device_seconds, b.self_seconds, a.name) <
           std::tie(a.device_seconds, a.self_seconds, b.name);
  });
  return rows;
}

void list_operators(const Study& study, const OperatorTally& counted, Operations& operations) {
  std::map<NameId, Tally> all;
  std::map<LayerId, std::map<NameId, Tally>> by_layer;
  for (const auto& [key, tally] : counted.tallies) {
    Tally& sum = all[static_cast<NameId>(key)];
    sum = {sum.calls + tally.calls, sum.host + tally.host, sum.device + tally.device};
    by_layer[static_cast<LayerId>(key >> 32U)][static_cast<NameId>(key)] = tally;
  }
  operations.operators = rank_operators(study, all);
  const LayerTree tree{study.owners.layers};
  for (const LayerId layer : tree.order) {
    if (!by_layer.contains(layer)) continue;
    operations.by_layer.push_back({tree.nodes[layer].name, rank_operators(study, by_layer[layer])});
  }
}

}  // namespace

void tabulate_operations(const Study& study, Operations& operations) {
  operations.framework = study.trace.framework;
  OperatorTally counted;
  for (std::size_t i = 0; i < study.trace.processes.size(); ++i) counted.add(study, i);
  list_operators(study, counted, operations);

  std::vector<Tally> kernels(study.trace.names.size());
  Ratio half{counted.half_on_device};
  Ratio eager{counted.eager_on_device};
  study.each_on_device([&](const TraceEvent& event, Site) {
    if (!event.is_kernel()) return;
    const auto length = static_cast<double>(event.length);
    ++kernels[event.name].calls;
    kernels[event.name].device += length;
    if (event.role != TraceRole::kernel) return;
    half.add(event.half, length);
    eager.add(event.eager, length);
  });
  for (std::size_t name = 0; name < kernels.size(); ++name) {
    const Tally& tally = kernels[name];
    if (tally.calls == 0) continue;
    operations.kernels.push_back({study.trace.names[name], tally.calls, tally.device / 1e9});
  }
  std::ranges::sort(operations.kernels, [](const Kernel& a, const Kernel& b) {
    return std::tie(b.seconds, a.name) < std::tie(a.seconds, b.name);
  });

  operations.half_share = half.share();
  operations.device_share = counted.placed.share();
  // PyTorch is eager by design, and JAX never is.
  if (operations.framework == "tensorflow") {
    operations.eager_share = (eager.whole > 0 ? eager : counted.eager_on_host).share();
  }
}

}  // namespace layerwatt::trace
