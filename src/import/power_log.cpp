#include "import/power_log.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cerrno>
#include <cmath>
#include <ctime>
#include <set>

#include "base/error.hpp"
#include "base/file.hpp"
#include "base/text.hpp"
#include "import/power_cells.hpp"

namespace layerwatt {
namespace {

constexpr std::uint64_t kLargestPowerLog = std::uint64_t{256} << 20U;
constexpr Nanos kLogMargin = 3 * kSecond;
constexpr std::string_view kLogFormats =
    "Give a CSV file with the header `t_s,power_w`, or the output of `nvidia-smi "
    "--query-gpu=timestamp,power.draw --format=csv -lms 20`.";

struct PowerRow {
  Nanos time;
  double watts;
  std::string_view gpu;
};

std::string local_time(Nanos time) {
  const std::time_t whole = time / kSecond;
  std::tm parts{};
  std::array<char, 64> text{};
  return {text.data(), ::localtime_r(&whole, &parts) == nullptr
                           ? 0
                           : std::strftime(text.data(), text.size(), "%F %T %Z", &parts)};
}

/// Whether a repeated value only means that the sensor has not updated yet. A real sensor's values
/// are noisy and change periodically. An external meter's or a model's may repeat because the power
/// is constant.
bool holds_between_updates(const std::vector<PowerRow>& rows, std::optional<Nanos> window) {
  const Nanos poll = (rows.back().time - rows.front().time) / std::ssize(rows);
  std::vector<Nanos> intervals;
  std::set<double> values;
  std::optional<Nanos> last;
  for (std::size_t i = 1; i < rows.size(); ++i) {
    if (rows[i].watts == rows[i - 1].watts) continue;
    if (last) intervals.push_back(rows[i].time - *last);
    last = rows[i].time;
    values.insert(rows[i].watts);
  }
  if (intervals.size() < 8 || (3 * values.size() < intervals.size() && values.size() < 32 &&
                               window.value_or(0) < 2 * poll)) {
    return false;
  }
  std::ranges::sort(intervals);
  const Nanos period = std::max<Nanos>(1, intervals[intervals.size() / 3]);

  if (2 * period < 3 * poll) return false;
  const Nanos slack = (3 * poll / 2) + (period / 20);
  const auto in_rhythm = std::ranges::count_if(intervals, [&](Nanos interval) {
    return interval > period / 2 &&
           std::min(interval % period, period - (interval % period)) <= slack;
  });
  return 4 * in_rhythm >= 3 * std::ssize(intervals);
}

class PowerLogReader {
 public:
  PowerLogReader(const std::filesystem::path& path, const PowerLogTarget& target)
      : path_{path}, target_{&target} {
    const File file{path, O_RDONLY | O_NONBLOCK};
    if (!file) {
      throw file_error("read the power log", path, describe_errno(errno), "Check the path.", errno);
    }
    if (file.size() > kLargestPowerLog) {
      throw refuse("it is over 256 MB", "Cut it to the trace's span.");
    }
    text_ = power_cells::plain_text(file.read_at(0, file.size()));
    body_ = text_;
    read_header();
  }

  PowerLog read() {
    align();
    if (skipped_ > 0) log_.warnings.push_back({Code::power_rows_skipped, file(), skipped_});
    std::vector<std::string_view> gpus;
    for (const PowerRow& row : rows_) {
      if (gpus.size() < kMaxDevices && std::ranges::find(gpus, row.gpu) == gpus.end()) {
        gpus.push_back(row.gpu);
      }
    }
    const auto devices = target_->devices;
    for (const std::string_view gpu : gpus) {
      auto device = std::ranges::find(devices, gpu, &DeviceInfo::id);
      if (gpus.size() == 1 && device == devices.end()) device = devices.begin();
      if (device != devices.end() || gpus.size() == 1) {
        add_series(gpu, device == devices.end() ? nullptr : &*device);
      }
    }
    if (log_.counters.empty()) {
      throw refuse("none of its GPUs is in the trace",
                   "Log the job's GPU alone, with `nvidia-smi -i N`.");
    }
    return std::move(log_);
  }

 private:
  [[nodiscard]] Error refuse(std::string_view cause, std::string_view remedy) const {
    return file_error("use the power log", path_, cause, remedy);
  }

