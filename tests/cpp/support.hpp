// Helpers that the C++ tests share.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <memory>
#include <string>

#include "results/results.hpp"

namespace layerwatt::test {

namespace fs = std::filesystem;

/// A run made by hand. Times are in milliseconds from its start.
class MemoryRun final : public Run {
 public:
  static constexpr Nanos kStart = 10 * kSecond;
  static constexpr Nanos at(double ms) { return kStart + static_cast<Nanos>(ms * 1e6); }

  explicit MemoryRun(double ms) { about.range = {kStart, at(ms)}; }

  LayerId layer(LayerId parent, const std::string& name, const std::string& type = "Layer") {
    about.layers.push_back({.parent = parent, .name = name, .type = type});
    return static_cast<LayerId>(about.layers.size() - 1);
  }
  void span(Site site, double from, double to, std::uint16_t lane = 0) {
    enter(site, from, lane);
    exit(to, lane);
  }
  void enter(Site site, double ms, std::uint16_t lane = 0) {
    log.push_back({at(ms), site.index(), lane, EventKind::enter});
  }
  void exit(double ms, std::uint16_t lane = 0) {
    log.push_back({at(ms), 0, lane, EventKind::exit});
  }
  void mark(EventKind kind, double ms, std::uint32_t value = 0) {
    log.push_back({at(ms), value, 0, kind});
  }
  void read(double ms, std::optional<std::uint64_t> value, std::uint32_t counter = 0) {
    polls.push_back({at(ms - 0.1), at(ms), value, counter});
  }

  [[nodiscard]] const RunInfo& info() const override { return about; }
  [[nodiscard]] std::size_t event_batches() const override { return 1; }
  [[nodiscard]] EventBatch events(std::size_t /*batch*/) const override {
    EventBatch batch{.range = about.range, .events = log};
    if (!std::ranges::is_sorted(log, {}, &Event::time)) {
      std::ranges::stable_sort(batch.events, {}, &Event::time);
    }
    return batch;
  }
  [[nodiscard]] std::size_t reading_batches() const override { return 1; }
  [[nodiscard]] std::vector<Reading> readings(std::size_t /*batch*/) const override {
    return polls;
  }

  [[nodiscard]] std::size_t loss_batches() const override { return 1; }
  [[nodiscard]] std::vector<Loss> losses(std::size_t /*batch*/) const override { return loss_log; }

  [[nodiscard]] std::size_t region_batches() const override { return 1; }
  [[nodiscard]] std::vector<Region> regions(std::size_t /*batch*/) const override {
    return region_log;
  }
  [[nodiscard]] std::size_t device_batches(std::size_t device) const override {
    return device < device_logs.size() ? 1 : 0;
  }
  [[nodiscard]] EventBatch device_events(std::size_t device, std::size_t /*batch*/) const override {
    return {.range = about.range, .events = device_logs[device]};
  }
  [[nodiscard]] std::vector<std::string> attachments(std::string_view kind) const override {
    const auto found = attached.find(std::string{kind});
    return found == attached.end() ? std::vector<std::string>{} : std::vector{found->second};
  }

  [[nodiscard]] Results analyze(const AnalysisOptions& options = {}) const {
    return Results{std::make_shared<MemoryRun>(*this), options};
  }
  [[nodiscard]] Profile profile() const { return analyze().profile(); }

  RunInfo about;
  std::vector<Event> log;
  std::vector<std::vector<Event>> device_logs;
  std::vector<Reading> polls;
  std::vector<Loss> loss_log;
  std::vector<Region> region_log;
  std::map<std::string, std::string> attached;
};

class TempFolder {
 public:
  TempFolder() {
    std::string name = (fs::temp_directory_path() / "layerwatt-test-XXXXXX").string();
    path_ = ::mkdtemp(name.data());
  }
  TempFolder(const TempFolder&) = delete;
  TempFolder& operator=(const TempFolder&) = delete;
  ~TempFolder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }
  [[nodiscard]] const fs::path& path() const { return path_; }

 private:
  fs::path path_;
};

inline void write_file(const fs::path& path, const std::string& text) {
  fs::create_directories(path.parent_path());
  std::ofstream{path, std::ios::binary} << text;
}

inline std::string read_file(const fs::path& path) {
  std::string text(fs::file_size(path), '\0');
  std::ifstream{path, std::ios::binary}.read(text.data(),
                                             static_cast<std::streamsize>(text.size()));
  return text;
}

inline bool has(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

inline std::ptrdiff_t count_warnings(const Diagnostics& warnings, std::string_view part) {
  return std::ranges::count_if(
      warnings, [&](const Diagnostic& warning) { return has(message(warning), part); });
}

inline Cost outside(const Profile& profile, Activity activity) {
  const auto row = std::ranges::find(profile.outside, activity, &Outside::activity);
  return row == profile.outside.end() ? Cost{} : row->cost;
}

inline void expect_conserved(const Profile& profile) {
  double sum = 0;
  for (const Layer& layer : profile.layers) {
    for (const auto& phase : layer.phases) sum += phase ? phase->self_joules.value_or(0) : 0;
  }
  for (const Outside& row : profile.outside) sum += row.cost.energy.value_or(Energy{}).joules;
  const double total = profile.energy.value_or(Energy{}).joules;
  EXPECT_NEAR(sum, total, 1e-9 * total);
}

}  // namespace layerwatt::test
