#include "import/kineto_events.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.hpp"
#include "base/words.hpp"
#include "import/event_names.hpp"

namespace layerwatt::import {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kModulePrefix = "nn.Module: ";
constexpr std::uint32_t kFlowLink = 1U << 31U;  // Keeps flows' ids apart from sequence numbers.

std::uint32_t link_from(std::string_view text) {
  const std::int64_t number = parse_whole(text).value_or(-1);
  return number >= 0 ? static_cast<std::uint32_t>(number % (kFlowLink - 1)) + 1 : 0;
}

void append_thread(const ChromeEvent& event, std::string& key) {
  key.append(plain_id(event.pid)).append(1, '\0').append(plain_id(event.tid));
}

}  // namespace

KinetoEvents::Category KinetoEvents::category_named(std::string_view name) {
  const std::string lower = lower_case(name);
  if (lower == "cpu_op") return Category::operation;
  if (is_any(lower, {"operator", ""})) return Category::old_operation;
  if (lower == "user_annotation") return Category::annotation;
  if (is_any(lower, {"kernel", "concurrent_kernel", "hpu_op", "mtia_ccp_events"})) {
    return Category::kernel;
  }
  if (is_any(lower, {"gpu_memcpy", "gpu_memset", "memcpy", "memset"})) return Category::copy;
  if (lower.ends_with("runtime") || lower.ends_with("_driver")) return Category::runtime;
  if (lower == "python_function") return Category::python;
  if (lower == "collective_comm") return Category::collective;
  if (lower == "trace") return Category::recording;
  const bool known = is_any(lower, {"gpu_user_annotation", "cuda_sync", "cuda_event", "overhead",
                                    "cuda_profiler_range", "external_correlation"});
  return known ? Category::no_work : Category::unknown;
}

KinetoEvents::Category KinetoEvents::category_of(std::string_view name) {
  for (const auto& [known, category] : categories_) {
    if (known == name) return category;
  }
  const Category category = category_named(name);
  recognised_ = recognised_ || (category != Category::unknown && !name.empty());
  if (categories_.size() < 32) categories_.emplace_back(name, category);
  return category;
}

KinetoEvents::NameInfo KinetoEvents::name_info_of(std::string_view name) {
  const NameId written = builder_->intern(name);
  if (written >= name_infos_.size()) name_infos_.resize(written + 1);
  if (!name_infos_[written]) {
    std::string plain;
    const bool valid = unescape(builder_->name(written), plain);
    recognised_ = recognised_ || starts_with_any(plain, {"aten::", "ProfilerStep#"});
    name_infos_[written] = {
        .name = builder_->intern(plain),
        .on_host = role_in_pytorch(plain),
        .on_device = role_on_device(plain),
        .call = runtime_call_named(plain),
        .waits = may_wait(plain),
        .half = names_half(plain),
        .backward = starts_with_any(
            plain, {"autograd::engine::evaluate_function", "torch::autograd::AccumulateGrad"}),
        .repaired = !valid};
  }
  return *name_infos_[written];
}

std::uint32_t KinetoEvents::track_of(const ChromeEvent& event, bool on_device) {
  key_.assign(on_device ? "d" : "h");
  append_thread(event, key_);
  if (on_device) key_.append(1, '\0').append(plain_id(event.device));
  if (const auto known = tracks_.find(std::string_view{key_}); known != tracks_.end()) {
    return known->second;
  }
  recognised_ = recognised_ || event.pid == "CPU functions"sv;  // From torch.autograd.profiler.
  std::optional<std::int64_t> device;
  if (on_device) {
    device = parse_whole(event.device.empty() ? event.pid : event.device).value_or(0);
  }
  std::string name{plain_id(event.tid)};
  if (parse_number<std::int64_t>(name)) name.insert(0, on_device ? "stream " : "thread ");
  return tracks_[key_] = builder_->add_track(name, device);
}

void KinetoEvents::add(const ChromeEvent& event) {
  if (event.phase == "X"sv) {
    add_span(event);
  } else if (event.phase == "s"sv || event.phase == "f"sv) {
    if (event.category == "fwdbwd"sv || event.category == "forward_backward"sv) add_flow(event);
  } else if (event.phase == "M"sv) {
    if (event.name == "thread_name"sv && thread_names_.size() < kMaxTracks) {
      key_.assign("h");
      append_thread(event, key_);
      thread_names_[key_] = name_info_of(event.label.substr(0, 200)).name;
    }
  } else if (event.phase == "B"sv && unknown_++ == 0) {
    unknown_example_ = "B";
  }
}

