#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <span>
#include <vector>

#include "analysis/analysis.hpp"
#include "model/error.hpp"
#include "model/text.hpp"
#include "report/report.hpp"
#include "runfile/reader.hpp"

namespace layerwatt {
namespace {

constexpr int kBadInput = 2;

constexpr std::string_view kHelp =
    R"(layerwatt: where a neural network's energy and time go, layer by layer.

Usage:
  layerwatt report RUN [options]
  layerwatt --help | --version

RUN is the path that was given to layerwatt.profile(model, path=...).

Options of report:
  --format table|json|csv   What to write (default: table).
  -o, --output FILE         Write to FILE. It may replace a report, but no other file.
  --depth N                 Levels of the table to show below the model.
  --sort model|energy|time  Order of the layers within each parent (default: model).
  --ascii                   Draw the table in plain ASCII (the default unless the locale is UTF-8).
  --watts-per-core W        Power of one busy core, where energy is estimated.
  --grams-per-kwh G         Carbon intensity of the electricity (default: the world average).
  --pue P                   The facility's energy over the computers' (default: 1).
  --price-per-kwh P         Price of the electricity, in any currency.

Exit status: 0 done, 2 bad usage or input.
)";

Error usage_error(const std::string& problem) {
  return Error{printable(problem) + " See `layerwatt --help`."};
}

void write_output(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) == text.size() && std::fflush(stdout) == 0) {
    return;
  }
  throw file_error("write", "standard output", describe_errno(errno),
                   "Send it somewhere with room.");
}

bool terminal_takes_utf8() {
  const char* terminal = std::getenv("TERM");
  if (terminal != nullptr && std::string_view{terminal} == "dumb") return false;
  for (const char* name : {"LC_ALL", "LC_CTYPE", "LANG"}) {
    const char* value = std::getenv(name);
    if (value == nullptr || *value == '\0') continue;
    std::string locale = value;
    std::ranges::transform(locale, locale.begin(), [](unsigned char c) { return std::tolower(c); });
    std::erase(locale, '-');
    return locale.find("utf8") != std::string::npos;
  }
  return false;
}

template <typename Number>
Number number_for(const std::string& option, const std::string& value, std::string_view expected) {
  const auto number = parse_number<Number>(value);
  if (!number) throw usage_error(fmt::format("{} takes {}, not '{}'.", option, expected, value));
  return *number;
}

struct ReportRequest {
  std::vector<std::string> paths;
  std::string format = "table";
  std::optional<std::string> output;
  TableOptions table{.ascii = !terminal_takes_utf8()};
  AnalysisOptions analysis;
  bool help = false;
};

ReportRequest parse_report(std::span<const std::string> words) {
  ReportRequest request;
  for (auto word = words.begin(); word != words.end(); ++word) {
    if (*word == "--") {
      request.paths.insert(request.paths.end(), word + 1, words.end());
      break;
    }
    const std::size_t equals = word->starts_with("--") ? word->find('=') : std::string::npos;
    const std::string option = word->substr(0, equals);
    const auto value = [&] {
      if (equals != std::string::npos) return word->substr(equals + 1);
      if (word + 1 == words.end()) throw usage_error(option + " needs a value.");
      return *++word;
    };
    if (!option.starts_with('-')) {
      request.paths.push_back(option);
    } else if (option == "-h" || option == "--help") {
      request.help = true;
    } else if (option == "--format") {
      request.format = value();
    } else if (option == "-o" || option == "--output") {
      request.output = value();
    } else if (option == "--depth") {
      request.table.depth = number_for<std::size_t>(option, value(), "a whole number from 0");
    } else if (option == "--sort") {
      request.table.sort = parse_sort_order(value());
    } else if (*word == "--ascii") {
      request.table.ascii = true;
    } else if (option == "--watts-per-core") {
      request.analysis.watts_per_core = number_for<double>(option, value(), "a number");
    } else if (option == "--grams-per-kwh") {
      request.analysis.grid.grams_per_kwh = number_for<double>(option, value(), "a number");
    } else if (option == "--pue") {
      request.analysis.grid.pue = number_for<double>(option, value(), "a number");
    } else if (option == "--price-per-kwh") {
      request.analysis.grid.price_per_kwh = number_for<double>(option, value(), "a number");
    } else {
      throw usage_error("Unknown option '" + *word + "'.");
    }
  }
  return request;
}

void report(const ReportRequest& request) {
  if (request.help) {
    write_output(kHelp);
    return;
  }
  if (request.paths.size() != 1) throw usage_error("report takes the path of one run.");
  if (request.format != "table" && request.format != "json" && request.format != "csv") {
    throw usage_error("Unknown format '" + request.format + "'. Choose table, json or csv.");
  }
  const Analysis analysis{runfile::open_run(request.paths.front()), request.analysis};
  const Profile& profile = analysis.profile();
  std::string text;
  if (request.format == "table") text = to_table(profile, request.table);
  if (request.format == "json") text = to_json(profile);
  if (request.format == "csv") {
    text = to_csv(profile);
    // The other forms carry their warnings with them.
    for (const std::string& warning : profile.warnings) {
      fmt::print(stderr, "warning: {}\n", printable(warning, request.table.ascii));
    }
  }
  if (request.output) {
    save_report(*request.output, text);
  } else {
    write_output(text);
  }
}

void dispatch(std::span<const std::string> words) {
  if (words.empty()) throw usage_error("Give a command, such as `layerwatt report RUN`.");
  const std::string& command = words.front();
  if (command == "-h" || command == "--help") {
    write_output(kHelp);
  } else if (command == "--version") {
    write_output("layerwatt " LAYERWATT_VERSION "\n");
  } else if (command == "report") {
    report(parse_report(words.subspan(1)));
  } else {
    throw usage_error("Unknown command '" + command + "'.");
  }
}

}  // namespace
}  // namespace layerwatt

int main(int argc, char** argv) {
  try {
    layerwatt::dispatch(std::vector<std::string>(argv + 1, argv + argc));
    return 0;
  } catch (const std::exception& error) {
    static_cast<void>(std::fprintf(stderr, "layerwatt: %s\n", error.what()));
    return layerwatt::kBadInput;
  }
}
