// The way in for every front end: from runs and traces to a finished profile.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "analysis/analysis.hpp"
#include "model/spans.hpp"
#include "results/subject.hpp"

namespace layerwatt {

namespace ranks {
struct Gathered;
}

class Results final : public SpanSource {
 public:
  explicit Results(std::shared_ptr<const Run> run, const AnalysisOptions& options = {});
  /// Opens runs or traces. Throws Error, naming the file, for what cannot be read.
  explicit Results(std::span<const std::filesystem::path> paths,
                   const AnalysisOptions& options = {});

  [[nodiscard]] const Profile& profile() const { return profile_; }
  [[nodiscard]] Profile& profile() { return profile_; }
  /// For single passes. In a job of several processes, it is the lowest rank's.
  [[nodiscard]] const Analysis& analysis() const { return members_.front().analysis; }
  void replay(SpanSink& sink) const override;

 private:
  /// One process's run, or a job's traces.
  struct Member {
    std::optional<trace::Traced> traced;
    Analysis analysis;
    std::string label;  ///< Empty if it is the only one.
    Nanos start = 0;    ///< From the job's start.
  };

  void conclude();
  Profile add(Subject subject, const AnalysisOptions& options);
  Profile add_job(ranks::Gathered job, AnalysisOptions options);

  std::vector<Member> members_;
  Profile profile_;
};

}  // namespace layerwatt
