// The importers' size limits, so that no file can exhaust the machine. docs/traces.md states them.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/time.hpp"

namespace layerwatt::import {

inline constexpr std::uint64_t kLargestTrace = std::uint64_t{16} << 30U;  // Decompressed.
inline constexpr std::uint64_t kGreatestInflation = 500;
inline constexpr std::uint64_t kInflationAllowance = std::uint64_t{64} << 20U;
inline constexpr std::size_t kLargestRecord = std::size_t{16} << 20U;
inline constexpr std::size_t kDeepestJson = 64;
inline constexpr std::size_t kMaxEvents = 50'000'000;
inline constexpr std::size_t kMaxTracks = 65'535;
inline constexpr std::size_t kMaxNames = 2'000'000;
inline constexpr std::size_t kMaxNameBytes = std::size_t{256} << 20U;
inline constexpr std::size_t kMaxArgumentBytes = std::size_t{16} << 20U;
inline constexpr std::size_t kMaxFolderEntries = 100'000;
inline constexpr Nanos kLongestTrace = kSecond * 7 * 24 * 3600;
/// Times after this are taken to be Unix times, and earlier ones to count from the trace's start.
inline constexpr Nanos kYear2001 = 1'000'000'000 * kSecond;
/// The year 2096. The sum of two such times still fits.
inline constexpr Nanos kLatestTime = 4'000'000'000 * kSecond;

}  // namespace layerwatt::import
