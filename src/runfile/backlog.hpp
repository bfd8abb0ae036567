// Holds a run's chunks while the disk will not take them.
#pragma once

#include <cstdint>
#include <deque>
#include <string>

#include "base/file.hpp"
#include "runfile/metadata.hpp"

namespace layerwatt::runfile {

/// Chunks on their way into a file. While the disk is full they wait in memory, so a job that gets
/// its room back soon loses nothing. Past a limit it gives up spans, and past twice that
/// everything.
class Backlog {
 public:
  static constexpr std::size_t kDefaultLimit = std::size_t{32} << 20U;

  struct Chunk {
    std::string bytes;
    bool holds_events = false;
    std::uint64_t spans = 0;
    Nanos time = 0;  ///< The part of the run that it covers.
  };

  explicit Backlog(std::size_t limit) : limit_{limit} {}

  /// Queues the chunk, and writes what the file will take.
  void append(const File& file, Chunk chunk);
  /// Gives up all that waits, and takes a half-written chunk off the file's end.
  void abandon(const File& file);

  /// Whether the file takes chunks as they come.
  [[nodiscard]] bool flows() const { return waiting_.empty() && !overrun_; }
  /// What is given up for good.
  [[nodiscard]] const Unwritten& lost() const { return lost_; }
  /// That, and what waits.
  [[nodiscard]] Unwritten missing() const;

 private:
  void count(Unwritten& sum, const Chunk& chunk) const;
  void drain(const File& file);

  std::size_t limit_;
  std::deque<Chunk> waiting_;
  std::size_t waiting_bytes_ = 0;
  std::size_t begun_ = 0;    ///< Bytes of the first chunk that are in the file.
  std::uint64_t whole_ = 0;  ///< Where the file's last whole chunk ends.
  bool overrun_ = false;
  int error_ = 0;
  Unwritten lost_;
};

/// The warning for a file that lacks something.
std::optional<Diagnostic> describe(const Unwritten& lost, const std::filesystem::path& path);

}  // namespace layerwatt::runfile
