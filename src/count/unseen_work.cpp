#include "count/unseen_work.hpp"

#include <algorithm>

#include "count/rule_table.hpp"

namespace layerwatt::count {
namespace {

// Stop tracking new buffers past this many: there is enough evidence of an unseen kernel already.
constexpr std::size_t kMaxBuffers = 256;
constexpr std::string_view kFromArray = "aten::lift_fresh";
// The last operator that `Tensor.numpy` calls.
constexpr std::string_view kToArray = "aten::resolve_neg";

bool is_unfilled(std::string_view name) {
  static const RuleTable names{"empty empty_like empty_strided new_empty new_empty_strided"};
  return names.find(name) != nullptr;
}

bool is_constant(std::string_view name) {
  static const RuleTable names{"zeros zeros_like new_zeros full full_like new_full"};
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
  return is_unfilled(name) || is_constant(name) || name == kFromArray || name == kToArray;
}

bool UnseenWork::explains(const OperatorCall& call, Source source, Buffer& buffer) {
  if (buffer.state == State::constant && source != Source::function) buffer.storage = 0;
  // `torch.tensor` fills a buffer from a list with no operator, may convert it, and then lifts it.
  if (call.name == kFromArray) {
    return uses(call.arguments, buffer.storage) || uses(call.arguments, buffer.converted);
  }
  if (uses(call.results, buffer.converted)) buffer.converted = 0;
  if (!uses(call.arguments, buffer.storage)) {
    if (uses(call.results, buffer.storage)) buffer.storage = 0;  // Freed unfilled, then reused.
    return false;
  }
  if (call.hint == Hint::view) return false;
  if (buffer.state == State::constant) return true;
  if (call.name == "aten::_to_copy" && !call.results.empty()) {
    buffer.converted = call.results.front().storage;
  }
  if (source == Source::function && (call.name == "aten::zero_" || call.name == "aten::fill_")) {
    buffer.state = State::constant;
    return false;
  }
  return fills(call, buffer.storage);
}

void UnseenWork::note(const OperatorCall& call, Owner owner, Source source) {
  const bool is_explained =
      std::erase_if(buffers_, [&](Buffer& buffer) { return explains(call, source, buffer); }) > 0;
  if (call.results.empty() || buffers_.size() >= kMaxBuffers) return;
  const Value& made = call.results.front();
  const bool is_array = call.name == kFromArray || call.name == kToArray;
  if (made.storage == 0 || uses(call.arguments, made.storage) != is_array) return;
  // Integers are sizes and indices, and a buffer of one element or none is a placeholder.
  if (made.holds_integers) return;
  if (std::ranges::all_of(made.shape, [](auto size) { return size == 1; })) return;
  if (std::ranges::count(made.shape, 0) > 0) return;
  if (is_unfilled(call.name)) buffers_.push_back({made.storage, owner});
  if (source == Source::function && is_constant(call.name)) {
    buffers_.push_back({made.storage, owner, State::constant});
  }
  if (!is_array || is_explained) return;
  const bool has_exported = std::ranges::any_of(buffers_, [&](const Buffer& buffer) {
    return buffer.owner == owner && buffer.state == State::exported;
  });
  if (source != Source::plain || (has_exported && call.name == kFromArray)) {
    buffers_.push_back({0, owner});
  } else if (!has_exported && call.name == kToArray) {
    buffers_.push_back({0, owner, State::exported});
  }
}

bool UnseenWork::settle(Owner owner) {
  bool ran = false;
  std::erase_if(buffers_, [&](const Buffer& buffer) {
    ran = ran || (buffer.owner == owner && buffer.state != State::exported);
    return buffer.owner == owner;
  });
  return ran;
}

std::vector<UnseenWork::Owner> UnseenWork::settle_all() {
  std::vector<Owner> owners;
  for (const Buffer& buffer : buffers_) {
    if (buffer.state != State::exported) owners.push_back(buffer.owner);
  }
  buffers_.clear();
  return owners;
}

}  // namespace layerwatt::count
