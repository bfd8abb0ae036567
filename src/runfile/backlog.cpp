#include "runfile/backlog.hpp"

#include <sys/resource.h>
#include <unistd.h>

#include <cerrno>

#include "base/error.hpp"
#include "base/text.hpp"

namespace layerwatt::runfile {
namespace {

/// A write past this limit would kill the job with SIGXFSZ.
bool is_over_size_limit(std::uint64_t size) {
  rlimit limit{};
  return ::getrlimit(RLIMIT_FSIZE, &limit) == 0 && size > limit.rlim_cur;
}

}  // namespace

void Backlog::append(const File& file, Chunk chunk) {
  drain(file);
  // An overrun is permanent: readings stored after a hole would hide any counter wraps in the hole.
  overrun_ = overrun_ || waiting_bytes_ > 2 * limit_;
  if (overrun_ || (chunk.holds_events && waiting_bytes_ > limit_)) {
    count(lost_, chunk);
    return;
  }
  const bool is_stuck = !waiting_.empty();
  waiting_bytes_ += chunk.bytes.size();
  waiting_.push_back(std::move(chunk));
  if (!is_stuck) drain(file);
}

void Backlog::drain(const File& file) {
  while (!waiting_.empty()) {
    const std::string& bytes = waiting_.front().bytes;
    if (is_over_size_limit(whole_ + bytes.size())) {
      error_ = EFBIG;
      return;
    }
    const ssize_t put = ::pwrite(file.descriptor(), bytes.data() + begun_, bytes.size() - begun_,
                                 static_cast<off_t>(whole_ + begun_));
    if (put < 0 && errno == EINTR) continue;
    if (put <= 0) {
      error_ = put < 0 ? errno : EIO;
      return;
    }
    begun_ += static_cast<std::size_t>(put);
    if (begun_ < bytes.size()) continue;
    whole_ += bytes.size();
    waiting_bytes_ -= bytes.size();
    begun_ = 0;
    waiting_.pop_front();
  }
}

void Backlog::abandon(const File& file) {
  lost_ = missing();
  waiting_.clear();
  waiting_bytes_ = 0;
  overrun_ = begun_ > 0 && ::ftruncate(file.descriptor(), static_cast<off_t>(whole_)) != 0;
  begun_ = 0;
}

Unwritten Backlog::missing() const {
  Unwritten sum = lost_;
  for (const Chunk& chunk : waiting_) count(sum, chunk);
  return sum;
}

void Backlog::count(Unwritten& sum, const Chunk& chunk) const {
  sum = {sum.spans + chunk.spans, sum.time + chunk.time, error_};
}

std::optional<Diagnostic> describe(const Unwritten& lost, const std::filesystem::path& path) {
  if (lost.error == 0) return std::nullopt;
  return Diagnostic{Code::run_unwritten, printable(path.string()), describe_errno(lost.error),
                    to_seconds(lost.time), lost.spans};
}

}  // namespace layerwatt::runfile
