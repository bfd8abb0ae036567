// Reads a file or bytes in pieces. They may be gzipped, or be text in UTF-16.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string_view>
#include <vector>

#include "base/error.hpp"
#include "base/file.hpp"

namespace layerwatt::import {

inline constexpr std::string_view kRecordLess = "Record fewer steps.";
inline constexpr std::string_view kRecordAgain = "Restore it from a copy, or record it again.";

/// A file, or bytes that stand for one. Either may be gzipped.
struct TraceSource {
  std::filesystem::path name;
  const File* file = nullptr;
  std::string_view bytes;

  [[nodiscard]] Error refuse(std::string_view cause, std::string_view remedy) const {
    return file_error("read the trace", name, cause, remedy);
  }
};

/// A window that slides over the decompressed bytes. Zeros follow it, so that a scanner needs no
/// bounds check and can load whole vectors.
class Input {
 public:
  static constexpr std::size_t kPadding = 32;

  explicit Input(const TraceSource& source, std::size_t capacity = std::size_t{1} << 18U);
  Input(const Input&) = delete;
  Input& operator=(const Input&) = delete;
  ~Input();

  [[nodiscard]] std::string_view window() const { return {&buffer_[begin_], end_ - begin_}; }
  [[nodiscard]] std::uint64_t offset() const { return fetched_ - (end_ - begin_); }
  void consume(std::size_t count) { begin_ += count; }
  /// Lengthens the window, which may move. False at the end. Throws Error past a limit.
  bool extend();
  /// The window, made at least so long unless the file ends.
  std::string_view at_least(std::size_t count);
  /// False if the file ends first.
  bool skip(std::uint64_t count);
  /// Whether the compressed stream broke off, or failed its checksum.
  [[nodiscard]] bool damaged() const { return damaged_; }

 private:
  struct Inflater;
  std::size_t read_stored(char* out, std::size_t count);
  std::size_t read_inflated(char* out, std::size_t count);
  std::size_t read_utf16(char* out, std::size_t count);

  const TraceSource* source_;
  std::unique_ptr<Inflater> inflater_;
  const char* utf16_ = nullptr;  // The encoding's name for iconv.
  std::vector<char> buffer_;
  std::size_t begin_ = 0;
  std::size_t end_ = 0;
  std::uint64_t stored_ = 0;
  std::uint64_t fetched_ = 0;
  bool damaged_ = false;
};

}  // namespace layerwatt::import
