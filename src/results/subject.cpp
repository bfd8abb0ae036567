#include "results/subject.hpp"

#include <algorithm>
#include <array>

#include "import/limits.hpp"
#include "import/traces.hpp"
#include "model/error.hpp"
#include "model/text.hpp"
#include "runfile/reader.hpp"

namespace layerwatt {
namespace {

// The kinds of attachment. They are stored in runs, so they never change.
constexpr std::string_view kWholeTrace = "trace";
constexpr std::string_view kOperatorWindow = "operators";

/// Takes the line "BEGIN END UNIX_START STEPS" that comes before a window's trace.
trace::Traced::Window take_window(std::string_view& bytes) {
  std::array<Nanos, 4> numbers{};
  for (Nanos& number : numbers) {
    const std::size_t end = bytes.find_first_of(" \n");
    number = parse_number<Nanos>(bytes.substr(0, end)).value_or(-1);
    if (number < 0 || number > import::kLatestTime || end == std::string_view::npos) {
      throw Error{"It is damaged."};
    }
    bytes.remove_prefix(end + 1);
  }
  return {{numbers[0], numbers[1]}, numbers[2], static_cast<std::uint64_t>(numbers[3])};
}

}  // namespace

Subject subject_of(std::shared_ptr<const Run> run, const AnalysisOptions& options) {
  Subject subject{.run = std::move(run)};
  try {
    if (const auto whole = subject.run->attachments(kWholeTrace); !whole.empty()) {
      subject.traced = trace::Traced::whole(import::read_trace(whole.back(), "TensorFlow's trace"),
                                            subject.run, options);
    } else if (const auto windows = subject.run->attachments(kOperatorWindow); !windows.empty()) {
      std::string_view bytes = windows.back();
      const auto window = take_window(bytes);
      subject.traced = trace::Traced::window(import::read_trace(bytes, "torch.profiler's trace"),
                                             subject.run, window);
    }
  } catch (const Error& error) {
    subject.warning = std::string{"The run's trace of operators was left out. "} + error.what();
  }
  return subject;
}

Subject subject_of(std::span<const std::filesystem::path> paths, const AnalysisOptions& options) {
  if (std::ranges::any_of(paths, import::holds_trace)) {
    return {.traced = trace::Traced::whole(import::read_traces(paths), nullptr, options)};
  }
  if (paths.empty()) throw Error{"Give the path of a run or a trace."};
  auto run = runfile::open_run(paths.front());
  if (paths.size() > 1) throw Error{"Give the path of one run, or the traces of one job."};
  return subject_of(std::move(run), options);
}

}  // namespace layerwatt
