// The modules and weights of a LibTorch model, by which an operator is traced to its layer.
#pragma once

#include <layerwatt/detail/observer.hpp>
#include <string>
#include <unordered_map>
#include <vector>

#include "api/core.hpp"
#include "capture/value_reader.hpp"

namespace layerwatt::v1::detail {

/// Whether `layer` is `outer` or lies in it.
bool within(const LayerRecord* layer, const LayerRecord* outer);

/// "torch::nn::LinearImpl" becomes "Linear".
std::string_view plain_type(std::string_view type);

/// The watched modules, and what tells which of them an operator belongs to.
class ModelMap {
 public:
  void add_module(const void* module, LayerRecord* layer, std::string_view type,
                  bool weightless_leaf);
  /// For a layer that is no module.
  void add_layer(LayerRecord* layer);
  /// A tied weight stays with its first module.
  void add_weight(const void* address, LayerRecord* layer) { weights_.emplace(address, layer); }

  // Each gives null for what it does not know.
  [[nodiscard]] LayerRecord* module(const void* address) const { return find(modules_, address); }
  [[nodiscard]] LayerRecord* weight(const void* address) const { return find(weights_, address); }
  [[nodiscard]] LayerRecord* layer(LayerId id) const { return find(layers_, id); }
  [[nodiscard]] bool has_children(const LayerRecord* layer) const;
  /// The module whose code runs once `layer` has returned, as far as `limit`.
  [[nodiscard]] LayerRecord* caller(LayerRecord* layer, const LayerRecord* limit) const;
  /// The module without weights whose type is named like the operator: the next after `last` in
  /// the model's order, or else one among the children of `around`.
  [[nodiscard]] LayerRecord* named_like(std::string_view name, const LayerRecord* last,
                                        const LayerRecord* around) const;

 private:
  struct Entry {
    LayerRecord* layer;
    std::string key;  ///< Its type in lower-case letters and digits, if it is a weightless leaf.
    bool only_holds;  ///< It has no code of its own.
  };

  static LayerRecord* find(const auto& table, auto key) {
    const auto found = table.find(key);
    return found == table.end() ? nullptr : found->second;
  }

  std::vector<Entry> order_;
  std::unordered_map<const LayerRecord*, std::size_t> places_;
  std::unordered_map<const LayerRecord*, std::vector<std::size_t>> children_;
  std::unordered_map<LayerId, LayerRecord*> layers_;
  std::unordered_map<const void*, LayerRecord*> modules_;
  std::unordered_map<const void*, LayerRecord*> weights_;
};

/// An operator's values, and the first weight among them.
class Operands final : public capture::ValueReader {
 public:
  explicit Operands(const ModelMap& model) : model_{&model} {}

  void tensor(const TensorInfo& tensor) override;

  LayerRecord* owner = nullptr;
  const void* weight = nullptr;  ///< Set if it is the weight itself, and not a view of it.
  bool weight_leads = false;     ///< It is in the first argument.

 private:
  const ModelMap* model_;
};

}  // namespace layerwatt::v1::detail
