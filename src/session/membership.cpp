#include "session/membership.hpp"

#include <fmt/format.h>

#include "base/file.hpp"
#include "base/text.hpp"

namespace layerwatt {
namespace {

constexpr std::uint32_t kFirstSpecialStep = 0xFFFFFFF0;  // Slurm's batch and interactive shells.

std::optional<std::uint32_t> number_in(const Variables& variables, const char* name) {
  return parse_number<std::uint32_t>(variables(name).value_or(""));
}

std::optional<Membership> in_torch_job(const Variables& variables) {
  const auto rank = number_in(variables, "RANK");
  const auto size = number_in(variables, "WORLD_SIZE");
  if (!rank || !size || *rank >= *size) return std::nullopt;
  // Without a rendezvous the id is "none". With one, the address and size may change on a restart.
  std::string id = variables("TORCHELASTIC_RUN_ID").value_or("none");
  if (id == "none") {
    id = fmt::format("{}:{} of {}", variables("MASTER_ADDR").value_or(""),
                     variables("MASTER_PORT").value_or(""), *size);
  }
  return Membership{"torch " + id, rank, size,
                    number_in(variables, "TORCHELASTIC_RESTART_COUNT").value_or(0)};
}

std::optional<Membership> in_slurm_job(const Variables& variables) {
  const auto job = variables("SLURM_JOB_ID");
  const auto rank = number_in(variables, "SLURM_PROCID");
  auto size = number_in(variables, "SLURM_STEP_NUM_TASKS");
  if (!size) size = number_in(variables, "SLURM_NTASKS");
  if (!job || !rank || size.value_or(0) < 2 || *rank >= *size) return std::nullopt;
  const auto step = number_in(variables, "SLURM_STEP_ID").value_or(kFirstSpecialStep);
  // A batch script has these variables too, though it starts no other task.
  if (step >= kFirstSpecialStep && *rank == 0) size.reset();
  return Membership{fmt::format("slurm {}.{}", *job, step), rank, size,
                    number_in(variables, "SLURM_RESTART_COUNT").value_or(0)};
}

}  // namespace

Membership find_membership(const Variables& variables,
                           const std::optional<std::filesystem::path>& folder) {
  Membership member =
      in_torch_job(variables).value_or(in_slurm_job(variables).value_or(Membership{}));
  member.boot_id = read_line("/proc/sys/kernel/random/boot_id").value_or("");
  const auto run = variables(kRunVariable);
  if (std::error_code ignored;
      folder && run && std::filesystem::equivalent(*folder, *run, ignored)) {
    member.launch = variables(kLaunchVariable).value_or("");
  }
  return member;
}

}  // namespace layerwatt
