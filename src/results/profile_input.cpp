#include "results/profile_input.hpp"

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "base/text.hpp"
#include "graph/graph_work.hpp"
#include "import/limits.hpp"
#include "import/traces.hpp"
#include "results/trace_power.hpp"
#include "runfile/reader.hpp"

namespace layerwatt {
namespace {

// The kinds of attachment. They are stored in runs, so they never change.
constexpr std::string_view kWholeTrace = "trace";
constexpr std::string_view kOperatorWindow = "operators";
constexpr std::string_view kGraphCapture = "graph capture";

/// Takes the line "BEGIN END UNIX_START STEPS" that comes before a window's trace.
trace::TraceAnalysis::Window parse_window_header(std::string_view& bytes) {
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

/// layerwatt.tensorflow leaves its run beside the trace: "host.lw" for "host.xplane.pb".
std::optional<ProfileInput> open_companion_run(const import::TraceFiles& found,
                                               Diagnostics& warnings) {
  constexpr std::string_view kEnding = ".xplane.pb";
  if (found.files.size() != 1) return std::nullopt;
  std::string path = found.files.front().path.string();
  if (!path.ends_with(kEnding)) return std::nullopt;
  path.replace(path.size() - kEnding.size(), kEnding.size(), ".lw");
  if (std::error_code ignored; !std::filesystem::exists(path, ignored)) return std::nullopt;
  try {
    ProfileInput input = input_of(runfile::open_run(path));
    if (input.traced) return input;
    warnings.push_back({Code::companion_run_without_trace, printable(path)});
  } catch (const Error& error) {
    warnings.push_back({Code::companion_run_unreadable, error.what()});
  }
  return std::nullopt;
}

}  // namespace

bool is_all_trace(const Run& run) { return !run.attachments(kWholeTrace).empty(); }
bool has_trace(const Run& run) {
  return is_all_trace(run) || !run.attachments(kOperatorWindow).empty();
}

ProfileInput input_of(std::shared_ptr<const Run> run) {
  ProfileInput input{.run = std::move(run)};
  try {
    if (const auto whole = input.run->attachments(kWholeTrace); !whole.empty()) {
      Trace trace = import::read_trace(whole.back(), "stored in the run");
      graph::rename_scopes(*input.run, trace);
      trace::TraceSensors sensors = trace::sensors_of(input.run, trace);
      input.traced = trace::TraceAnalysis::whole(std::move(trace), std::move(sensors));
    } else if (const auto windows = input.run->attachments(kOperatorWindow); !windows.empty()) {
      std::string_view bytes = windows.back();
      const auto window = parse_window_header(bytes);
      const std::vector<std::string> captures = input.run->attachments(kGraphCapture);
      std::vector<std::string_view> files{captures.begin(), captures.end()};
      files.push_back(bytes);
      input.traced = trace::TraceAnalysis::window(import::read_traces(files, "of torch.profiler"),
                                                  input.run, window);
    }
  } catch (const Error& error) {
    input.warnings.push_back({Code::stored_trace_unreadable, error.what()});
  }
  return input;
}

ProfileInput input_of(std::span<const std::filesystem::path> paths,
                      const AnalysisOptions& options) {
  if (paths.empty()) throw Error{"Give the path of a run or a trace."};
  if (options.describes_power() && !options.power_log) {
    throw Error{"A power window, GPU or column describes a power log. Give the log too."};
  }
  if (std::ranges::none_of(paths, import::holds_trace)) {
    auto run = runfile::open_run(paths.front());
    if (paths.size() > 1) throw Error{"Give the path of one run, or the traces of one job."};
    if (options.power_log) {
      throw file_error("join a power log to", paths.front(),
                       "it is a run, with readings of its own",
                       "Give a trace, or leave the log out.");
    }
    return input_of(std::move(run));
  }
  import::TraceFiles found = import::find_traces(paths);
  std::optional<ProfileInput> input;
  if (!options.power_log) input = open_companion_run(found, found.warnings);
  if (!input) {
    Trace trace = import::read_traces(found.files);
    trace::TraceSensors sensors = sensors_beside(trace, options);
    input = {.traced = trace::TraceAnalysis::whole(std::move(trace), std::move(sensors))};
  }
  append(input->warnings, found.warnings);
  return std::move(*input);
}

}  // namespace layerwatt
