// Checked arithmetic for counts: an overflow throws Error instead of wrapping.
#pragma once

#include <cstdint>

#include "base/error.hpp"
#include "schema/counts.hpp"

namespace layerwatt::count {

[[noreturn]] inline void refuse_overflow() {
  throw Error{"A count has passed 2^64. Count a smaller batch, and multiply."};
}

inline std::uint64_t plus(std::uint64_t a, std::uint64_t b) {
  if (__builtin_add_overflow(a, b, &a)) refuse_overflow();
  return a;
}

inline std::uint64_t times(std::uint64_t a, std::uint64_t b) {
  if (__builtin_mul_overflow(a, b, &a)) refuse_overflow();
  return a;
}

inline void add_to(WorkCount& sum, const WorkCount& part) {
  sum = {plus(sum.macs, part.macs), plus(sum.elementwise, part.elementwise),
         sum.estimated || part.estimated, sum.half || part.half, plus(sum.bytes, part.bytes)};
}

}  // namespace layerwatt::count