  [[nodiscard]] std::string file() const { return printable(path_.string()); }

  void read_header() {
    std::string header;
    const auto is_preamble = [&] {
      return header.find_first_not_of(" ,;\t") == std::string::npos || header.starts_with('#') ||
             header.starts_with("sep=");
    };
    while (is_preamble() && !body_.empty()) header = power_cells::take_line(body_);
    header_ = header;
    std::ranges::transform(header, header.begin(), [](unsigned char c) { return std::tolower(c); });
    separator_ = power_cells::find_separator(header);
    const auto names = power_cells::split(header, separator_);
    const auto find =
        [&](std::initializer_list<std::string_view> starts) -> std::optional<std::size_t> {
      for (const std::string_view start : starts) {
        const auto found = std::ranges::find_if(
            names, [&](std::string_view name) { return name.starts_with(start); });
        if (found != names.end()) return found - names.begin();
      }
      return std::nullopt;
    };
    const auto time = find({"t_s", "timestamp"});
    const auto power = find({"power.draw.instant", "power_instant", "power_w", "power.draw",
                             "power_draw", "power_average"});
    if (!time || !power) {
      throw refuse("its first line does not name a time and a power", kLogFormats);
    }
    time_column_ = *time;
    power_column_ = *power;
    gpu_column_ = find({"index", "uuid"});
    dated_ = names[*time].starts_with("timestamp");
    averaged_ = names[*power].find("average") != std::string_view::npos;
  }

  void parse(power_cells::Calendar calendar) {
    rows_.clear();
    skipped_ = 0;
    for (std::string_view rest = body_; !rest.empty();) {
      const std::string_view line = power_cells::take_line(rest);
      if (line.find_first_not_of(" ,;\t\"") == std::string_view::npos || line == header_ ||
          line.starts_with('#')) {
        continue;
      }
      auto cells = power_cells::split(line, separator_);
      cells.resize(std::max(
          {cells.size(), time_column_ + 1, power_column_ + 1, gpu_column_.value_or(0) + 1}));
      const auto time = dated_ ? power_cells::timestamp(cells[time_column_], calendar)
                               : power_cells::seconds(cells[time_column_]);
      const auto watts = power_cells::watts(cells[power_column_]);
      if (time && watts) {
        rows_.push_back({*time, *watts, gpu_column_ ? cells[*gpu_column_] : ""});
      } else if (skipped_++ == 0) {
        first_skipped_ = line.substr(0, 60);
      }
    }
    std::ranges::stable_sort(rows_, {}, &PowerRow::time);
  }

  /// Tries each interpretation of the log's times until one overlaps the trace, and converts them
  /// to the trace's clock.
  void align() {
    if (dated_ && !target_->unix_offset) {
      throw refuse("it has dates, and the trace does not say when it was made",
                   "Give `t_s,power_w`, with seconds on the trace's clock.");
    }
    const std::vector<Nanos> offsets =
        dated_ ? std::vector{*target_->unix_offset} : target_->trace_offsets;
    const TimeRange range = target_->range;
    std::optional<TimeRange> first_reading;
    for (int way = 0; way < (dated_ ? 4 : 1); ++way) {
      parse({.day_first = way % 2 == 1, .utc = way >= 2});
      if (rows_.size() < 2) continue;
      if (!first_reading) first_reading = {rows_.front().time, rows_.back().time};
      for (const Nanos offset : offsets) {
        if (rows_.back().time - offset <= range.begin || rows_.front().time - offset >= range.end) {
          continue;
        }
        for (PowerRow& row : rows_) row.time -= offset;
        if (way >= 2) {
          log_.warnings.push_back({Code::power_times_utc, file()});
        }
        return;
      }
    }
    if (!first_reading) {
      throw refuse(skipped_ == 0 ? "it has fewer than two readings"
                                 : "its rows, such as '" + printable(first_skipped_) +
                                       "', lack a power or a full time with seconds",
                   std::string{kLogFormats} +
                       " A spreadsheet may drop parts of a time; use the file as it was written.");
    }
    const auto show = [&](TimeRange times) {
      return dated_ ? local_time(times.begin) + " to " + local_time(times.end)
                    : fmt::format("{:.3f} s to {:.3f} s", to_seconds(times.begin),
                                  to_seconds(times.end));
    };
    const Nanos offset = offsets.empty() ? 0 : offsets.front();
    throw refuse(
        fmt::format("it does not overlap the trace. The log runs from {}, and the trace from {}",
                    show(*first_reading), show({range.begin + offset, range.end + offset})),
        dated_ ? "Give the log of that run, and set TZ to the zone in which it was written."
               : "Give the log of that run, with `t_s` on the trace's clock.");
  }

