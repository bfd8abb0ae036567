#include "import/power_columns.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <set>
#include <span>

#include "base/error.hpp"
#include "base/statistics.hpp"
#include "base/text.hpp"
#include "import/power_cells.hpp"
#include "schema/run.hpp"

namespace layerwatt {
namespace {

using Words = std::initializer_list<std::string_view>;
using Form = TimeColumn::Form;

struct Column {
  std::size_t index = 0;
  std::string name;
  std::vector<std::string> words;  // Of the name, in lower case: "GPU0 [W]" has gpu, 0 and w.
  std::string key;                 // The words, joined by '_'.
  const PowerTable::Cells* cells = nullptr;

  [[nodiscard]] bool says(Words any) const {
    return std::ranges::find_first_of(words, any) != words.end();
  }
  /// Whether over half of the cells that have a digit pass the test.
  template <typename Test>
  [[nodiscard]] bool holds(const Test& test) const {
    int balance = 0;
    for (const std::string_view cell : *cells) {
      if (cell.find_first_of("0123456789") != std::string_view::npos) {
        balance += test(cell) ? 1 : -1;
      }
    }
    return balance > 0;
  }
  [[nodiscard]] bool holds_numbers() const { return holds(power_cells::quantity); }
  [[nodiscard]] bool holds_watts() const {
    return holds([](std::string_view cell) {
      const auto number = power_cells::quantity(cell);
      return number && power_cells::watts_in(number->unit);
    });
  }
  /// The first unit among the name's words, by `parse`.
  template <typename Parse>
  [[nodiscard]] auto unit(const Parse& parse) const {
    const auto word = std::ranges::find_if(words, [&](const auto& one) { return !!parse(one); });
    return parse(word == words.end() ? "" : *word);
  }
  [[nodiscard]] std::string shown() const {
    return name.empty() ? fmt::format("column {}", index + 1) : printable(name.substr(0, 60));
  }
};

Column column_named(std::string name) {
  Column column{.name = std::move(name)};
  std::string text = power_cells::lower_case(column.name);
  std::ranges::replace(text, '\xB5', 'u');  // The last byte of a micro sign.
  unsigned char last = ' ';
  for (const unsigned char c : text) {
    if (std::isalnum(c) != 0) {
      if (std::isalnum(last) == 0 || (std::isdigit(last) == 0) != (std::isdigit(c) == 0)) {
        column.words.emplace_back();
        if (!column.key.empty()) column.key += '_';
      }
      column.words.back() += static_cast<char>(c);
      column.key += static_cast<char>(c);
    }
    last = c;
  }
  return column;
}

bool names_time(const Column& column) {
  return column.key == "t" || column.key.starts_with("t_") ||
         column.says({"time", "timestamp", "datetime", "date", "epoch", "unix", "ts", "seconds"});
}

bool names_power(const Column& column) {
  const bool is_power = column.says({"power", "pwr", "powerdraw", "wattage"}) ||
                        column.unit(power_cells::watts_in).has_value();
  return is_power && !column.says({"limit", "cap", "max", "min", "peak", "factor", "state",
                                   "apparent", "reactive", "management"});
}

/// The name without the number of its GPU, as "gpu_power" for "GPU0 power". Empty if it has none.
std::string without_gpu_number(const Column& column) {
  std::string rest;
  int numbers = 0;
  for (const std::string& word : column.words) {
    if (parse_number<int>(word)) {
      ++numbers;
    } else {
      rest += (rest.empty() ? "" : "_") + word;
    }
  }
  return numbers == 1 ? rest : "";
}

bool names_one_gpu(const Column& column) {
  const std::string rest = without_gpu_number(column);
  return rest == "gpu" || rest == "card" || rest == "cuda" || rest == "device";
}

bool is_dated(std::string_view cell) {
  return power_cells::timestamp(cell, {.utc = true}) ||
         power_cells::timestamp(cell, {.day_first = true, .utc = true});
}

class ColumnFinder {
 public:
  ColumnFinder(const PowerTable& table, const std::filesystem::path& path)
      : table_{&table}, path_{&path} {
    take_names(table.names());
    const auto is_power = [](const Column& one) { return names_power(one) || names_one_gpu(one); };
    if (std::ranges::none_of(columns_, names_time) || std::ranges::none_of(columns_, is_power)) {
      take_names(table.long_names());
    }
  }

