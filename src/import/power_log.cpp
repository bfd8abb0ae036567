#include "import/power_log.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cmath>
#include <ctime>

#include "base/error.hpp"
#include "base/file.hpp"
#include "base/text.hpp"
#include "import/power_cells.hpp"
#include "import/power_columns.hpp"
#include "import/power_rows.hpp"
#include "import/power_tegrastats.hpp"

namespace layerwatt {
namespace {

using Form = TimeColumn::Form;

constexpr std::uint64_t kLargestPowerLog = std::uint64_t{256} << 20U;
constexpr Nanos kLogMargin = 3 * kSecond;
constexpr std::string_view kLogFormats =
    "Give a CSV file with the header `t_s,power_w`, or the output of `nvidia-smi "
    "--query-gpu=timestamp,power.draw --format=csv -lms 20`.";

Error refuse(const std::filesystem::path& path, std::string_view cause, std::string_view remedy) {
  return file_error("use the power log", path, cause, remedy);
}

std::string read_text(const std::filesystem::path& path) {
  const File file{path, O_RDONLY | O_NONBLOCK};
  if (!file) {
    throw file_error("read the power log", path, describe_errno(errno), "Check the path.", errno);
  }
  if (file.size() > kLargestPowerLog) {
    throw refuse(path, "it is over 256 MB", "Cut it to the trace's span.");
  }
  std::string text = file.read_at(0, file.size());
  // All that matters in a log is ASCII, and UTF-16 spells that with only these bytes added.
  std::erase_if(text, [](char c) { return c == '\0' || c == '\xFE' || c == '\xFF'; });
  if (text.starts_with("\x1F\x8B") || text.starts_with("PK\x03")) {
    throw refuse(path, "it is compressed, or a workbook", "Unpack it, or save it as CSV.");
  }
  return text;
}

std::string local_time(Nanos time) {
  const std::time_t whole = time / kSecond;
  std::tm parts{};
  std::array<char, 64> text{};
  return {text.data(), ::localtime_r(&whole, &parts) == nullptr
                           ? 0
                           : std::strftime(text.data(), text.size(), "%F %T %Z", &parts)};
}

/// One way to read a log's times.
struct Clock {
  std::optional<power_cells::Calendar> calendar;  // Without one, the times are seconds.
  std::vector<Nanos> offsets;                     // From the trace's clock.
};

class PowerLogReader {
 public:
  PowerLogReader(const std::filesystem::path& path, const PowerLogTarget& target,
                 const PowerTable& table, PowerColumns columns)
      : path_{&path}, target_{&target}, table_{&table}, columns_{std::move(columns)} {}

  PowerLog read() {
    align();
    if (columns_.time.form == Form::time_of_day) {
      log_.warnings.push_back({Code::power_date_assumed, file()});
    }
    if (columns_.powers.front().guessed) {
      log_.warnings.push_back(
          {Code::power_column_taken, file(), columns_.powers.front().name, false});
    }
    if (gpus_.size() == 1 && !columns_.gpu && !columns_.time.is_ours) tell_gpus_apart();
    std::vector<PowerRows> series(gpus_.size());
    for (const PowerRow& row : rows_) {
      if (row.watts) series[row.gpu].push_back(row);
    }
    skipped_ += static_cast<std::size_t>(std::ssize(rows_) - count_readings());
    if (skipped_ > 0) log_.warnings.push_back({Code::power_rows_skipped, file(), skipped_});
    bool rounded = false;
    for (std::size_t gpu = 0; gpu < series.size(); ++gpu) {
      if (series[gpu].size() < 2) continue;
      rounded = spread_whole_seconds(series[gpu]) || rounded;
      add_series(gpus_[gpu], series[gpu]);
    }
    if (rounded) log_.warnings.push_back({Code::power_times_rounded, file()});
    if (log_.counters.empty()) throw refuse(*path_, "it has fewer than two readings", kLogFormats);
    return std::move(log_);
  }

 private:
  [[nodiscard]] std::string file() const { return printable(path_->string()); }

  [[nodiscard]] std::ptrdiff_t count_readings() const {
    return std::ranges::count_if(rows_, [](const PowerRow& row) { return row.watts.has_value(); });
  }

