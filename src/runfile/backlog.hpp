// Buffers a run's chunks in memory while the disk is full.
#pragma once

#include <cstdint>
#include <deque>
#include <string>

#include "base/file.hpp"
#include "runfile/metadata.hpp"

namespace layerwatt::runfile {

/// The queue of chunks to be written. While the disk is full they wait in memory, so nothing is
/// lost if space is freed soon. Past the limit new span events are dropped, and past twice the
/// limit all new chunks are.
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
  /// Drops all waiting chunks, and truncates any half-written chunk from the file.
  void abandon(const File& file);

  /// Whether nothing is waiting and new chunks are being accepted.
  [[nodiscard]] bool is_keeping_up() const { return waiting_.empty() && !overrun_; }
  /// What has been dropped permanently.
  [[nodiscard]] const Unwritten& lost() const { return lost_; }
  /// What has been dropped, plus what is still waiting.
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

/// The warning about data that could not be written, if there was any.
std::optional<Diagnostic> describe(const Unwritten& lost, const std::filesystem::path& path);

}  // namespace layerwatt::runfile
