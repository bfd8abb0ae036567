// Tells, while the job runs, when the model starts on a new batch.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "schema/site.hpp"

namespace layerwatt::capture {

/// A round is the work on one batch. In training it ends with the backward pass, however often the
/// layers are called. Otherwise it ends when a top-level layer is called again.
class Rounds {
 public:
  /// Whether this top-level call opens a round.
  bool opens(LayerId layer) {
    if (last_round_.size() <= layer) last_round_.resize(layer + 1);
    const bool awaits_backward = has_graph_ && trains_;
    const bool is_new =
        std::exchange(is_over_, false) || (last_round_[layer] == round_ && !awaits_backward);
    if (is_new) {
      ++round_;
      has_graph_ = false;
    }
    last_round_[layer] = round_;
    return is_new;
  }
  /// A top-level call has made autograd nodes.
  void note_graph() { has_graph_ = true; }
  void end_backward() { is_over_ = trains_ = true; }

 private:
  std::vector<std::uint64_t> last_round_;  // By layer.
  std::uint64_t round_ = 0;
  bool is_over_ = true;
  bool has_graph_ = false;
  bool trains_ = false;
};

}  // namespace layerwatt::capture
