// What is to be reported on: a run, a trace, or a run with a trace stored in it.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "trace/traced.hpp"

namespace layerwatt {

struct Subject {
  std::shared_ptr<const Run> run;
  std::optional<trace::Traced> traced;
  std::vector<std::string> warnings;
};

/// A stored trace that cannot be read costs a warning, and not the run.
Subject subject_of(std::shared_ptr<const Run> run);
Subject subject_of(std::span<const std::filesystem::path> paths, const AnalysisOptions& options);

}  // namespace layerwatt