void KinetoEvents::add_span(const ChromeEvent& event) {
  const Category category = category_of(event.category);
  if (category == Category::unknown && unknown_++ == 0) {
    unknown_example_ = event.category.substr(0, 40);
  }
  if (category == Category::no_work || category == Category::unknown) return;
  if (category == Category::python && !event.name.starts_with(kModulePrefix)) return;
  const auto range = event.range();
  if (!range) {
    ++lost;
    return;
  }
  if (category == Category::recording) {
    builder_->cover(*range);
    return;
  }

  const bool is_module = event.name.starts_with(kModulePrefix);
  const NameInfo name_info = name_info_of(event.name.substr(is_module ? kModulePrefix.size() : 0));
  TraceEvent span{.begin = range->begin, .length = range->length(), .name = name_info.name};
  if (category == Category::runtime) {
    span.role = TraceRole::launch;
    span.waits = name_info.waits;
    span.call = name_info.call;
    if (!event.kernel.empty()) span.scope = name_info_of(event.kernel).name;
  } else if (category == Category::copy) {
    span.role = TraceRole::copy;
  } else if (category == Category::kernel || category == Category::collective) {
    if (!name_info.on_device) return;
    span.role = category == Category::collective ? TraceRole::collective : *name_info.on_device;
    // A kernel whose name starts like a copy's is still a kernel.
    if (span.role == TraceRole::copy && event.category != "mtia_ccp_events"sv) {
      span.role = TraceRole::kernel;
    }
    span.half = name_info.half;
  } else if (is_module) {
    span.role = TraceRole::module;
  } else {
    span.role = name_info.on_host.value_or(category == Category::annotation ? TraceRole::annotation
                                                                            : TraceRole::operation);
  }
  if (span.role >= TraceRole::launch) span.link = link_from(event.correlation);
  if (span.role == TraceRole::operation) describe_operation(event, name_info, span);
  // The first format has neither layers nor values, so its shapes would give no MACs.
  if (span.role == TraceRole::operation && category == Category::operation) {
    span.scope = arguments_.intern(event);
  }
  builder_->add(track_of(event, span.role >= TraceRole::kernel), span);
  repaired += static_cast<std::uint64_t>(name_info.repaired);
}

void KinetoEvents::describe_operation(const ChromeEvent& event, const NameInfo& name_info,
                                      TraceEvent& span) {
  span.link = link_from(event.sequence);
  span.backward = name_info.backward || (span.link != 0 && !event.forward_thread.empty() &&
                                         plain_id(event.forward_thread) != "0"sv);
  // The first operand decides. Only the narrow floats, and complex numbers, are in c10.
  const std::string_view first = event.input_types.substr(0, event.input_types.find(','));
  span.half =
      first.size() > 10 && first.find("c10::") != std::string_view::npos && names_half(first);
}

void KinetoEvents::add_flow(const ChromeEvent& event) {
  const auto time = parse_moment(event.ts);
  const std::uint32_t id = link_from(event.id);
  if (!time || id == 0) return;
  builder_->count_event();
  flows_.push_back({*time, id, track_of(event, false), event.phase == "f"sv});
}

/// Links forward operators to backward nodes by flow id where possible. Flow ids are unique, while
/// sequence numbers are unique only within a thread.
void KinetoEvents::link_flows() {
  const auto operation_at = [&](const FlowEnd& flow) -> TraceEvent* {
    TraceEvents& events = builder_->process().tracks[flow.track].events;
    TraceEvent* found = std::ranges::upper_bound(events, flow.time, {}, &TraceEvent::begin);
    for (int tries = 0; tries < 8 && found != events.begin(); ++tries) {
      --found;
      if (found->role == TraceRole::operation && found->end() >= flow.time) return found;
    }
    return nullptr;
  };
  std::ranges::sort(flows_, {},
                    [](const FlowEnd& flow) { return std::pair{flow.id, flow.backward}; });
  for (std::size_t i = 1; i < flows_.size(); ++i) {
    const FlowEnd& start = flows_[i - 1];
    const FlowEnd& finish = flows_[i];
    if (start.id != finish.id || start.backward || !finish.backward) continue;
    TraceEvent* const forward = operation_at(start);
    TraceEvent* node = operation_at(finish);
    if (forward == nullptr || node == nullptr || forward == node) continue;
    if ((forward->link & kFlowLink) == 0) forward->link = kFlowLink | start.id;
    node->link = forward->link;
    node->backward = true;
    if (node == builder_->process().tracks[finish.track].events.begin()) continue;
    // The engine's wrapper comes just before its node.
    if (TraceEvent& wrapper = *(node - 1); wrapper.backward && wrapper.end() >= node->end()) {
      wrapper.link = forward->link;
    }
  }
}

std::string_view KinetoEvents::finish() {
  builder_->sort();
  link_flows();
  for (const auto& [key, name] : thread_names_) {
    const auto track = tracks_.find(key);
    if (track == tracks_.end() || name == 0) continue;
    builder_->process().tracks[track->second].name = builder_->name(name);
  }
  if (unknown_ > 0) {
    builder_->warn(
        {Code::trace_unknown_events, builder_->file(), unknown_, printable(unknown_example_)});
  }
  return "pytorch";
}

}  // namespace layerwatt::import
