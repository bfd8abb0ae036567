#include "report/emissions.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <sstream>
#include <vector>

#include "base/error.hpp"
#include "base/file.hpp"
#include "report/csv_cells.hpp"

namespace layerwatt {
namespace {

namespace fs = std::filesystem;
using Cells = std::map<std::string, std::string>;

constexpr std::string_view kHeader =
    "timestamp,project_name,run_id,experiment_id,duration,emissions,emissions_rate,cpu_power,"
    "gpu_power,ram_power,cpu_energy,gpu_energy,ram_energy,energy_consumed,water_consumed,"
    "country_name,country_iso_code,region,cloud_provider,cloud_region,os,python_version,"
    "codecarbon_version,cpu_count,cpu_model,gpu_count,gpu_model,longitude,latitude,ram_total_size,"
    "tracking_mode,cpu_utilization_percent,gpu_utilization_percent,ram_utilization_percent,"
    "ram_used_gb,on_cloud,pue,wue";

/// As in CodeCarbon, the energy columns include the PUE and the power columns do not.
void add_figures(Cells& cells, const Profile& profile) {
  const Carbon& carbon = profile.carbon;
  std::map<std::string, double> joules;
  for (const Domain& domain : profile.domains) {
    constexpr std::array kColumnOfComponent{"cpu", "ram", "gpu", "cpu"};
    if (domain.joules) {
      joules[kColumnOfComponent[static_cast<std::size_t>(domain.component)]] += *domain.joules;
    }
  }
  for (const auto& [part, value] : joules) {
    cells[part + "_power"] = number_cell(value / profile.seconds);
    cells[part + "_energy"] = number_cell(carbon.to_kwh(value));
  }
  const bool estimated = profile.source == Source::estimated;
  cells["project_name"] = estimated ? "layerwatt (estimated)" : "layerwatt";
  cells["tracking_mode"] = estimated ? "process" : "machine";
  cells["duration"] = number_cell(profile.seconds);
  cells["emissions"] = number_cell(carbon.kg);
  if (carbon.kg) cells["emissions_rate"] = number_cell(*carbon.kg / profile.seconds);
  cells["energy_consumed"] = number_cell(carbon.kwh);
  cells["pue"] = number_cell(carbon.pue);
}

std::vector<std::string> columns_in(std::string header) {
  if (header.starts_with("\xEF\xBB\xBF")) header.erase(0, 3);
  std::erase_if(header, [](char c) { return c == '"' || c == ' '; });
  std::vector<std::string> columns;
  std::istringstream parts{header + ","};
  for (std::string column; std::getline(parts, column, ',');) columns.push_back(column);
  return columns;
}

/// False if the file is something else.
bool append_to(const fs::path& path, Cells& cells) {
  const auto failure = [&](int code) {
    return file_error("write", path, describe_errno(code),
                      "Run in a folder that you can write to and that has room.", code);
  };
  const File file{path, O_RDWR | O_CREAT | O_APPEND | O_NONBLOCK};
  if (!file) throw failure(errno);
  // Lock the file, since several jobs may end together. Where locks do not work, the row is still
  // appended in a single write.
  for (int tries = 0;
       tries < 200 && ::flock(file.descriptor(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
       ++tries) {
    ::usleep(10'000);
  }
  const std::uint64_t size = file.size();
  std::string text = size == 0 ? std::string{kHeader} + "\n" : "";
  const std::string start = size == 0 ? text : file.read_at(0, 8192);
  const std::size_t end = std::min(start.find_first_of("\r\n"), start.size());
  const auto columns = columns_in(start.substr(0, end));
  for (const char* needed : {"timestamp", "emissions", "energy_consumed"}) {
    if (std::ranges::find(columns, needed) == columns.end()) return false;
  }
  std::string newline = start.substr(end, start.compare(end, 2, "\r\n") == 0 ? 2 : 1);
  if (newline.empty()) newline = "\n";
  if (size > 0 && file.read_at(size - 1, 1).find_first_of("\r\n") != 0) text += newline;
  for (const std::string& column : columns) {
    text += cells[column] + (&column == &columns.back() ? newline : ",");
  }
  if (file.write(text)) return true;
  const int code = errno;
  [[maybe_unused]] const int undone = ::ftruncate(file.descriptor(), static_cast<off_t>(size));
  throw failure(code);
}

}  // namespace

fs::path append_emissions(const fs::path& path, const Profile& profile, Cells details) {
  for (auto& [column, cell] : details) cell = text_cell(cell);
  add_figures(details, profile);
  fs::path target = path;
  for (int number = 1; !append_to(target, details); ++number) {
    target.replace_filename(
        fmt::format("{}-{}{}", path.stem().string(), number, path.extension().string()));
  }
  return target;
}

}  // namespace layerwatt
