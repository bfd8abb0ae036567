// Decodes the attachment `counts` of the first release's runs. docs/run-format.md describes it.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "count/model_counter.hpp"

namespace layerwatt::count {

inline constexpr std::string_view kAttachment = "counts";

// These numbers are stored in runs: append, never renumber.
enum class Outcome : std::uint8_t {
  counted,
  forward_only,  ///< Its backward pass could not be counted.
  skipped,
  weights,  ///< No call: it only holds a model's parameters.
};

/// The top-level calls of one layer that had the same signature.
struct StoredCalls {
  LayerId entry = 0;
  std::uint64_t group = 0;  ///< Equal for calls that differ only in their arguments.
  std::uint64_t size = 0;   ///< The elements of the arguments.
  std::uint64_t calls = 0;
  Outcome outcome = Outcome::skipped;
  CountsByLayer layers;
};

struct StoredCounts {
  bool saw_optimizer = false;
  std::vector<StoredCalls> signatures;
};

/// Empty if the text is damaged, is newer, or names a layer past `layers`.
std::optional<StoredCounts> decode(std::string_view text, std::size_t layers);

}  // namespace layerwatt::count
