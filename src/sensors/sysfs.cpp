#include "sensors/sysfs.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <sstream>

#include "base/error.hpp"
#include "base/text.hpp"
#include "sensors/inherited_files.hpp"

namespace layerwatt {
namespace {

namespace fs = std::filesystem;

class FileCounter final : public Counter {
 public:
  FileCounter(CounterInfo about, ReadCost read_cost)
      : Counter{std::move(about), read_cost}, number_{info().origin} {}

  std::optional<std::uint64_t> read() noexcept override { return number_.read(); }
  [[nodiscard]] const File* file() const override { return &number_.file(); }

 private:
  NumberFile number_;
};

}  // namespace

fs::path sysfs_root() {
  const char* root = std::getenv("LAYERWATT_SYSFS");
  if (root == nullptr || *root == '\0') return "/sys";
  std::error_code error;
  const fs::path absolute = fs::absolute(root, error);  // The job may change directory.
  return error ? fs::path{root} : absolute;
}

NumberFile::NumberFile(std::string path)
    : path_{std::move(path)}, file_{path_, O_RDONLY | O_NONBLOCK} {
  if (file_) return;
  file_ = take_inherited_file(path_);
  inherited_ = static_cast<bool>(file_);
}

std::optional<std::uint64_t> NumberFile::read() noexcept {
  // Reopen a file that was removed or replaced, since the old descriptor would still read the old
  // one.
  struct stat status{};
  if (!file_ || ::fstat(file_.descriptor(), &status) != 0 || status.st_nlink == 0) {
    file_ = File{::open(path_.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC)};
    if (!file_) return std::nullopt;
  }
  std::array<char, 32> buffer{};
  const ssize_t size = ::pread(file_.descriptor(), buffer.data(), buffer.size(), 0);
  if (size < 0) {
    if (!inherited_) file_ = File{};
    return std::nullopt;
  }
  std::string_view text{buffer.data(), static_cast<std::size_t>(size)};
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  errno = EBADMSG;
  return parse_number<std::uint64_t>(text.substr(0, text.find_first_of(" \r\n")));
}

std::unique_ptr<Counter> file_counter(CounterInfo info, ReadCost cost) {
  return std::make_unique<FileCounter>(std::move(info), cost);
}

std::optional<Diagnostic> probe(Counter& counter, std::string_view remedy) {
  // The second try gets past a file caught in the middle of being rewritten.
  if (counter.read() || (::usleep(2000) == 0 && counter.read())) return std::nullopt;
  const int error = errno;
  const bool denied = (error == EACCES || error == EPERM) && counter.cost() == ReadCost::slight;
  return Diagnostic{Code::counter_unreadable, printable(counter.info().origin),
                    error == EBADMSG ? "it does not hold a number" : describe_errno(error),
                    denied ? permission_remedy() : remedy};
}

std::optional<std::uint64_t> read_number(const fs::path& path) {
  return parse_number<std::uint64_t>(read_line(path).value_or(""));
}

std::vector<fs::path> list_folder(const fs::path& folder) {
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator entry{folder, error}; !error && entry != fs::directory_iterator{};
       entry.increment(error)) {
    entries.push_back(entry->path());
  }
  std::ranges::sort(entries, [](const fs::path& a, const fs::path& b) {
    return a.native().size() == b.native().size() ? a < b : a.native().size() < b.native().size();
  });
  return entries;
}

std::vector<int> read_cpu_list(const fs::path& path) {
  std::vector<int> cpus;
  std::istringstream parts{read_line(path).value_or("")};
  for (std::string part; std::getline(parts, part, ',');) {
    const std::size_t dash = part.find('-');
    const auto first = parse_number<std::uint16_t>(part.substr(0, dash));
    const auto last =
        dash == std::string::npos ? first : parse_number<std::uint16_t>(part.substr(dash + 1));
    if (!first || !last) continue;
    for (int cpu = *first, end = *last; cpu <= end; ++cpu) cpus.push_back(cpu);
  }
  return cpus;
}

}  // namespace layerwatt
