// The costs of kernels and operators by owner, and the shares that follow from them.
#include <unordered_map>

#include "base/statistics.hpp"
#include "trace/resolved_trace.hpp"

namespace layerwatt::trace {
namespace {

/// Finds the table's row for an owner and a name, or adds it.
class OperationRows {
 public:
  OperationRows(const Trace& trace, CostTable& table) : trace_{&trace}, table_{&table} {}

  std::size_t find(OperationCost::Kind kind, Site owner, NameId name) {
    auto& rows = rows_[static_cast<std::size_t>(kind)];
    const auto [row, fresh] = rows.try_emplace(key_of(owner, name), table_->operations.size());
    if (fresh) {
      const auto [place, unnamed] = names_.try_emplace(name, table_->operation_names.size());
      if (unnamed) table_->operation_names.push_back(trace_->names[name]);
      table_->operations.push_back({kind, owner, place->second});
    }
    return row->second;
  }
  [[nodiscard]] std::optional<std::size_t> known(OperationCost::Kind kind, Site owner,
                                                 NameId name) const {
    const auto& rows = rows_[static_cast<std::size_t>(kind)];
    const auto row = rows.find(key_of(owner, name));
    return row == rows.end() ? std::nullopt : std::optional{row->second};
  }
  OperationCost& operator[](std::size_t row) { return table_->operations[row]; }

 private:
  static std::uint64_t key_of(Site owner, NameId name) {
    return (std::uint64_t{owner.index()} << 32U) | name;
  }

  const Trace* trace_;
  CostTable* table_;
  std::array<std::unordered_map<std::uint64_t, std::size_t>, 2> rows_;  // By kind.
  std::unordered_map<NameId, std::uint32_t> names_;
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

class OperatorReader {
 public:
  OperatorReader(OperationRows& rows, bool has_device) : rows_{&rows}, has_device_{has_device} {}

  void add(const ResolvedTrace& resolved, std::size_t process_index) {
    const ProcessSteps& steps = resolved.steps[process_index];
    settled_ = steps.settled();
    resolved.walk_operators(process_index, *this);
  }

  void open(const TraceEvent& event, TimeRange range, Site site) {
    const std::size_t row = rows_->find(OperationCost::Kind::host_operator, site, event.name);
    OperationCost& cost = (*rows_)[row];
    if (has_device_ && !cost.device_nanos) cost.device_nanos = 0;
    // An operator that redispatches to itself is one call.
    if (open_.empty() || open_.back().event->name != event.name) ++cost.calls;
    if (!open_.empty()) open_.back().self -= range.length();
    open_.push_back({&event, row, range.length()});
  }

  void close(TimeRange /*range*/) {
    const auto [event, row, self, launched] = open_.back();
    open_.pop_back();
    (*rows_)[row].host_nanos += static_cast<double>(self);
    if (open_.empty()) placed.add(launched, 1);
    if (!open_.empty() && launched) open_.back().launched = true;
    // Outside its steps, every job makes its variables eagerly.
    const auto step = std::ranges::upper_bound(settled_, event->begin, {}, &TimeRange::end);
    if (!event->background && step != settled_.end() && step->begin <= event->begin) {
      eager_on_host.add(event->eager, static_cast<double>(self));
    }
  }

  void add_work(const TraceEvent& work, Site /*site*/) {
    if (open_.empty()) return;
    Open& inner = open_.back();
    const auto length = static_cast<double>(work.length);
    accumulate((*rows_)[inner.row].device_nanos, {length});
    inner.launched = true;
    if (work.role != TraceRole::kernel) return;
    if (inner.event->eager && !work.eager) eager_on_device += length;
    if (inner.event->half && !work.half) half_on_device += length;
  }

  Ratio eager_on_host;
  Ratio placed;
  double eager_on_device = 0;  ///< What kernels inherit from their operators, as below.
  double half_on_device = 0;

 private:
  struct Open {
    const TraceEvent* event;
    std::size_t row;
    Nanos self;
    bool launched = false;
  };

  OperationRows* rows_;
  bool has_device_;
  std::vector<Open> open_;
  std::span<const TimeRange> settled_;
};

}  // namespace

void tabulate_operations(const ResolvedTrace& resolved, const KernelJoules& joules,
                         const OperatorMacs& macs, ProcessCosts& costs) {
  TraceSummary& summary = costs.trace;
  summary.framework = resolved.trace.framework;
  OperationRows rows{resolved.trace, costs.table};
  OperatorReader counted{rows, resolved.has_device_work()};
  for (std::size_t i = 0; i < resolved.trace.processes.size(); ++i) counted.add(resolved, i);

  Ratio half{counted.half_on_device};
  Ratio eager{counted.eager_on_device};
  resolved.each_on_device([&](const TraceEvent& event, Site owner) {
    if (!event.is_kernel()) return;
    const auto length = static_cast<double>(event.length);
    OperationCost& cost = rows[rows.find(OperationCost::Kind::kernel, owner, event.name)];
    ++cost.calls;
    accumulate(cost.device_nanos, {length});
    if (event.role != TraceRole::kernel) return;
    half.add(event.half, length);
    eager.add(event.eager, length);
  });
  for (const auto& [key, value] : joules) {
    if (const auto row = rows.known(OperationCost::Kind::kernel, Site::at(key.first), key.second)) {
      rows[*row].joules = value;
    }
  }
  for (const auto& [key, calls] : macs) {
    OperationCost& cost =
        rows[rows.find(OperationCost::Kind::host_operator, Site::at(key.first), key.second)];
    cost.macs = calls.macs;
    cost.mac_nanos = calls.nanos;
    cost.macs_complete = calls.complete;
  }

  summary.half_share = half.share();
  summary.device_share = counted.placed.share();
  // PyTorch is eager by design, and JAX never is.
  if (summary.framework == "tensorflow") {
    summary.eager_share = (eager.whole > 0 ? eager : counted.eager_on_host).share();
  }
}

}  // namespace layerwatt::trace
