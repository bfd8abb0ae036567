// Operators nest, as `linear` calls `addmm`. The outermost one that has a rule counts, and those
// inside it are passed over. One without a rule counts only if nothing inside it did.
#include "trace/work.hpp"

#include <unordered_map>

#include "base/error.hpp"
#include "base/words.hpp"
#include "count/rules.hpp"
#include "trace/traced_call.hpp"

namespace layerwatt::trace {
namespace {

using count::Rule;

/// Applies the rules, once for each operator and list of arguments.
class Counter {
 public:
  struct Operator {
    Rule rule;
    bool whole = false;   ///< Its rule covers the operators inside it.
    bool marker = false;  ///< It only wraps operators, as a node of autograd does.
  };

  explicit Counter(const Trace& trace) : trace_{&trace}, operators_(trace.names.size()) {}

  const Operator& operator_of(NameId id) {
    if (operators_[id]) return *operators_[id];
    const std::string& name = trace_->names[id];
    const Rule own = count::find_rule(name, count::Hint::none);
    // Torch breaks up `linear` and `matmul`, and the parts are what runs.
    const bool composite = own.kind == Rule::Kind::product && !count::has_formula(name);
    return operators_[id].emplace(Operator{
        .rule = own.kind == Rule::Kind::none ? count::find_rule(name, hint_for(name)) : own,
        .whole = own.kind != Rule::Kind::none && !composite,
        .marker = !contains_any(name, {"::"}) || contains_any(name, {"autograd::", " "})});
  }

  /// Empty if it cannot be counted.
  std::optional<WorkCount> count(const TraceEvent& event) {
    const Rule& rule = operator_of(event.name).rule;
    const auto [known, fresh] =
        counts_.try_emplace((std::uint64_t{event.name} << 32U) | event.scope);
    if (!fresh) return known->second;
    const std::string& name = trace_->names[event.name];
    try {
      known->second = count::apply(rule, traced_call(name, trace_->arguments[event.scope]));
    } catch (const Error&) {
      return std::nullopt;  // Its shapes overflow, so they are damaged.
    }
    // These MACs depend on which tensors need a gradient, which a trace does not say.
    if (known->second && name.ends_with("backward") && contains_any(name, {"rnn", "lstm"})) {
      known->second->estimated = true;
    }
    return known->second;
  }

 private:
  const Trace* trace_;
  std::vector<std::optional<Operator>> operators_;  // By name.
  std::unordered_map<std::uint64_t, std::optional<WorkCount>> counts_;
};

class WorkReader {
 public:
  explicit WorkReader(const ResolvedTrace& resolved)
      : resolved_{&resolved}, counter_{resolved.trace}, on_device_{resolved.has_device_work()} {
    work_.sites.resize(Site::count(resolved.owners.layers.size()), {.complete = true});
  }

  TraceWork read() && {
    for (std::size_t i = 0; i < resolved_->trace.processes.size(); ++i) {
      graphs_ = &resolved_->graphs[i];
      resolved_->walk_operators(i, *this);
    }
    return std::move(work_);
  }

  void open(const TraceEvent& event, TimeRange /*range*/, Site site) {
    const bool covered = !open_.empty() && (open_.back().covered ||
                                            counter_.operator_of(open_.back().event->name).whole);
    open_.push_back({&event, site, covered});
  }

  void add_work(const TraceEvent& work, Site site) {
    if (work.role != TraceRole::kernel) return;
    // A kernel that no operator of this layer launched, as in a graph's replay, has no shapes.
    if (open_.empty() || open_.back().site != site) {
      work_.sites[site.index()].complete = false;
      return;
    }
    open_.back().device_nanos += static_cast<double>(work.length);
    open_.back().own_kernels = true;
  }

  void close(TimeRange range) {
    const Open call = open_.back();
    open_.pop_back();
    const bool counted = !call.covered && settle(call, range);
    if (open_.empty()) return;
    open_.back().device_nanos += call.device_nanos;
    open_.back().counted_inside = open_.back().counted_inside || counted || call.counted_inside;
  }

 private:
  struct Open {
    const TraceEvent* event;
    Site site;
    bool covered = false;  ///< By the rule of an operator around it.
    bool counted_inside = false;
    bool own_kernels = false;
    double device_nanos = 0;
  };

  /// Adds a finished call's own work to its owner's. False if it has none.
  bool settle(const Open& call, TimeRange range) {
    const auto& [rule, whole, marker] = counter_.operator_of(call.event->name);
    if (rule.kind == Rule::Kind::free) return false;
    Work& sum = work_.sites[call.site.index()];
    if (rule.kind == Rule::Kind::none) {
      const bool hides_work = call.own_kernels || (!on_device_ && !marker && !call.counted_inside);
      if (hides_work) sum.complete = false;
      return hides_work;
    }
    if (!whole && call.counted_inside) return false;
    const auto known = counter_.count(*call.event);
    const WorkCount count = known.value_or(WorkCount{});
    const auto runs = static_cast<double>(graphs_->runs_at(call.event->begin));
    const double macs = runs * static_cast<double>(count.macs);
    sum.add({.macs = macs,
             .elementwise = runs * static_cast<double>(count.elementwise),
             .complete = known.has_value(),
             .estimated = count.estimated});
    if (rule.kind == Rule::Kind::product && runs > 0) {
      CountedCalls& product = work_.products[{call.site.index(), call.event->name}];
      product.macs += macs;
      // An operator that launched nothing ran on the host.
      const bool launched = call.device_nanos > 0;
      product.nanos += launched ? call.device_nanos : runs * static_cast<double>(range.length());
      product.complete = product.complete && known && !count.estimated;
    }
    return true;
  }

  const ResolvedTrace* resolved_;
  const ProcessGraphs* graphs_ = nullptr;
  Counter counter_;
  bool on_device_;
  TraceWork work_;
  std::vector<Open> open_;
};

}  // namespace

std::optional<TraceWork> count_work(const ResolvedTrace& resolved) {
  if (resolved.trace.arguments.empty()) return std::nullopt;
  return WorkReader{resolved}.read();
}

}  // namespace layerwatt::trace
