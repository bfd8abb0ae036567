#include "capture/output_bytes.hpp"

#include <algorithm>
#include <utility>

namespace layerwatt::capture {
namespace {

// A call with more outputs than this is summed in parts, which bounds the memory that it takes.
constexpr std::size_t kMostHeld = std::size_t{1} << 16U;

/// A tensor without storage gets an odd number, which no address is.
bool is_address(std::uint64_t tensor) { return tensor % 2 == 0; }

}  // namespace

void OutputBytes::add(LayerId layer, std::span<void* const> tensors,
                      std::span<const LayerId> parents) {
  if (held_.size() >= kMostHeld) fold(kNoLayer, parents);
  std::uint64_t bytes = 0;
  for (void* const tensor : tensors) {
    const v1::detail::Storage storage = engine_->reserve(tensor);
    const auto address = reinterpret_cast<std::uintptr_t>(storage.address);
    held_.push_back({address != 0 ? address : (2 * held_.size()) + 1, layer, storage.bytes});
    bytes += storage.bytes;
  }
  total_ += bytes;
  if (largest_output_.size() <= layer) largest_output_.resize(layer + 1);
  if (bytes < largest_output_[layer]) return;
  if (largest_output_[layer] == 0) newly_seen_.push_back(layer);
  largest_output_[layer] = bytes + 1;
  has_record_ = true;
}

void OutputBytes::finish(LayerId top, std::span<const LayerId> parents, WorkLog& log) {
  std::uint64_t& largest = largest_total_[top];
  if (std::exchange(has_record_, false) || total_ > largest) {
    largest = std::max(largest, total_);
    fold(top, parents);
    for (const LayerId layer : newly_seen_) log.add_bytes(layer, {.outputs = 0});
    for (LayerId layer = 0; layer < sums_.size(); ++layer) {
      if (sums_[layer] > 0) log.add_bytes(layer, {.outputs = sums_[layer]});
    }
    newly_seen_.clear();
  }
  release();
  sums_.clear();
  total_ = 0;
}

void OutputBytes::fold(LayerId top, std::span<const LayerId> parents) {
  const std::vector<std::uint64_t> more = count::sum_tensor_sizes(held_, parents, top);
  sums_.resize(std::max(sums_.size(), more.size()));
  for (std::size_t layer = 0; layer < more.size(); ++layer) sums_[layer] += more[layer];
  release();
}

void OutputBytes::release() {
  for (const count::LayerTensor& one : held_) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): it was an address.
    if (is_address(one.tensor)) engine_->release(reinterpret_cast<const void*>(one.tensor));
  }
  held_.clear();
}

}  // namespace layerwatt::capture
