#include "count/unseen_work.hpp"

#include <algorithm>

#include "count/rule_table.hpp"

namespace layerwatt::count {
namespace {

// Stop tracking new buffers past this many: there is enough evidence of an unseen kernel already.
constexpr std::size_t kMaxBuffers = 256;
constexpr std::string_view kFromArray = "aten::lift_fresh";

bool is_unfilled(std::string_view name) {
  static const RuleTable names{"empty empty_like empty_strided new_empty new_empty_strided"};
  return names.find(name) != nullptr;
}

bool is_zeroed(std::string_view name) {
  static const RuleTable names{"zeros zeros_like new_zeros"};
  return names.find(name) != nullptr;
}

bool fills(const OperatorCall& call, std::uintptr_t storage) {
  static const RuleTable overwrite{
      "copy fill zero set index_put _index_put_impl index_copy index_fill scatter masked_scatter "
      "masked_fill put select_scatter slice_scatter diagonal_scatter as_strided_scatter bernoulli "
      "cauchy exponential geometric log_normal normal* random uniform rrelu_with_noise* "
      "_foreach_copy _foreach_zero"};
  if (!call.name.starts_with("aten::") || overwrite.find(call.name) != nullptr) return true;
  // An `out=` argument. An operator that works in place reads its first argument as well.
  return call.arguments.front().storage != storage && uses(call.results, storage);
}

}  // namespace

bool UnseenWork::allocates(std::string_view name) {
  return is_unfilled(name) || is_zeroed(name) || name == kFromArray;
}

void UnseenWork::note(const OperatorCall& call, Owner owner, bool in_function) {
  std::erase_if(buffers_, [&](Buffer& buffer) {
    if (buffer.zeroed && !in_function) buffer.storage = 0;
    if (uses(call.arguments, buffer.storage)) {
      return call.hint != Hint::view && (buffer.zeroed || fills(call, buffer.storage));
    }
    if (uses(call.results, buffer.storage)) buffer.storage = 0;  // Freed unfilled, then reused.
    return false;
  });
  if (call.results.empty() || buffers_.size() >= kMaxBuffers) return;
  const Value& made = call.results.front();
  if (made.storage == 0 || uses(call.arguments, made.storage) != (call.name == kFromArray)) return;
  // Integers are sizes and indices, and a buffer of one element or none is a placeholder.
  if (made.holds_integers) return;
  if (std::ranges::all_of(made.shape, [](auto size) { return size == 1; })) return;
  if (std::ranges::count(made.shape, 0) > 0) return;
  if (is_unfilled(call.name)) buffers_.push_back({made.storage, owner, false});
  if (in_function && is_zeroed(call.name)) buffers_.push_back({made.storage, owner, true});
  if (in_function && call.name == kFromArray) buffers_.push_back({0, owner, false});
}

bool UnseenWork::settle(Owner owner) {
  return std::erase_if(buffers_, [&](const Buffer& buffer) { return buffer.owner == owner; }) > 0;
}

std::vector<UnseenWork::Owner> UnseenWork::settle_all() {
  std::vector<Owner> owners;
  owners.reserve(buffers_.size());
  for (const Buffer& buffer : buffers_) owners.push_back(buffer.owner);
  buffers_.clear();
  return owners;
}

}  // namespace layerwatt::count
