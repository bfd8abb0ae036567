// A profile as text. docs/reports.md describes each form.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "model/profile.hpp"

namespace layerwatt {

enum class SortOrder : std::uint8_t { model, energy, time };

/// Throws Error, with the choices, for an unknown name.
SortOrder parse_sort_order(std::string_view name);

struct TableOptions {
  std::optional<std::size_t> depth;  ///< By default, as deep as fits a screen or so.
  SortOrder sort = SortOrder::model;
  bool ascii = false;
};

// How each form begins, by which an earlier report is told from any other file.
inline constexpr std::string_view kTableOpening = "layerwatt: ";
inline constexpr std::string_view kJsonOpening = "{\n  \"schema\": 1,\n  \"seconds\":";
inline constexpr std::string_view kCsvOpening = "kind,name,type,phase,calls,seconds,self_seconds,";

std::string to_table(const Profile& profile, const TableOptions& options = {});
std::string to_json(const Profile& profile);
std::string to_csv(const Profile& profile);

/// Writes a report whole or not at all. It replaces an earlier report, but no other file.
void save_report(const std::filesystem::path& path, std::string_view report);

}  // namespace layerwatt
