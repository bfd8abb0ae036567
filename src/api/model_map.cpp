#include "api/model_map.hpp"

namespace layerwatt::v1::detail {
namespace {

std::string_view unqualified(std::string_view name) {
  name = name.substr(0, name.find('<'));
  return name.substr(name.rfind(':') + 1);
}

/// "MaxPool2d" and "aten::max_pool2d" give the same.
std::string name_key(std::string_view name) {
  std::string key;
  for (const char letter : unqualified(name)) {
    if (letter == '_') continue;
    key += letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
  }
  return key;
}

}  // namespace

bool within(const LayerRecord* layer, const LayerRecord* outer) {
  while (layer != nullptr && layer != outer) layer = layer->parent;
  return layer != nullptr;
}

std::string_view plain_type(std::string_view type) {
  type = unqualified(type);
  if (type.ends_with("Impl") && type != "Impl") type.remove_suffix(4);
  return type;
}

void ModelMap::add_module(const void* module, LayerRecord* layer, std::string_view type,
                          bool weightless_leaf) {
  modules_[module] = layer;
  places_[layer] = order_.size();
  children_[layer->parent].push_back(order_.size());
  order_.push_back({layer, weightless_leaf ? name_key(type) : "",
                    type == "Sequential" || type == "ModuleList" || type == "ModuleDict"});
  add_layer(layer);
}

void ModelMap::add_layer(LayerRecord* layer) {
  while (layer != nullptr && layers_.try_emplace(layer->id, layer).second) layer = layer->parent;
}

bool ModelMap::has_children(const LayerRecord* layer) const { return children_.contains(layer); }

LayerRecord* ModelMap::caller(LayerRecord* layer, const LayerRecord* limit) const {
  while (layer != limit && layer->parent != nullptr) {
    const LayerRecord* const child = layer;
    layer = layer->parent;
    const auto place = places_.find(layer);
    if (place == places_.end() || !order_[place->second].only_holds) break;
    if (order_[children_.at(layer).back()].layer != child) break;
  }
  return layer;
}

LayerRecord* ModelMap::named_like(std::string_view name, const LayerRecord* last,
                                  const LayerRecord* around) const {
  const std::string key = name_key(name);
  const auto place = places_.find(last);
  if (key.empty() || place == places_.end()) return nullptr;
  for (std::size_t next = place->second + 1; next < order_.size(); ++next) {
    const Entry& entry = order_[next];
    if (entry.key == key || entry.key == "functional") return entry.layer;
    if (entry.key.empty() && !has_children(entry.layer)) break;  // Its weights would have shown.
  }
  if (const auto siblings = children_.find(around); siblings != children_.end()) {
    for (const std::size_t sibling : siblings->second) {
      if (order_[sibling].key == key) return order_[sibling].layer;
    }
  }
  return nullptr;
}

void Operands::tensor(const TensorInfo& tensor) {
  ValueReader::tensor(tensor);
  if (owner != nullptr) return;
  owner = model_->weight(tensor.address);
  weight = owner ? tensor.address : nullptr;
  if (owner == nullptr) owner = model_->weight(tensor.storage.address);
  weight_leads = owner != nullptr && values.size() == 1;
}

}  // namespace layerwatt::v1::detail