  [[nodiscard]] TimeColumn time(std::string_view wanted) const {
    const Column* column = wanted.empty() ? guess_time() : &named(wanted, "--power-time-column");
    if (column == nullptr) {
      throw refuse("does not name a time and a power: no column holds times",
                   "Name it with --power-time-column, or add times to the log: `timestamp` in "
                   "nvidia-smi's query, or `-o DT` for dmon.");
    }
    TimeColumn time{.index = column->index,
                    .form = column->holds_numbers() ? Form::number : Form::dated,
                    .unit = column->unit(power_cells::nanos_in),
                    .is_ours = column->key.starts_with("t_s")};
    if (holds_clock(*column)) {
      const Column* date = first([&](const Column& one) {
        return one.holds([](std::string_view cell) {
          return is_dated(std::string{cell} + " 0:0:0");
        }) && one.index != column->index;
      });
      time.form = date == nullptr ? Form::time_of_day : Form::dated;
      if (date != nullptr) time.date = date->index;
    }
    return time;
  }

  [[nodiscard]] std::optional<std::size_t> gpu(const TimeColumn& time) const {
    for (const std::string_view key :
         {"index", "gpu_index", "gpu_idx", "gpu_id", "gpu", "device_index", "device_id", "device",
          "card", "uuid", "gpu_uuid", "pci_bus_id", "gpu_bus_id", "bus_id", "serial",
          "gpu_serial"}) {
      const Column* column = first([&](const Column& one) {
        return one.key == key && count_labels(one) > 0 && !one.holds_watts();
      });
      if (column != nullptr) return column->index;
    }
    if (table_->has_header()) return std::nullopt;
    const Column* column = first([&](const Column& one) {
      return one.index != time.index && one.index != time.date && holds_gpus(one);
    });
    return column == nullptr ? std::nullopt : std::optional{column->index};
  }

  [[nodiscard]] std::vector<PowerColumn> powers(std::string_view wanted,
                                                const PowerColumns& known) const {
    if (!wanted.empty()) return {describe(named(wanted, "--power-column"))};
    std::vector<const Column*> numbers;
    std::vector<const Column*> found;
    for (const Column& one : columns_) {
      if (one.index == known.time.index || one.index == known.time.date || one.index == known.gpu ||
          !one.holds_numbers()) {
        continue;
      }
      numbers.push_back(&one);
      if (names_power(one) || names_one_gpu(one) || (one.name.empty() && one.holds_watts())) {
        found.push_back(&one);
      }
    }
    if (auto each = one_for_each_gpu(found); each.size() > 1) return each;
    for (const std::string_view start :
         {"power_draw_instant", "power_instant", "power_w", "power_draw", "power_average", "pwr"}) {
      const auto best = std::ranges::find_if(
          found, [&](const Column* one) { return one->key.starts_with(start); });
      if (best != found.end() && (start != "power_w" || is_only(**best))) return {describe(**best)};
    }
    if (found.empty()) {
      std::ranges::copy_if(numbers, std::back_inserter(found), [](const Column* one) {
        return one->holds_watts() && !one->says({"limit", "cap"});
      });
    }
    if (found.size() == 1) return {describe(*found.front())};
    if (found.empty() && numbers.size() == 1 && !table_->has_header()) {
      PowerColumn column = describe(*numbers.front());
      column.guessed = true;
      return {column};
    }
    throw refuse_power(found.size());
  }

 private:
  void take_names(const std::vector<std::string>& names) {
    columns_.clear();
    for (std::size_t index = 0; index < names.size(); ++index) {
      Column& column = columns_.emplace_back(column_named(names[index]));
      column.index = index;
      column.cells = &table_->sample(index);
    }
  }

