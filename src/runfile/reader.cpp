#include "runfile/reader.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <cerrno>

#include "base/error.hpp"
#include "base/progress.hpp"
#include "base/text.hpp"
#include "runfile/backlog.hpp"
#include "runfile/batches.hpp"
#include "runfile/chunk.hpp"
#include "runfile/metadata.hpp"
#include "schema/supported_files.hpp"

namespace layerwatt::runfile {
namespace {

namespace fs = std::filesystem;

constexpr std::uint64_t kSmallRun = 1'000'000;
constexpr std::string_view kAnalysing = "Analysing";
constexpr std::string_view kGiveARun =
    "Give the path that was passed to layerwatt.profile(), or a Kineto or XSpace trace.";
constexpr std::string_view kRestore = "Restore it from a copy, or record the run again.";

/// The index of a file's chunks, built by scanning it up to `offset`.
struct Scanned {
  std::uint64_t offset = kPreambleSize;
  RunInfo info;
  std::vector<std::uint64_t> events;  ///< Offsets of chunks that passed their checksums.
  std::vector<std::uint64_t> readings;
  std::vector<std::uint64_t> losses;
  std::vector<std::uint64_t> regions;
  std::vector<std::uint64_t> measures;
  std::vector<std::uint64_t> work;
  std::array<std::vector<std::uint64_t>, kMaxDevices> device_events;
  std::array<Nanos, kMaxDevices> device_time{};
  std::vector<std::pair<std::string, std::uint64_t>> attachments;
  std::uint64_t dropped = 0;
  Unwritten unwritten;
  std::uint64_t damaged_bytes = 0;
  std::uint64_t unknown_chunks = 0;
  bool started = false;
  bool ended = false;
};

class StoredRun final : public Run {
 public:
  StoredRun(File file, fs::path name, const std::optional<LiveRunState>& live)
      : file_{std::move(file)}, name_{std::move(name)} {
    // Load a small file and close it. A program that keeps thousands of reports would otherwise run
    // out of descriptors.
    if (!(live && live->earlier) && file_.size() <= kSmallRun) {
      bytes_ = file_.read_at(0, file_.size());
      file_ = File{};
    }
    if (const auto* earlier =
            live ? dynamic_cast<const StoredRun*>(live->earlier.get()) : nullptr) {
      scanned_ = earlier->scanned_;
    } else {
      check_preamble();
    }
    scan();
    info_ = scanned_.info;
    if (!scanned_.started) throw refuse("it is damaged at its start", kRestore);
    if (live) {
      info_.range.end = std::clamp(live->until, info_.range.begin, info_.range.end);
    } else {
      report_damage();
    }
    if (const auto failure = describe(live ? live->unwritten : scanned_.unwritten, name_)) {
      info_.warnings.push_back(*failure);
    }
    if (scanned_.dropped > 0) {
      info_.warnings.push_back({Code::spans_dropped, scanned_.dropped});
    }
  }

  [[nodiscard]] const RunInfo& info() const override { return info_; }
  [[nodiscard]] std::size_t event_batches() const override { return scanned_.events.size(); }
  [[nodiscard]] std::size_t reading_batches() const override { return scanned_.readings.size(); }

  [[nodiscard]] EventBatch events(std::size_t batch) const override {
    note_progress(kAnalysing, batch, event_batches());
    return decode(scanned_.events[batch], decode_events);
  }

  [[nodiscard]] std::vector<Reading> readings(std::size_t batch) const override {
    return decode(scanned_.readings[batch], [&](std::string_view payload, TimeRange range) {
      return decode_readings(payload, range.begin, info_.counters.size());
    });
  }

  [[nodiscard]] std::size_t loss_batches() const override { return scanned_.losses.size(); }
  [[nodiscard]] std::vector<Loss> losses(std::size_t batch) const override {
    return decode(scanned_.losses[batch],
                  [](std::string_view payload, TimeRange) { return decode_losses(payload); });
  }

  [[nodiscard]] std::size_t region_batches() const override { return scanned_.regions.size(); }
  [[nodiscard]] std::vector<Region> regions(std::size_t batch) const override {
    return decode(scanned_.regions[batch],
                  [](std::string_view payload, TimeRange) { return decode_regions(payload); });
  }

  [[nodiscard]] std::size_t measure_batches() const override { return scanned_.measures.size(); }
  [[nodiscard]] Measures measures(std::size_t batch) const override {
    return decode(scanned_.measures[batch],
                  [](std::string_view payload, TimeRange) { return decode_measures(payload); });
  }

  [[nodiscard]] std::size_t work_batches() const override { return scanned_.work.size(); }
  [[nodiscard]] WorkBatch work(std::size_t batch) const override {
    return decode(scanned_.work[batch],
                  [](std::string_view payload, TimeRange) { return decode_work(payload); });
  }

