// Finds the bytes that each layer returns in the largest of one thread's top-level calls.
#pragma once

#include <layerwatt/detail/engine.hpp>
#include <span>
#include <unordered_map>
#include <vector>

#include "count/tensor_sizes.hpp"
#include "record/work_log.hpp"

namespace layerwatt::capture {

class OutputBytes {
 public:
  explicit OutputBytes(v1::detail::Engine& engine) : engine_{&engine} {}
  OutputBytes(const OutputBytes&) = delete;
  OutputBytes& operator=(const OutputBytes&) = delete;
  ~OutputBytes() { release(); }

  /// The engine's tensors, which are not kept alive. `parents` is by layer.
  void add(LayerId layer, std::span<void* const> tensors, std::span<const LayerId> parents);
  /// The outputs of the open top-level call.
  [[nodiscard]] std::span<const count::LayerTensor> held() const { return held_; }
  [[nodiscard]] std::uint64_t total() const { return total_; }
  /// Ends that call.
  void finish(LayerId top, std::span<const LayerId> parents, WorkLog& log);

 private:
  /// Adds the held outputs to `sums_`.
  void fold(LayerId top, std::span<const LayerId> parents);
  void release();

  v1::detail::Engine* engine_;
  std::vector<count::LayerTensor> held_;
  std::vector<std::uint64_t> sums_;
  std::uint64_t total_ = 0;
  // Summing by layer is slow, so it is done only for a call that sets a record.
  bool has_record_ = false;
  std::vector<std::uint64_t> largest_output_;  // By layer, plus one: 0 is a layer not yet seen.
  std::unordered_map<LayerId, std::uint64_t> largest_total_;
  std::vector<LayerId> newly_seen_;
};

}  // namespace layerwatt::capture
