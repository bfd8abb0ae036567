// The way in for every front end: from runs and traces to a finished profile.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <span>

#include "analysis/analysis.hpp"
#include "model/spans.hpp"
#include "results/subject.hpp"

namespace layerwatt {

class Results final : public SpanSource {
 public:
  explicit Results(std::shared_ptr<const Run> run, const AnalysisOptions& options = {});
  /// Opens runs or traces. Throws Error, naming the file, for what cannot be read.
  explicit Results(std::span<const std::filesystem::path> paths,
                   const AnalysisOptions& options = {});

  [[nodiscard]] const Profile& profile() const { return profile_; }
  /// For single passes.
  [[nodiscard]] const Analysis& analysis() const { return analysis_; }
  void replay(SpanSink& sink) const override;

 private:
  Results(Subject subject, const AnalysisOptions& options);

  std::optional<trace::Traced> traced_;
  Analysis analysis_;
  Profile profile_;
};

}  // namespace layerwatt
