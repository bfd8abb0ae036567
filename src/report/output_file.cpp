#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>

#include "model/error.hpp"
#include "model/file.hpp"
#include "report/report.hpp"

namespace layerwatt {
namespace {

namespace fs = std::filesystem;

bool is_empty_or_report(const fs::path& path) {
  const File file{path, O_RDONLY};
  if (!file) return false;
  const std::string start = file.read_at(0, 64);
  return start.empty() || start.starts_with(kTableOpening) || start.starts_with(kJsonOpening) ||
         start.starts_with(kCsvOpening);
}

}  // namespace

void save_report(const fs::path& path, std::string_view report) {
  const auto failure = [&](int code) {
    return file_error(
        "write", path, describe_errno(code),
        "Choose a file in a folder that exists, that you can write to and that has room.", code);
  };
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  const bool exists = fs::exists(status);
  if (exists && !fs::is_regular_file(status)) {  // A pipe or a terminal; a folder fails to open.
    const File stream{path, O_WRONLY};
    if (!stream || !stream.write(report)) throw failure(errno);
    return;
  }
  if (exists && !is_empty_or_report(path)) {
    throw file_error("write", path, "it already exists and is not a layerwatt report",
                     "Choose another name, or move it away; nothing was overwritten.", EEXIST);
  }
  if (exists && ::access(path.c_str(), W_OK) != 0) throw failure(errno);
  const fs::path target = exists ? fs::canonical(path, error) : path;
  const fs::path draft = target.string() + ".part" + std::to_string(::getpid());
  const File file{draft, O_WRONLY | O_CREAT | O_EXCL};
  if (!file) throw failure(errno);
  if (exists) fs::permissions(draft, status.permissions(), error);
  if (!file.write(report) || std::rename(draft.c_str(), target.c_str()) != 0) {
    const int code = errno;
    ::unlink(draft.c_str());
    throw failure(code);
  }
}

}  // namespace layerwatt
