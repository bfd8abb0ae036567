#include "results/results.hpp"

#include "count/profile_work.hpp"
#include "insight/advice.hpp"

namespace layerwatt {

Results::Results(Subject subject, const AnalysisOptions& options)
    : traced_{std::move(subject.traced)},
      analysis_{traced_ ? traced_->run() : subject.run, options},
      profile_{analysis_.profile()} {
  if (traced_) traced_->complete(profile_);
  profile_.warnings.insert(profile_.warnings.end(), subject.warnings.begin(),
                           subject.warnings.end());
  add_work(analysis_.run(), profile_);
  profile_.advice = advise(profile_);
}

Results::Results(std::shared_ptr<const Run> run, const AnalysisOptions& options)
    : Results{subject_of(std::move(run)), options} {}

Results::Results(std::span<const std::filesystem::path> paths, const AnalysisOptions& options)
    : Results{subject_of(paths, options), options} {}

void Results::replay(SpanSink& sink) const {
  if (traced_) {
    traced_->replay(analysis_, sink);
  } else {
    analysis_.replay(sink);
  }
}

}  // namespace layerwatt