  [[nodiscard]] std::optional<Nanos> time_of(const PowerTable::Cells& cells,
                                             const Clock& clock) const {
    const TimeColumn& column = columns_.time;
    const std::string_view cell = cells[column.index];
    if (!clock.calendar) return power_cells::seconds(cell, column.unit);
    if (column.form == Form::number) return power_cells::serial_date(cell, *clock.calendar);
    if (column.form == Form::time_of_day) {
      return power_cells::time_of_day(cell, *clock.calendar,
                                      target_->range.begin + clock.offsets.front());
    }
    if (!column.date) return power_cells::timestamp(cell, *clock.calendar);
    return power_cells::timestamp(fmt::format("{} {}", cells[*column.date], cell), *clock.calendar);
  }

  std::optional<std::uint32_t> place_of(std::string_view gpu) {
    const auto place = static_cast<std::size_t>(std::ranges::find(gpus_, gpu) - gpus_.begin());
    if (place == kMaxDevices) return std::nullopt;
    if (place == gpus_.size()) gpus_.push_back(std::string{gpu});
    return static_cast<std::uint32_t>(place);
  }

  /// A logger that is stopped may leave half a row, with "29" for "298.54 W".
  [[nodiscard]] bool is_last_row_cut() const {
    const auto& rows = table_->rows();
    return rows.size() > 2 && rows[rows.size() - 2].ends_with('W') && !rows.back().ends_with('W');
  }

  void parse(const Clock& clock) {
    rows_.clear();
    gpus_.clear();
    skipped_ = 0;
    const bool wide = columns_.powers.size() > 1;
    for (const std::string_view& line : table_->rows()) {
      const auto cells = table_->cells(line);
      const bool cut = &line == &table_->rows().back() && is_last_row_cut();
      const auto time = cut ? std::nullopt : time_of(cells, clock);
      for (const PowerColumn& power : columns_.powers) {
        const std::string_view label = columns_.gpu ? cells[*columns_.gpu] : "";
        const auto gpu = time ? place_of(wide ? power.name : label) : std::nullopt;
        if (!time || !gpu) {
          ++skipped_;
          break;
        }
        rows_.push_back({*time, power_cells::watts(cells[power.index], power.unit), *gpu});
      }
    }
    std::ranges::stable_sort(rows_, {}, &PowerRow::time);
  }

  [[nodiscard]] std::vector<Clock> possible_clocks() const {
    const bool numbers = columns_.time.form == Form::number;
    std::vector<Clock> clocks;
    if (numbers) clocks.push_back({std::nullopt, target_->trace_offsets});
    if (!target_->unix_offset || (numbers && columns_.time.unit)) return clocks;
    for (const bool utc : {false, true}) {
      for (const bool day_first : {false, true}) {
        if (day_first && columns_.time.form != Form::dated) continue;
        clocks.push_back({power_cells::Calendar{day_first, utc}, {*target_->unix_offset}});
      }
    }
    return clocks;
  }

  /// Tries each way to read the log's times until one overlaps the trace, and converts them to the
  /// trace's clock.
  void align() {
    const std::vector<Clock> clocks = possible_clocks();
    if (clocks.empty()) {
      throw refuse(*path_, "it has dates, and the trace does not say when it was made",
                   "Give `t_s,power_w`, with seconds on the trace's clock.");
    }
    const TimeRange range = target_->range;
    std::optional<TimeRange> first_reading;
    for (const Clock& clock : clocks) {
      parse(clock);
      if (count_readings() < 2) continue;
      if (!first_reading) first_reading = {rows_.front().time, rows_.back().time};
      for (const Nanos offset : clock.offsets) {
        if (rows_.back().time - offset <= range.begin || rows_.front().time - offset >= range.end) {
          continue;
        }
        for (PowerRow& row : rows_) row.time -= offset;
        if (clock.calendar && clock.calendar->utc) {
          log_.warnings.push_back({Code::power_times_utc, file()});
        }
        return;
      }
    }
    if (first_reading) throw refuse_times(*first_reading);
    throw refuse(*path_,
                 "its rows, such as '" + printable(table_->rows().front().substr(0, 60)) +
                     "', lack a power or a full time with seconds",
                 std::string{kLogFormats} +
                     " A spreadsheet may drop parts of a time; use the file as it was written.");
  }

