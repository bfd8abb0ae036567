// Reads the shapes and values that torch.profiler records for an operator with `record_shapes`.
#pragma once

#include "import/chrome_events.hpp"

namespace layerwatt::import {

/// Stores each distinct list of arguments once in the trace.
class KinetoArguments {
 public:
  explicit KinetoArguments(TraceBuilder& builder) : builder_{&builder} {}

  /// The place of the event's arguments in `Trace::arguments`, or 0 if they are not known.
  std::uint32_t intern(const ChromeEvent& event);

 private:
  TraceBuilder* builder_;
  ByText<std::uint32_t> places_;
  std::string key_;
};

}  // namespace layerwatt::import