  [[nodiscard]] std::size_t device_batches(std::size_t device) const override {
    return scanned_.device_events[device].size();
  }
  [[nodiscard]] EventBatch device_events(std::size_t device, std::size_t batch) const override {
    note_progress(kAnalysing, batch, device_batches(device));
    return decode(scanned_.device_events[device][batch],
                  [](std::string_view payload, TimeRange range) {
                    if (payload.empty()) throw Malformed{};
                    return decode_events(payload.substr(1), range);
                  });
  }

  [[nodiscard]] std::vector<std::string> attachments(std::string_view kind) const override {
    std::vector<std::string> found;
    for (const auto& [name, offset] : scanned_.attachments) {
      if (name != kind) continue;
      found.push_back(decode(offset, [&](std::string_view payload, TimeRange) {
        if (payload.size() <= kind.size()) throw Malformed{};
        return std::string{payload.substr(kind.size() + 1)};
      }));
    }
    return found;
  }

 private:
  [[nodiscard]] std::string read_at(std::uint64_t offset, std::size_t count) const {
    return file_ ? file_.read_at(offset, count)
                 : bytes_.substr(std::min(offset, bytes_.size()), count);
  }

  [[nodiscard]] Error refuse(std::string_view cause, std::string_view remedy) const {
    return file_error("read the run", name_, cause, remedy);
  }

  [[nodiscard]] Error newer(std::string_view what) const {
    return refuse(fmt::format("it is from a newer layerwatt ({})", what),
                  "Upgrade layerwatt to read it.");
  }

  void check_preamble() const {
    const std::string preamble = read_at(0, kPreambleSize + kMarker.size());
    if (preamble.empty()) throw refuse("the file is empty", kRestore);
    const bool ours =
        preamble.starts_with(kMagic) || kMagic.starts_with(preamble) || preamble.ends_with(kMarker);
    if (!ours) throw file_error("read", name_, kUnsupportedFormat, kGiveSupportedFile);
    const auto version = decode_preamble(preamble);
    if (!version) throw refuse("it is damaged at its start", kRestore);
    if (*version > kFormatVersion) {
      throw newer(fmt::format("format {}; this release reads up to {}", *version, kFormatVersion));
    }
  }

  template <typename Decoder>
  [[nodiscard]] std::invoke_result_t<Decoder, std::string_view, TimeRange> decode(
      std::uint64_t offset, const Decoder& decoder) const {
    try {
      const auto header = decode_header(read_at(offset, kHeaderSize));
      if (!header) throw Malformed{};
      return decoder(read_at(offset + kHeaderSize, header->size), header->range);
    } catch (const Malformed&) {
      throw refuse(fmt::format("it is damaged at byte {}, or changed while open", offset),
                   kRestore);
    }
  }

  void scan() {
    const std::uint64_t size = (file_ ? file_.size() : bytes_.size());
    std::uint64_t& offset = scanned_.offset;
    while (offset + kHeaderSize <= size) {
      note_progress("Checking the run", offset, size);
      const auto header = decode_header(read_at(offset, kHeaderSize));
      if (header && offset + kHeaderSize + header->size > size) break;  // A truncated chunk.
      const std::uint64_t next = header ? offset + kHeaderSize + header->size : next_marker(offset);
      if (!header || !accept(*header, offset)) scanned_.damaged_bytes += next - offset;
      offset = next;
    }
  }

  [[nodiscard]] std::uint64_t next_marker(std::uint64_t offset) const {
    constexpr std::size_t kStride = 4096;
    for (++offset;; offset += kStride) {
      const std::string bytes = read_at(offset, kStride + kMarker.size());
      const std::size_t found = bytes.find(kMarker);
      if (found != std::string::npos) return offset + found;
      if (bytes.size() <= kStride) return offset + bytes.size();
    }
  }

  bool accept(const ChunkHeader& header, std::uint64_t offset) {
    const std::string payload = read_at(offset + kHeaderSize, header.size);
    if (checksum(payload) != header.checksum) return false;
    if (header.type < ChunkType::start || header.type > kLastChunkType) {
      ++scanned_.unknown_chunks;
      return true;
    }
    const bool has_events =
        header.type == ChunkType::events || header.type == ChunkType::device_events;
    if (header.version > (has_events ? kContinuedEventsVersion : kChunkVersion)) {
      throw newer(fmt::format("chunk version {}", header.version));
    }
    const bool may_follow_end = header.type == ChunkType::notes ||
                                header.type == ChunkType::attachment ||
                                header.type == ChunkType::layers;
    if (scanned_.started == (header.type == ChunkType::start)) return false;
    if (scanned_.ended && !may_follow_end) return false;
    try {
      take(header, payload, offset);
      return true;
    } catch (const Malformed&) {
      return false;
    }
  }

