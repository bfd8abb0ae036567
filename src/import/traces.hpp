// The importers' entry points: find trace files, detect their format and read them.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "schema/trace.hpp"

namespace layerwatt::import {

/// Whether a file looks like a trace by its content, or a folder holds such files and no run.
bool holds_trace(const std::filesystem::path& path);

struct TraceFile {
  std::filesystem::path path;
  std::filesystem::path folder;  ///< The one that it was found in, unless it was named itself.
};

struct TraceFiles {
  std::vector<TraceFile> files;
  Diagnostics warnings;
};

/// The files meant by files, folders of ranks or a TensorBoard log folder, each once.
TraceFiles find_traces(std::span<const std::filesystem::path> paths);

/// What is intact of a damaged file is read, with a warning. Throws Error, naming the file, if
/// nothing is or a limit is passed.
Trace read_traces(std::span<const TraceFile> files);

/// The same for traces that are in memory. `name` is for messages.
Trace read_traces(std::span<const std::string_view> files, const std::filesystem::path& name);
inline Trace read_trace(std::string_view bytes, const std::filesystem::path& name) {
  return read_traces({&bytes, 1}, name);
}

}  // namespace layerwatt::import