  [[nodiscard]] Error refuse_times(TimeRange logged) const {
    if (logged.length() == 0) {
      return refuse(*path_, "all its rows have the same time",
                    "A spreadsheet may round a time; use the file as it was written.");
    }
    const bool numbers = columns_.time.form == Form::number;
    const bool dated = target_->unix_offset && (!numbers || logged.begin > 1'000'000'000 * kSecond);
    const auto show = [&](TimeRange times) {
      return dated ? local_time(times.begin) + " to " + local_time(times.end)
                   : fmt::format("{:.3f} s to {:.3f} s", to_seconds(times.begin),
                                 to_seconds(times.end));
    };
    Nanos offset = target_->trace_offsets.empty() ? 0 : target_->trace_offsets.front();
    if (dated) offset = target_->unix_offset.value_or(0);
    return refuse(
        *path_,
        fmt::format("it does not overlap the trace. The log runs from {}, and the trace from {}",
                    show(logged),
                    show({target_->range.begin + offset, target_->range.end + offset})),
        numbers ? "Give the log of that run, with Unix time or seconds on the trace's clock."
                : "Give a log that runs from before the trace until 2 s after it, and set TZ to "
                  "the zone in which it was written.");
  }

  void tell_gpus_apart() {
    const auto count = number_gpus_by_turn(rows_);
    if (!count) {
      throw refuse(*path_, "it seems to mix the rows of several GPUs",
                   "Add `index` to --query-gpu, or log one GPU with `-i N`.");
    }
    if (*count == 1) return;
    gpus_.clear();
    for (std::uint32_t turn = 0; turn < *count; ++turn) gpus_.push_back(std::to_string(turn));
  }

  void add_series(const std::string& gpu, const PowerRows& all) {
    const bool averaged = columns_.powers.front().averaged;
    const std::optional<Nanos> window = target_->window || !averaged ? target_->window : kSecond;
    const Nanos margin = std::max(kLogMargin, 3 * window.value_or(0));
    const auto from =
        std::ranges::lower_bound(all, target_->range.begin - margin, {}, &PowerRow::time);
    const auto to = std::ranges::upper_bound(all, target_->range.end + margin, {}, &PowerRow::time);
    const PowerRows rows(from - (from == all.begin() ? 0 : 1), to + (to == all.end() ? 0 : 1));

    const auto counter = static_cast<std::uint32_t>(log_.counters.size());
    log_.counters.push_back({.name = "power log",
                             .quantity = Quantity::microwatts,
                             .origin = file(),
                             .component = Component::gpu,
                             .sensor = "a power log",
                             .device = printable(gpu),
                             .window = window});
    const bool held = holds_between_updates(rows, target_->window);
    for (std::size_t i = 0; i < rows.size(); ++i) {
      const auto microwatts =
          static_cast<std::uint64_t>(std::llround(rows[i].watts.value_or(0) * 1e6));
      log_.readings.push_back(
          {rows[held && i > 0 ? i - 1 : i].time, rows[i].time, microwatts, counter});
    }
  }

  const std::filesystem::path* path_;
  const PowerLogTarget* target_;
  const PowerTable* table_;
  PowerColumns columns_;
  std::vector<std::string> gpus_;
  PowerRows rows_;
  std::size_t skipped_ = 0;
  PowerLog log_;
};

}  // namespace

PowerLog read_power_log(const std::filesystem::path& path, const PowerLogTarget& target) {
  const std::string text = read_text(path);
  const std::optional<Tegrastats> jetson = read_tegrastats(text);
  const PowerTable table{jetson ? jetson->table : text};
  if (table.rows().size() < 2) throw refuse(path, "it has fewer than two readings", kLogFormats);
  if (table.has_split_numbers()) {
    throw refuse(path, "its rows have more cells than its header, as if commas marked decimals too",
                 "Save it with decimal points, or with semicolons between the cells.");
  }
  const bool by_rail = jetson && target.power_column.empty() && !jetson->rail.empty();
  PowerColumns columns = find_power_columns(table, target.time_column,
                                            by_rail ? jetson->rail : target.power_column, path);
  PowerLog log = PowerLogReader{path, target, table, std::move(columns)}.read();
  if (by_rail) {
    log.warnings.push_back({Code::power_column_taken, printable(path.string()),
                            printable(jetson->rail), jetson->is_board});
    if (jetson->is_board) log.counters.front().component = Component::board;
  }
  return log;
}

}  // namespace layerwatt
