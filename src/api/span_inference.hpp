// LibTorch has no module hooks, so the C++ API works out which layer is running from the weights
// and names of the operators that it sees.
#pragma once

#include <unordered_set>

#include "api/model_map.hpp"
#include "api/scope_stack.hpp"

namespace layerwatt::v1::detail {

/// Keeps the spans open that the coming operator belongs to. docs/cpp.md states the rules.
class SpanInference {
 public:
  SpanInference(Core& core, const ModelMap& model)
      : core_{&core}, model_{&model}, spans_{core.session().recorder()} {}

  /// For an operator that is in no other, and in no backward pass.
  void on_operator(std::string_view name, const Operands& operands, bool makes_graph,
                   NextSequence next);
  /// `node` is empty if another thread made it.
  void on_node(std::optional<Origins::Sequence> node, NextSequence next);
  void enter(Site site, LayerRecord* layer, bool in_backward, NextSequence next);
  void leave(NextSequence next);
  /// Ends the spans that were inferred since the innermost scope began.
  void settle(NextSequence next);

  [[nodiscard]] ScopeStack& spans() { return spans_; }

 private:
  enum class Stage : std::uint8_t { outside, model, loss, backward, update };

  void begin_stage(Stage stage, NextSequence next);
  /// A call ends when the weight and operator, or the scope, that began it come round again.
  void join_model_call(const void* sign, std::string_view name, NextSequence next);
  void place_in_model(std::string_view name, const Operands& operands, NextSequence next);
  /// Leaves `layer` innermost. With `anew`, it starts another call of it.
  void go_to(LayerRecord* layer, bool anew, NextSequence next);
  /// The layer of the innermost scope, if there is one.
  [[nodiscard]] LayerRecord* scoped_layer() const;

  Core* core_;
  const ModelMap* model_;
  ScopeStack spans_;
  Stage stage_ = Stage::outside;
  LayerRecord* last_ = nullptr;                  ///< The layer that was last recognised.
  LayerRecord* around_ = nullptr;                ///< Where an operator goes that nothing places.
  std::unordered_set<const void*> used_;         ///< The weights of the innermost call so far.
  std::pair<const void*, std::string> opening_;  ///< What began the model's call.
  bool reached_model_ = false;                   ///< By this backward pass.
};

}  // namespace layerwatt::v1::detail