  /// Rows that have lost their milliseconds are spread over their second.
  void spread_whole_seconds(std::vector<PowerRow>& rows) {
    const auto has_fraction = [&](const PowerRow& row) {
      return (row.time - rows.front().time) % kSecond != 0;
    };
    if (std::ranges::any_of(rows, has_fraction) ||
        std::ranges::adjacent_find(rows, {}, &PowerRow::time) == rows.end()) {
      return;
    }
    log_.warnings.push_back({Code::power_times_rounded, file()});
    for (auto first = rows.begin(); first != rows.end();) {
      const auto last =
          std::ranges::upper_bound(first, rows.end(), first->time, {}, &PowerRow::time);
      for (auto row = first; row != last; ++row) {
        row->time += (row - first) * kSecond / (last - first);
      }
      first = last;
    }
  }

  /// Detects a log of several GPUs without an index column: nvidia-smi writes a row for every GPU
  /// at each poll, so the rows come in bursts.
  void refuse_mixed_gpus(const std::vector<PowerRow>& rows) const {
    const Nanos mean = (rows.back().time - rows.front().time) / std::ssize(rows);
    std::size_t close = 0;
    for (std::size_t i = 1; i < rows.size(); ++i) {
      close +=
          rows[i].time - rows[i - 1].time < mean / 4 && rows[i].watts != rows[i - 1].watts ? 1 : 0;
    }
    if (dated_ && !gpu_column_ && rows.size() >= 10 && 5 * close > 2 * rows.size()) {
      throw refuse("it seems to mix the rows of several GPUs",
                   "Add `index` to --query-gpu, or log one GPU with `-i N`.");
    }
  }

  void add_series(std::string_view gpu, const DeviceInfo* device) {
    std::vector<PowerRow> rows;
    std::ranges::copy_if(rows_, std::back_inserter(rows),
                         [&](const PowerRow& row) { return row.gpu == gpu; });
    spread_whole_seconds(rows);
    const auto from =
        std::ranges::lower_bound(rows, target_->range.begin - kLogMargin, {}, &PowerRow::time);
    const auto to =
        std::ranges::upper_bound(rows, target_->range.end + kLogMargin, {}, &PowerRow::time);
    rows = std::vector(from - (from == rows.begin() ? 0 : 1), to + (to == rows.end() ? 0 : 1));
    refuse_mixed_gpus(rows);

    const auto counter = static_cast<std::uint32_t>(log_.counters.size());
    log_.counters.push_back({.name = device == nullptr ? "power log" : device->name,
                             .quantity = Quantity::microwatts,
                             .origin = printable(path_.string()),
                             .component = device == nullptr ? Component::board : Component::gpu,
                             .sensor = "a power log",
                             .device = device == nullptr ? "" : device->id,
                             .window = target_->window || !averaged_ ? target_->window : kSecond});
    const bool held = holds_between_updates(rows, target_->window);
    for (std::size_t i = 0; i < rows.size(); ++i) {
      const auto microwatts = static_cast<std::uint64_t>(std::llround(rows[i].watts * 1e6));
      log_.readings.push_back(
          {rows[held && i > 0 ? i - 1 : i].time, rows[i].time, microwatts, counter});
    }
  }

  std::filesystem::path path_;
  const PowerLogTarget* target_;
  std::string text_;
  std::string header_;
  std::string_view body_;
  char separator_ = ',';
  std::size_t time_column_ = 0;
  std::size_t power_column_ = 0;
  std::optional<std::size_t> gpu_column_;
  bool dated_ = false;
  bool averaged_ = false;
  std::vector<PowerRow> rows_;
  std::size_t skipped_ = 0;
  std::string_view first_skipped_;
  PowerLog log_;
};

}  // namespace

PowerLog read_power_log(const std::filesystem::path& path, const PowerLogTarget& target) {
  return PowerLogReader{path, target}.read();
}

}  // namespace layerwatt
