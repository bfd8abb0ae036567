#include "results/results.hpp"

#include "count/profile_work.hpp"
#include "insight/advice.hpp"
#include "model/error.hpp"
#include "runfile/reader.hpp"

namespace layerwatt {
namespace {

std::shared_ptr<const Run> open_one(std::span<const std::filesystem::path> paths) {
  if (paths.size() != 1) throw Error{"Give the path of one run."};
  return runfile::open_run(paths.front());
}

}  // namespace

Results::Results(std::shared_ptr<const Run> run, const AnalysisOptions& options)
    : analysis_{std::move(run), options}, profile_{analysis_.profile()} {
  add_work(analysis_.run(), profile_);
  profile_.advice = advise(profile_);
}

Results::Results(std::span<const std::filesystem::path> paths, const AnalysisOptions& options)
    : Results{open_one(paths), options} {}

}  // namespace layerwatt