  template <typename Test>
  [[nodiscard]] const Column* first(const Test& test) const {
    const auto found = std::ranges::find_if(columns_, test);
    return found == columns_.end() ? nullptr : &*found;
  }

  [[nodiscard]] bool is_only(const Column& column) const {
    return std::ranges::count(columns_, column.key, &Column::key) == 1;
  }

  [[nodiscard]] Error refuse(std::string_view cause, std::string_view remedy) const {
    std::string list;
    for (const Column& column :
         std::span{columns_}.first(std::min<std::size_t>(columns_.size(), 16))) {
      list += fmt::format("{}'{}'", list.empty() ? " Its columns are " : ", ", column.shown());
    }
    return file_error("use the power log", *path_, "it " + std::string{cause},
                      std::string{remedy} + list + (list.empty() ? "" : "."));
  }

  [[nodiscard]] Error refuse_power(std::size_t candidates) const {
    constexpr std::string_view kRemedy = "Name the one to use with --power-column.";
    if (candidates > 1) return refuse("has several columns that may be the power", kRemedy);
    if (const Column* empty = first(names_power); empty != nullptr && !empty->cells->empty()) {
      return refuse(fmt::format("has no number under '{}', only such as '{}'", empty->shown(),
                                printable(empty->cells->front().substr(0, 40))),
                    "The card may not report its power. If another column has it, name that with "
                    "--power-column.");
    }
    return refuse("does not name a time and a power: no column is known to be the power", kRemedy);
  }

  /// The column with this name, or else with this number, or else the only one that starts so.
  [[nodiscard]] const Column& named(std::string_view wanted, std::string_view option) const {
    const std::string key = column_named(std::string{wanted}).key;
    const auto number = parse_number<std::size_t>(wanted);
    const auto starts = [&](const Column& one) {
      return !key.empty() && (one.key + "_").starts_with(key + "_");
    };
    const Column* found = first([&](const Column& one) {
      return one.name == wanted || table_->names()[one.index] == wanted;
    });
    if (found == nullptr) {
      found = first([&](const Column& one) {
        // "power.draw" names "power.draw [W]", and not "power.draw.instant [W]" as well.
        const std::string bare = column_named(one.name.substr(0, one.name.find_first_of("[("))).key;
        return number == one.index + 1 || (!key.empty() && (one.key == key || bare == key));
      });
    }
    if (found == nullptr && std::ranges::count_if(columns_, starts) == 1) found = first(starts);
    if (found != nullptr) return *found;
    throw refuse(fmt::format("has no column '{}'", printable(wanted)),
                 fmt::format("Give {} a column's name, or its number from 1.", option));
  }

  static bool holds_clock(const Column& column) {
    return column.holds(
        [](std::string_view cell) { return power_cells::time_of_day(cell, {.utc = true}, 0); });
  }

  [[nodiscard]] const Column* guess_time() const {
    const auto is_unix_time = [](std::string_view cell) {
      return power_cells::seconds(cell, std::nullopt) > 1'000'000'000 * kSecond;
    };
    const Column* found =
        first([](const Column& one) { return (one.key + "_").starts_with("t_s_"); });
    const auto otherwise = [&](const auto& test) {
      if (found == nullptr) found = first(test);
    };
    otherwise([](const Column& one) { return one.holds(is_dated); });
    otherwise([&](const Column& one) { return names_time(one) && one.holds(is_unix_time); });
    otherwise(holds_clock);
    otherwise(names_time);
    otherwise([&](const Column& one) { return one.holds(is_unix_time); });
    otherwise([&](const Column& one) {
      return !table_->has_header() && !one.holds_watts() && !holds_gpus(one) && one.holds_numbers();
    });
    return found;
  }

