// Keeps the passes of a few layers up to date while a run goes on.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "energy/passes.hpp"
#include "energy/series.hpp"

namespace layerwatt {

/// The passes of a few layers through a run that is still growing. An update reads only what is
/// new, with the watts of the last fit, and fits again whenever the run has grown by half; so the
/// updates of a whole run cost a fixed multiple of one analysis.
class PassLog {
 public:
  /// kNoLayer stands for the attached loss module.
  explicit PassLog(std::span<const LayerId> layers);

  void update(const std::shared_ptr<const Run>& run);
  /// Forgets the passes and losses so far, but not the watts learned from them.
  void forget_before(Nanos time);

  [[nodiscard]] const std::vector<Series>& series() const { return series_; }
  /// What the loss module returned, call by call.
  [[nodiscard]] std::vector<double> losses() const;
  /// Whole blocks of `size` training losses, each with the joules of one series' passes in it.
  [[nodiscard]] std::vector<LossBlock> loss_blocks(std::size_t series, std::size_t size) const;
  /// As of the last fit.
  [[nodiscard]] Source source() const { return source_; }
  [[nodiscard]] const Diagnostics& method() const { return method_; }

 private:
  bool skip_if_quiet(const Run& run);
  [[nodiscard]] CollectedPasses collect(const Run& part, std::span<const PowerModel> models,
                                        Nanos after) const;
  bool extend(const Run& run);
  void take(const Run& part, std::span<const PowerModel> models, Nanos after);

  std::vector<Site> sites_;
  std::vector<Series> series_;
  std::vector<Loss> losses_;
  bool fitted_ = false;
  std::vector<PowerModel> models_;
  Source source_ = Source::none;
  Diagnostics method_;
  Nanos start_ = 0;
  Nanos since_ = 0;
  Nanos fitted_until_ = 0;
  Nanos read_until_ = 0;
  Nanos unfinished_from_ = 0;
  std::size_t loss_batches_ = 0;
};

}  // namespace layerwatt
