#include "import/input.hpp"

#include <iconv.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>

#include "base/progress.hpp"
#include "import/limits.hpp"

namespace layerwatt::import {

struct Input::Inflater {
  z_stream stream{};
  std::array<char, std::size_t{1} << 16U> stored{};
  bool between_members = false;
  bool ended = false;

  Inflater() {
    if (inflateInit2(&stream, 16 + MAX_WBITS) != Z_OK) throw std::bad_alloc{};
  }
  Inflater(const Inflater&) = delete;
  Inflater& operator=(const Inflater&) = delete;
  ~Inflater() { inflateEnd(&stream); }
};

Input::Input(const TraceSource& source, std::size_t capacity)
    : source_{&source}, buffer_(capacity + kPadding) {
  if (source.file != nullptr && source.file->size() > kLargestTrace) {
    throw source.refuse("it is larger than the limit of 16 GB", kRecordLess);
  }
  std::array<char, 2> magic{};
  read_stored(magic.data(), magic.size());
  stored_ = 0;
  if (magic == std::array{'\x1f', '\x8b'}) inflater_ = std::make_unique<Inflater>();
  if (magic == std::array{'\xff', '\xfe'}) utf16_ = "UTF-16LE";
  if (magic == std::array{'\xfe', '\xff'}) utf16_ = "UTF-16BE";
}

Input::~Input() = default;

bool Input::extend() {
  const std::size_t kept = end_ - begin_;
  if (kept > kLargestRecord) {
    throw source_->refuse("one of its records is larger than the limit of 16 MB", kRecordAgain);
  }
  std::memmove(buffer_.data(), &buffer_[begin_], kept);
  // Doubling keeps the cost linear for a reader that starts its record again each time.
  if (2 * kept > buffer_.size() - kPadding) {
    buffer_.resize(std::min(2 * kept, kLargestRecord + 1) + kPadding);
  }
  const std::size_t room = buffer_.size() - kPadding - kept;
  const auto read = utf16_ != nullptr ? &Input::read_utf16 : &Input::read_stored;
  const std::size_t got = (this->*(inflater_ ? &Input::read_inflated : read))(&buffer_[kept], room);
  begin_ = 0;
  end_ = kept + got;
  fetched_ += got;
  std::memset(&buffer_[end_], 0, kPadding);
  if (fetched_ > kLargestTrace) {
    throw source_->refuse("it unpacks to more than the limit of 16 GB", kRecordLess);
  }
  if (inflater_ && fetched_ > std::max(kInflationAllowance, kGreatestInflation * stored_)) {
    throw source_->refuse("it unpacks to more than the limit of 500 times its size",
                          "If you trust it, unpack it first with gunzip.");
  }
  return got > 0;
}

std::string_view Input::at_least(std::size_t count) {
  while (end_ - begin_ < count && extend()) {
  }
  return window();
}

bool Input::skip(std::uint64_t count) {
  while (count > end_ - begin_) {
    count -= end_ - begin_;
    begin_ = end_;
    if (!extend()) return false;
  }
  begin_ += count;
  return true;
}

std::size_t Input::read_stored(char* out, std::size_t count) {
  if (source_->file == nullptr) {
    count = source_->bytes.copy(out, count, stored_);
  } else {
    ssize_t got = 0;
    do {
      got = ::pread(source_->file->descriptor(), out, count, static_cast<off_t>(stored_));
    } while (got < 0 && errno == EINTR);
    if (const int code = errno; got < 0) {
      throw file_error("read the trace", source_->name, describe_errno(code), kRecordAgain, code);
    }
    count = static_cast<std::size_t>(got);
    note_progress("Reading the trace", stored_, source_->file->size());
  }
  stored_ += count;
  return count;
}

std::size_t Input::read_inflated(char* out, std::size_t count) {
  auto& [stream, stored, between_members, ended] = *inflater_;
  stream.next_out = reinterpret_cast<Bytef*>(out);
  stream.avail_out = static_cast<uInt>(count);
  while (stream.avail_out > 0 && !ended) {
    if (stream.avail_in == 0) {
      stream.next_in = reinterpret_cast<Bytef*>(stored.data());
      stream.avail_in = static_cast<uInt>(read_stored(stored.data(), stored.size()));
    }
    if (between_members && (stream.avail_in == 0 || *stream.next_in != 0x1f)) {
      ended = true;
      break;
    }
    const int status = inflate(&stream, Z_NO_FLUSH);
    between_members = status == Z_STREAM_END;
    if (between_members) inflateReset(&stream);
    ended = damaged_ = status != Z_OK && !between_members;
  }
  return count - stream.avail_out;
}

std::size_t Input::read_utf16(char* out, std::size_t count) {
  std::string units(count, '\0');
  char* next = units.data();
  std::size_t unread = read_stored(next, count);
  std::size_t room = count;
  iconv_t converter = ::iconv_open("UTF-8", utf16_);
  if (reinterpret_cast<std::intptr_t>(converter) == -1) {
    throw source_->refuse("this system cannot read UTF-16", "Save it as UTF-8.");
  }
  ::iconv(converter, &next, &unread, &out, &room);
  ::iconv_close(converter);
  stored_ -= unread;  // What found no room, or was half a character, is read again.
  return count - room;
}

}  // namespace layerwatt::import
