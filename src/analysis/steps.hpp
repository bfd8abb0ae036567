#pragma once

#include <array>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "analysis/timeline.hpp"
#include "model/profile.hpp"

namespace layerwatt {

/// Finds steps from optimizer steps, else from top-level calls, else from the user's marks.
class StepFinder final : public TimelineObserver {
 public:
  void segment(const Segment& segment) override;
  void entered(const Event& event, Site site, std::size_t depth) override;
  void exited(const Event& event, Site site, std::size_t depth) override;
  void marked(const Event& event) override;

  Steps finish(const RunInfo& info, std::vector<std::string>& warnings);

 private:
  enum Part : std::uint8_t { kInput, kCompute, kCollectives, kCompile, kOther, kParts };
  using Seconds = std::array<double, kParts>;

  struct Moments {
    double count = 0;
    Seconds sum{};
    Seconds squares{};
    double sum_of_squares = 0;

    void add(const Seconds& step);
  };

  /// Steps by one definition. Only the first are kept singly, to tell where the warm-up ends.
  class Series {
   public:
    /// Notes where the step under way ends, unless more of it follows.
    void extend(const Seconds& clock) { pending_ = clock; }
    void cut();
    [[nodiscard]] std::uint64_t count() const {
      return first_.size() + static_cast<std::uint64_t>(later_.count);
    }
    [[nodiscard]] Steps summarise(Unseen unseen) const;

   private:
    [[nodiscard]] std::size_t warmup() const;

    Seconds start_{};
    std::optional<Seconds> pending_;
    std::vector<Seconds> first_;
    Moments later_;
  };

  Series& choose_calls(const RunInfo& info, Series& none);

  Seconds clock_{};
  Series by_optimizer_;
  std::vector<std::pair<Site, Series>> by_calls_;  // For each site that is called at the top level.
  Series by_marks_;
  Seconds last_work_{};
  std::array<std::size_t, kMaxLanes> last_depths_{};  // Of the span that was opened last.
  std::set<std::uint32_t> in_step_;
  std::set<std::uint32_t> in_last_step_;
};

}  // namespace layerwatt
