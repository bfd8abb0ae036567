#include "runfile/chunk.hpp"

#include <zlib.h>

namespace layerwatt::runfile {
namespace {

void put(std::string& out, std::uint64_t value, std::size_t bytes) {
  for (std::size_t i = 0; i < bytes; ++i) out += static_cast<char>(value >> (8 * i));
}

template <typename Integer>
Integer get(std::string_view in, std::size_t offset) {
  std::uint64_t value = 0;
  for (std::size_t i = 0; i < sizeof(Integer); ++i) {
    value |= std::uint64_t{static_cast<unsigned char>(in[offset + i])} << (8 * i);
  }
  return static_cast<Integer>(value);
}

/// Whether `bytes` starts with a record of `size` bytes whose last four check the rest.
bool is_sealed(std::string_view bytes, std::size_t size) {
  return bytes.size() >= size &&
         get<std::uint32_t>(bytes, size - 4) == checksum(bytes.substr(0, size - 4));
}

}  // namespace

std::uint32_t checksum(std::string_view bytes) {
  return static_cast<std::uint32_t>(
      crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()));
}

std::string encode_preamble(std::uint32_t version) {
  std::string out{kMagic};
  put(out, version, 4);
  put(out, checksum(out), 4);
  return out;
}

std::optional<std::uint32_t> decode_preamble(std::string_view bytes) {
  if (!is_sealed(bytes, kPreambleSize)) return std::nullopt;
  return get<std::uint32_t>(bytes, kMagic.size());
}

std::string encode_chunk(ChunkType type, TimeRange range, std::string_view payload,
                         std::uint16_t version) {
  std::string out{kMarker};
  put(out, static_cast<std::uint16_t>(type), 2);
  put(out, version, 2);
  put(out, payload.size(), 4);
  put(out, static_cast<std::uint64_t>(range.begin), 8);
  put(out, static_cast<std::uint64_t>(range.end), 8);
  put(out, checksum(payload), 4);
  put(out, checksum(out), 4);
  return out.append(payload);
}

std::optional<ChunkHeader> decode_header(std::string_view bytes) {
  if (!bytes.starts_with(kMarker) || !is_sealed(bytes, kHeaderSize)) return std::nullopt;
  const ChunkHeader header{.type = get<ChunkType>(bytes, 4),
                           .version = get<std::uint16_t>(bytes, 6),
                           .size = get<std::uint32_t>(bytes, 8),
                           .range = {get<Nanos>(bytes, 12), get<Nanos>(bytes, 20)},
                           .checksum = get<std::uint32_t>(bytes, 28)};
  const auto [begin, end] = header.range;
  if (begin < 0 || end < begin || end > kLatestTime) return std::nullopt;
  return header;
}

}  // namespace layerwatt::runfile
