#include "results/results.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "count/observed.hpp"
#include "count/profile_work.hpp"
#include "import/traces.hpp"
#include "insight/advice.hpp"
#include "insight/sampled.hpp"
#include "ranks/counters.hpp"
#include "ranks/merge.hpp"

namespace layerwatt {
namespace {

/// Puts one process's tracks among those of the others.
class MemberSink final : public SpanSink {
 public:
  MemberSink(SpanSink& sink, std::string_view label, Nanos start)
      : sink_{&sink}, label_{label}, start_{start} {}

  std::uint32_t track(std::string_view group, std::string_view name) override {
    return sink_->track(labelled(group), name);
  }
  void span(const Span& span) override {
    Span moved = span;
    moved.range = shifted(span.range);
    sink_->span(moved);
  }
  void power(std::string_view domain, TimeRange range, double watts) override {
    sink_->power(labelled(domain), shifted(range), watts);
  }

 private:
  [[nodiscard]] std::string labelled(std::string_view name) const {
    return fmt::format("{}{}{}", label_, label_.empty() ? "" : ": ", name);
  }
  [[nodiscard]] TimeRange shifted(TimeRange range) const {
    return {range.begin + start_, range.end + start_};
  }

  SpanSink* sink_;
  std::string_view label_;
  Nanos start_;
};

}  // namespace

Results::Results(std::shared_ptr<const Run> run, const AnalysisOptions& options) {
  const ranks::Process process = ranks::process_of(run);
  profile_ = add(subject_of(std::move(run)), options);
  if (process.member.world_size > 1U) {
    profile_.warnings.push_back(fmt::format(
        "This is {} alone, with the whole of any counter that it shares, so the ranks' reports "
        "must not be added up. For the job's, give every rank one path= and load that folder.",
        process.label()));
  }
  conclude();
}

Results::Results(std::span<const std::filesystem::path> paths, const AnalysisOptions& options) {
  if (options.power_log || options.power_window ||
      std::ranges::any_of(paths, import::holds_trace)) {
    profile_ = add(subject_of(paths, options), options);
  } else if (ranks::Gathered job = ranks::gather(paths); job.is_lone()) {
    profile_ = add(subject_of(job.processes.front().run), options);
  } else {
    profile_ = add_job(std::move(job), options);
  }
  conclude();
}

void Results::conclude() {
  explain_sampling(profile_);
  profile_.advice = advise(profile_);
}

Profile Results::add(Subject subject, const AnalysisOptions& options) {
  Analysis analysis{subject.traced ? subject.traced->run() : subject.run, options};
  Profile profile = analysis.profile();
  if (subject.traced) subject.traced->complete(profile);
  profile.warnings.insert(profile.warnings.end(), subject.warnings.begin(), subject.warnings.end());
  add_work(analysis.run(), profile);
  count::add_observed(analysis.run(), profile);
  members_.push_back({std::move(subject.traced), std::move(analysis)});
  return profile;
}

Profile Results::add_job(ranks::Gathered job, AnalysisOptions options) {
  const ranks::Shared shared = ranks::share_counters(job.processes);
  std::vector<Profile> profiles;
  Nanos start = INT64_MAX;
  for (const ranks::Process& process : job.processes) {
    options.sharing = process.member.launcher ? shared.among_launchers : shared.among_workers;
    profiles.push_back(add(subject_of(process.run), options));
    start = std::min(start, process.info().unix_start);
  }
  std::vector<ranks::Analysed> all;
  for (std::size_t i = 0; i < profiles.size(); ++i) {
    members_[i].label = job.processes[i].label();
    members_[i].start = job.processes[i].info().unix_start - start;
    all.push_back({&job.processes[i], &members_[i].analysis, &profiles[i]});
  }
  Profile profile = ranks::merge(all);
  profile.warnings.insert(profile.warnings.end(), job.warnings.begin(), job.warnings.end());
  return profile;
}

void Results::replay(SpanSink& sink) const {
  for (const Member& member : members_) {
    MemberSink among{sink, member.label, member.start};
    if (member.traced) {
      member.traced->replay(member.analysis, among);
    } else {
      member.analysis.replay(among);
    }
  }
}

}  // namespace layerwatt
