#include "runfile/folder.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

#include "runfile/chunk.hpp"

namespace layerwatt::runfile {
namespace {

namespace fs = std::filesystem;

constexpr int kExclusive = O_RDWR | O_CREAT | O_EXCL | O_APPEND;

bool is_empty_folder(const fs::path& folder) {
  std::error_code ignored;
  return fs::is_directory(folder, ignored) && fs::is_empty(folder, ignored);
}

/// Whether the folder belongs to this job. The first process to find it empty claims it by writing
/// the job file.
bool claim(const fs::path& folder, const std::string& job) {
  const fs::path path = folder / kJobFile;
  const std::string line = job + '\n';
  if (is_empty_folder(folder)) {
    const File file{path, kExclusive};
    if (file && file.write(line)) return true;
    if (errno != EEXIST) throw cannot_create(folder, errno);
  }
  // Whoever created it may not have written it yet.
  for (int tries = 0; tries < 500; ++tries, ::usleep(10'000)) {
    const File file{path, O_RDONLY | O_NONBLOCK};
    const std::string found = file.read_at(0, line.size() + 1);
    if (!file || !found.empty()) return found == line;
  }
  return false;
}

}  // namespace

Error cannot_create(const fs::path& path, int code) {
  if (code == EEXIST) {
    return file_error("create the run", path, "it already exists",
                      "Choose another path, or move it away; nothing was overwritten. In Python, "
                      "if_exists=\"number\" takes the next free name.",
                      code);
  }
  if (code == ENOENT) {
    return file_error("create the run", path, "its parent folder does not exist or is not writable",
                      "Create that folder, or choose another path.", code);
  }
  return file_error("create the run", path, describe_errno(code),
                    "Choose a path in a folder that you can write to and that has room.", code);
}

std::pair<File, fs::path> create_in_folder(const fs::path& folder, const Membership& member) {
  const auto create = [&](const std::string& stem) {
    const fs::path path = folder / (stem + std::string{kExtension});
    return std::pair{File{path, kExclusive}, path};
  };
  if (!member.launch.empty() && !member.launcher) {  // The launcher has claimed the folder.
    for (int copy = 0;; ++copy) {
      auto created = create(fmt::format("pid-{}-{}", ::getpid(), copy));
      if (created.first) return created;
      if (errno != EEXIST) throw cannot_create(folder, errno);
    }
  }
  const int code = ::mkdir(folder.c_str(), 0777) == 0 ? EEXIST : errno;
  if (!(member.job.empty() ? is_empty_folder(folder) : claim(folder, member.job))) {
    throw cannot_create(folder, code);
  }
  // The name depends only on rank and restart. If two jobs with the same id race for the folder,
  // the exclusive create lets only one have it.
  std::string stem = fmt::format("process-{}", member.job.empty() ? 0 : member.rank.value_or(0));
  if (member.restart > 0) stem += fmt::format("-restart-{}", member.restart);
  auto created = create(stem);
  if (!created.first) throw cannot_create(folder, errno);
  return created;
}

}  // namespace layerwatt::runfile
