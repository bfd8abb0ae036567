#include "capture/operator_counter.hpp"

#include <algorithm>
#include <exception>

#include "capture/value_reader.hpp"
#include "count/unseen_work.hpp"

namespace layerwatt::capture {
namespace {

using v1::detail::Nature;
using v1::detail::Sizes;
using v1::detail::Wrapping;
using Traffic = count::Rule::Traffic;
using RuleKind = count::Rule::Kind;

constexpr std::uint64_t kSpread = 0x9E3779B97F4A7C15U;
// Turning the reports off and on again costs about as much as this many of them.
constexpr std::uint32_t kCallsWorthMuting = 2;

count::Hint hint_of(Nature nature) {
  if (nature == Nature::view) return count::Hint::view;
  return nature == Nature::pointwise ? count::Hint::pointwise : count::Hint::none;
}

std::uint64_t bytes_moved(Traffic traffic, const Sizes& arguments, const Sizes& results) {
  if (traffic == Traffic::copy) return 2 * results.bytes;
  if (traffic == Traffic::scatter) return 2 * (arguments.bytes - arguments.largest_bytes);
  return arguments.bytes + results.bytes;  // Those that do not count have not been read.
}

}  // namespace

/// Null for an annotation.
Overload* OperatorCounter::overload_of(const Call& call) {
  static Overload function{.nature = Nature::function};
  const char* const name = call.name();
  auto& [address, recent] = recent_[(reinterpret_cast<std::uintptr_t>(name) * kSpread) >> 58U];
  if (address == name) return recent;
  // A library's operator can be unregistered, and its name's address then go to another.
  auto known = overloads_.find(name);
  if (known == overloads_.end() || known->second.name != name) {
    Nature nature = call.nature();
    if (nature == Nature::note) return nullptr;
    if (nature == Nature::function) return &function;
    const bool allocates = count::UnseenWork::allocates(name);
    // Handing a tensor to NumPy must be heard of, though it calls nothing.
    if (allocates && nature == Nature::composite) nature = Nature::view;
    const Overload overload{name,
                            nature,
                            count::find_rule(name, hint_of(nature)),
                            user_rules_ != nullptr && user_rules_->contains(name),
                            allocates,
                            std::string_view{name}.starts_with("aten::")};
    known = overloads_.insert_or_assign(name, overload).first;
  }
  if (!known->second.is_built_in) return &known->second;
  address = name;
  return recent = &known->second;
}

const Overload* OperatorCounter::begin(const Call& call, bool with_values) {
  Overload* const overload = overload_of(call);
  if (overload == nullptr) return nullptr;
  if (overload->nature == Nature::function) {
    open_.push_back({call.id(), overload, Part::function});
    ++functions_;
    return nullptr;
  }
  const RuleKind rule = overload->rule.kind;
  const bool is_view = overload->nature == Nature::view && rule == RuleKind::free;
  if (is_view && !with_values && !overload->allocates && !overload->has_user_rule) return nullptr;
  const bool is_composite = overload->nature == Nature::composite && !overload->has_user_rule;
  if (is_composite && rule != RuleKind::product && rule != RuleKind::elementwise) return nullptr;

  Part part = Part::whole;
  const Wrapping wrapping = call.wrapping();
  if (wrapping == Wrapping::intercepted) return nullptr;
  if (wrapping == Wrapping::fake) {
    part = Part::ignored;
  } else if (wrapping == Wrapping::wrapped || (is_composite && rule == RuleKind::elementwise)) {
    part = Part::fallback;
  } else if (is_composite && wrapping == Wrapping::none) {
    return nullptr;
  } else if (rule == RuleKind::none && !overload->has_user_rule && !overload->is_built_in) {
    part = Part::unknown;
  }

  Open& opened = open_.emplace_back(call.id(), overload, part);
  covered_ = part == Part::whole || part == Part::ignored;
  muted_ = covered_ && overload->inner_calls >= kCallsWorthMuting;
  inner_calls_ = 0;
  if (part == Part::ignored) return nullptr;
  opened.products_before = products_;
  opened.counted_before = counted_;
  opened.with_values = with_values || rule == RuleKind::product || overload->allocates ||
                       overload->has_user_rule || wrapping == Wrapping::ragged;
  if (opened.with_values) {
    ValueReader reader;
    call.arguments(reader);
    opened.arguments = std::move(reader.values);
  }
  const Traffic traffic = overload->rule.traffic;
  if (traffic == Traffic::all || traffic == Traffic::scatter) opened.sizes = call.argument_sizes();
  if (opened.with_values || traffic != Traffic::none) call.keep_results();
  return overload;
}

std::optional<CountedOperator> OperatorCounter::end(const Call& call) {
  Open closed = std::move(open_.back());
  open_.pop_back();
  if (covered_ && !muted_) closed.overload->inner_calls = inner_calls_;
  covered_ = muted_ = false;
  if (closed.part == Part::function) --functions_;
  if (closed.part == Part::function || closed.part == Part::ignored) return std::nullopt;

  const Overload& overload = *closed.overload;
  const bool is_product = overload.rule.kind == RuleKind::product;
  const bool was_counted_inside =
      is_product ? products_ > closed.products_before : counted_ > closed.counted_before;
  if (closed.part == Part::fallback && was_counted_inside) return std::nullopt;
  if (std::uncaught_exceptions() > 0) return std::nullopt;  // It did not get to its work.
  ++counted_;
  if (is_product) ++products_;

  CountedOperator counted{
      &overload,
      std::nullopt,
      {overload.name, std::move(closed.arguments), {}, hint_of(overload.nature)}};
  const Sizes results = overload.rule.traffic == Traffic::none ? Sizes{} : call.result_sizes();
  if (closed.with_values) {
    ValueReader reader;
    call.results(reader);
    counted.call.results = std::move(reader.values);
    if (!overload.has_user_rule) counted.amount = count::apply(overload.rule, counted.call);
  } else if (overload.rule.kind == RuleKind::elementwise) {
    counted.amount = WorkCount{0, std::max(closed.sizes.largest, results.largest)};
  } else if (overload.rule.kind == RuleKind::free) {
    counted.amount = WorkCount{};
  }
  if (counted.amount) {
    counted.amount->half = is_product && closed.sizes.is_half;
    counted.amount->bytes = bytes_moved(overload.rule.traffic, closed.sizes, results);
  }
  return counted;
}

}  // namespace layerwatt::capture
