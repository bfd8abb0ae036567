// Encodes and decodes the JSON chunks of a run file. Decoders add to a RunInfo, ignore unknown keys
// and throw Malformed.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "schema/run.hpp"

namespace layerwatt::runfile {

/// Data that was dropped because it could not be written.
struct Unwritten {
  std::uint64_t spans = 0;
  Nanos time = 0;  ///< In which they ran.
  int error = 0;   ///< The errno.
};

/// A recording's warnings and statistics about itself. The figures are totals since the run began.
struct Notes {
  Diagnostics warnings;
  UnseenStepParts unseen;
  std::uint64_t dropped = 0;
  std::optional<OwnTime> own_time;
  Unwritten unwritten;
  std::optional<Nanos> pace;
};

std::string encode_start(const RunInfo& info);
void decode_start(std::string_view payload, RunInfo& info);

std::string encode_layers(const std::map<LayerId, LayerInfo>& layers);
void decode_layers(std::string_view payload, RunInfo& info);

std::string encode_devices(const RunInfo& info);
void decode_devices(std::string_view payload, RunInfo& info);

std::string encode_facts(const JobFacts& facts);
JobFacts decode_facts(std::string_view payload);

std::string encode_memory(const HeldMemory& memory);
HeldMemory decode_memory(std::string_view payload);

std::string encode_notes(const Notes& notes);
Notes decode_notes(std::string_view payload);

}  // namespace layerwatt::runfile