  void take(const ChunkHeader& header, std::string_view payload, std::uint64_t offset) {
    switch (header.type) {
      case ChunkType::start:
        decode_start(payload, scanned_.info);
        scanned_.info.range = {header.range.begin, header.range.begin};
        scanned_.started = true;
        break;
      case ChunkType::layers:
        decode_layers(payload, scanned_.info);
        break;
      case ChunkType::events:
        if (header.range.begin < scanned_.info.range.end) throw Malformed{};
        scanned_.info.range.end = header.range.end;
        scanned_.events.push_back(offset);
        break;
      case ChunkType::readings:
        scanned_.readings.push_back(offset);
        break;
      case ChunkType::losses:
        scanned_.losses.push_back(offset);
        break;
      case ChunkType::regions:
        scanned_.regions.push_back(offset);
        break;
      case ChunkType::work:
        scanned_.work.push_back(offset);
        break;
      case ChunkType::measures:
        scanned_.measures.push_back(offset);
        break;
      case ChunkType::facts:
        scanned_.info.facts = decode_facts(payload);
        break;
      case ChunkType::memory:
        scanned_.info.held = decode_memory(payload);
        break;
      case ChunkType::devices:
        decode_devices(payload, scanned_.info);
        break;
      case ChunkType::device_events: {
        const std::size_t device =
            payload.empty() ? kMaxDevices : static_cast<unsigned char>(payload.front());
        if (device >= kMaxDevices || header.range.begin < scanned_.device_time[device]) {
          throw Malformed{};
        }
        scanned_.device_time[device] = header.range.end;
        scanned_.device_events[device].push_back(offset);
        break;
      }
      case ChunkType::attachment:
        if (payload.find('\0') == std::string_view::npos) throw Malformed{};
        scanned_.attachments.emplace_back(payload.substr(0, payload.find('\0')), offset);
        break;
      case ChunkType::notes: {
        const Notes notes = decode_notes(payload);
        append(scanned_.info.warnings, notes.warnings);
        scanned_.info.unseen = notes.unseen;
        scanned_.dropped = notes.dropped;
        scanned_.unwritten = notes.unwritten;
        scanned_.info.own_time = notes.own_time;
        scanned_.info.pace = notes.pace;
        break;
      }
      case ChunkType::end:
        scanned_.info.range.end = std::max(scanned_.info.range.begin, header.range.end);
        scanned_.ended = true;
        break;
    }
  }

  void report_damage() {
    const std::string name = printable(name_.string());
    if (scanned_.damaged_bytes > 0) {
      info_.warnings.push_back({Code::run_damaged, name, scanned_.damaged_bytes});
    }
    if (scanned_.unknown_chunks > 0) {
      info_.warnings.push_back({Code::run_newer, name, scanned_.unknown_chunks});
    }
    if (!scanned_.ended) {
      info_.cut_short = true;
      info_.warnings.push_back({Code::run_incomplete, name, to_seconds(info_.range.length())});
    }
  }

  File file_;
  std::string bytes_;  // In place of the file, if it is small.
  fs::path name_;
  RunInfo info_;
  Scanned scanned_;
};

Error cannot_open(const fs::path& path, int code) {
  return file_error("read the run", path, describe_errno(code),
                    code == EACCES ? "Ask its owner for access." : kGiveARun, code);
}

}  // namespace

std::vector<fs::path> files_of(const fs::path& run) {
  std::error_code error;
  if (!fs::is_directory(run, error)) return {run};
  std::vector<fs::path> files;
  for (fs::directory_iterator entry{run, error}; !error && entry != fs::directory_iterator{};
       entry.increment(error)) {
    const fs::path& path = entry->path();
    // Copies made on macOS gain a hidden "._" twin of every file.
    if (path.extension() == kExtension && !path.filename().string().starts_with('.')) {
      files.push_back(path);
    }
  }
  if (error) throw cannot_open(run, error.value());
  if (files.empty()) {
    throw file_error("read the run", run, "it is not a layerwatt run (it holds no .lwr file)",
                     kGiveARun);
  }
  std::ranges::sort(files);
  return files;
}

std::shared_ptr<const Run> open_run(const fs::path& path) {
  std::error_code ignored;
  const std::vector<fs::path> files = files_of(path);
  if (files.size() > 1) {
    throw file_error("read the run", path, "it holds the files of several processes",
                     "Name one of its .lwr files.");
  }
  const fs::path& name = files.front();
  File file{name, O_RDONLY | O_NONBLOCK};
  if (!file) throw cannot_open(name, errno);
  if (!fs::is_regular_file(name, ignored)) {
    throw file_error("read the run", name, "it is not a regular file", kGiveARun);
  }
  return open_run(std::move(file), name, std::nullopt);
}

std::shared_ptr<const Run> open_run(File file, const fs::path& name,
                                    const std::optional<LiveRunState>& live) {
  return std::make_shared<StoredRun>(std::move(file), name, live);
}

}  // namespace layerwatt::runfile