  /// How many different cells the column has, or 0 if they are too many to name GPUs. A row number,
  /// which pandas also calls "index", has too many.
  static std::size_t count_labels(const Column& column) {
    const std::size_t count = std::set(column.cells->begin(), column.cells->end()).size();
    return count <= kMaxDevices && 2 * count <= column.cells->size() ? count : 0;
  }

  /// For a log with no header: whether the cells are GPUs' ids, or small numbers that take turns.
  static bool holds_gpus(const Column& column) {
    const std::size_t count = count_labels(column);
    const PowerTable::Cells& cells = *column.cells;
    for (std::size_t i = 0; i < 2 * count; ++i) {
      const bool is_id = cells[i].starts_with("GPU-") || cells[i].starts_with("0000") ||
                         parse_number<std::size_t>(cells[i]).value_or(99) < 16;
      if (!is_id || cells[i] != cells[i % count]) return false;
    }
    return count > 0;
  }

  /// The columns whose names differ only in the number of a GPU, if there is one such family.
  [[nodiscard]] std::vector<PowerColumn> one_for_each_gpu(std::vector<const Column*> found) const {
    std::erase_if(found, [](const Column* one) { return without_gpu_number(*one).empty(); });
    std::vector<PowerColumn> each;
    for (const Column* one : found) {
      // A meter's "Power 1" and "Power 2" may be phases or outlets.
      if (without_gpu_number(*one) != without_gpu_number(*found.front()) ||
          !one->says({"gpu", "card", "cuda", "device"}) || each.size() == kMaxDevices) {
        return {};
      }
      each.push_back(describe(*one));
    }
    return each;
  }

  [[nodiscard]] PowerColumn describe(const Column& column) const {
    auto unit = column.unit(power_cells::watts_in);
    // The unit may be in the other row of the header.
    if (!unit) unit = column_named(table_->long_names()[column.index]).unit(power_cells::watts_in);
    check_numbers(column, unit);
    const bool averaged = column.key.starts_with("power_") && column.says({"average"});
    return {column.index, column.shown(), unit.value_or(1), averaged};
  }

  /// Refuses numbers that could be a thousand times too large or too small.
  void check_numbers(const Column& column, std::optional<double> unit) const {
    std::vector<double> values;
    std::string_view grouped;  // Such as "1,050".
    double largest_plain = 0;
    bool has_decimals = false;
    for (const std::string_view cell : *column.cells) {
      const auto number = power_cells::quantity(cell);
      if (!number) continue;
      if (!unit) unit = power_cells::watts_in(number->unit);
      values.push_back(number->value);
      const std::size_t point = number->digits.find('.');
      if (point == std::string_view::npos) {
        largest_plain = std::max(largest_plain, number->value);
      } else if (point <= 3 && number->digits.size() == point + 4) {
        if (grouped.empty() || number->value < 10) grouped = cell;
      } else {
        has_decimals = true;
      }
    }
    const auto number = power_cells::quantity(grouped);
    if (number && !has_decimals &&
        (unit.value_or(1) < 1 || (number->value < 10 && largest_plain >= 100))) {
      throw refuse(fmt::format("has powers such as '{}', whose mark may part thousands or decimals",
                               printable(grouped)),
                   "Save the numbers without grouping.");
    }
    if (!unit && median(values) > 20'000) {
      throw refuse(
          fmt::format("has powers such as {:g}, which are too large for watts", median(values)),
          "Put the unit in the column's name, as in `power [mW]`.");
    }
  }

  const PowerTable* table_;
  const std::filesystem::path* path_;
  std::vector<Column> columns_;
};

}  // namespace

PowerColumns find_power_columns(const PowerTable& table, std::string_view time,
                                std::string_view power, const std::filesystem::path& path) {
  const ColumnFinder finder{table, path};
  PowerColumns columns{.time = finder.time(time)};
  columns.gpu = finder.gpu(columns.time);
  columns.powers = finder.powers(power, columns);
  if (columns.powers.size() > 1 || columns.gpu == columns.powers.front().index) columns.gpu.reset();
  return columns;
}

}  // namespace layerwatt
