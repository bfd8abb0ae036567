#include "import/traces.hpp"

#include <fcntl.h>

#include <algorithm>
#include <cerrno>
#include <set>

#include "base/text.hpp"
#include "import/formats.hpp"
#include "import/protobuf.hpp"
#include "schema/supported_files.hpp"

namespace layerwatt::import {
namespace {

namespace fs = std::filesystem;

constexpr int kDeepestFolder = 5;

enum class Format : std::uint8_t { foreign, json, xspace, broken_gzip };

Format sniff(const TraceSource& source) {
  Input input{source, 4096};
  std::string_view start = input.at_least(64);
  // A plane begins with its name, or its id and then its name. JSON may begin with the same byte, a
  // newline.
  if (std::string_view rest = start; rest.starts_with('\n') && take_head(rest)) {
    if (rest.starts_with('\x08')) take_head(rest);
    if (rest.starts_with('\x12')) return Format::xspace;
  }
  if (start.starts_with("\xef\xbb\xbf")) start.remove_prefix(3);
  const std::size_t first = start.find_first_not_of(" \t\r\n");
  if (first != std::string_view::npos && (start[first] == '{' || start[first] == '[')) {
    return Format::json;
  }
  return start.empty() && input.damaged() ? Format::broken_gzip : Format::foreign;
}

File open_regular(const fs::path& path) {
  File file{path, O_RDONLY | O_NONBLOCK};
  if (const int code = errno; !file) {
    throw file_error("read the trace", path, describe_errno(code),
                     code == EACCES ? "Ask its owner for access." : kGiveSupportedFile, code);
  }
  if (std::error_code ignored; !fs::is_regular_file(path, ignored)) {
    throw file_error("read the trace", path, "it is not a regular file", kGiveSupportedFile);
  }
  return file;
}

/// False, having added nothing, if it is no trace.
bool read_one(const TraceSource& source, TraceBuilder& builder) {
  const Format format = sniff(source);
  if (format == Format::broken_gzip) throw source.refuse("its gzip data is damaged", kRecordAgain);
  if (format == Format::xspace) read_xspace(source, builder);
  return format == Format::xspace || (format == Format::json && read_chrome_json(source, builder));
}

Error not_a_trace(const fs::path& path) {
  return file_error("read", path, kUnsupportedFormat, kGiveSupportedFile);
}

struct Listing {
  std::vector<fs::path> json;
  std::vector<fs::path> xspaces;
};

/// The files in and below a folder whose names could be those of traces; none if it is a run.
Listing list_folder(const fs::path& top) {
  Listing found;
  std::size_t entries = 0;
  std::vector<fs::path> level{top};
  for (int depth = 0; depth <= kDeepestFolder; ++depth) {
    for (const fs::path& folder : std::exchange(level, {})) {
      std::error_code error;
      for (fs::directory_iterator entry{folder, error}; !error && entry != fs::directory_iterator{};
           entry.increment(error)) {
        if (++entries > kMaxFolderEntries) {
          throw file_error("search", top, "it holds more than the limit of 100,000 entries",
                           "Name the folder that the traces are in.");
        }
        const std::string name = entry->path().filename().string();
        std::error_code ignored;
        if (name.starts_with('.')) continue;
        if (depth == 0 && name.ends_with(".lwr")) return {};
        if (entry->is_directory(ignored) && !entry->is_symlink(ignored)) {
          level.push_back(entry->path());
        } else if (name.ends_with(".xplane.pb") || name.ends_with(".xplane.pb.gz")) {
          found.xspaces.push_back(entry->path());
        } else if (name.ends_with(".json") || name.ends_with(".json.gz")) {
          found.json.push_back(entry->path());
        }
      }
    }
  }
  std::ranges::sort(found.json);
  std::ranges::sort(found.xspaces);
  return found;
}

/// TensorBoard keeps each profile in a folder that is named after its time.
std::vector<fs::path> latest_profile(std::vector<fs::path> files, Diagnostics& warnings) {
  const auto stamp = [](const fs::path& file) { return file.parent_path().filename(); };
  const fs::path latest = std::ranges::max(files, {}, stamp).parent_path();
  const std::size_t others =
      std::erase_if(files, [&](const fs::path& file) { return file.parent_path() != latest; });
  if (others > 0) {
    warnings.push_back({Code::several_profiles, printable(latest.string())});
  }
  return files;
}

}  // namespace

bool holds_trace(const fs::path& path) {
  std::error_code ignored;
  if (fs::is_directory(path, ignored)) {
    const Listing found = list_folder(path);
    return !found.json.empty() || !found.xspaces.empty();
  }
  const File file{path, O_RDONLY | O_NONBLOCK};
  return file && fs::is_regular_file(path, ignored) && sniff({path, &file}) != Format::foreign;
}

TraceFiles find_traces(std::span<const fs::path> paths) {
  TraceFiles found;
  std::set<fs::path> seen;
  std::error_code error;
  const auto add = [&](const fs::path& file, const fs::path& folder) {
    const fs::path real = fs::canonical(file, error);
    if (error || seen.insert(real).second) found.files.push_back({file, folder});
  };
  for (const fs::path& path : paths) {
    if (!fs::is_directory(path, error)) {
      add(path, {});
      continue;
    }
    const auto [json, xspaces] = list_folder(path);
    if (json.empty() && xspaces.empty()) {
      throw file_error("read", path, "it holds no trace",
                       "Give one run, or the traces of one job.");
    }
    // Prefer XSpace files, since the JSON files beside them are copies of the same profile.
    for (const fs::path& file : xspaces.empty() ? json : latest_profile(xspaces, found.warnings)) {
      add(file, path);
    }
  }
  return found;
}

Trace read_traces(std::span<const TraceFile> files) {
  TraceBuilder builder;
  std::vector<const TraceFile*> skipped;
  for (const TraceFile& one : files) {
    const File file = open_regular(one.path);
    if (read_one({one.path, &file}, builder)) continue;
    if (one.folder.empty()) throw not_a_trace(one.path);
    skipped.push_back(&one);
  }
  if (builder.empty()) throw not_a_trace(skipped.empty() ? "" : skipped.front()->folder);
  Trace trace = builder.finish();
  if (!skipped.empty()) {
    trace.warnings.push_back(
        {Code::files_skipped, skipped.size(), printable(skipped.front()->path.string())});
  }
  return trace;
}

Trace read_traces(std::span<const std::string_view> files, const fs::path& name) {
  TraceBuilder builder;
  for (const std::string_view bytes : files) {
    if (!read_one({.name = name, .bytes = bytes}, builder)) throw not_a_trace(name);
  }
  return builder.finish();
}

}  // namespace layerwatt::import
