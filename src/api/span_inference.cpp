#include "api/span_inference.hpp"

#include <algorithm>

#include "count/rules.hpp"

namespace layerwatt::v1::detail {
namespace {

// The node that adds to a parameter's gradient has no number. It follows the node that fed it.
constexpr Origins::Sequence kUnnumberedNode = UINT64_MAX;

bool is_loss(std::string_view name) {
  return name.find("_loss") != std::string_view::npos || name == "aten::kl_div" ||
         name.starts_with("aten::binary_cross_entropy");
}

bool writes_weight(std::string_view name, const Operands& operands) {
  return operands.weight_leads && name.ends_with('_') && !name.ends_with("__");
}

/// An optimizer combines a weight only with tensors of its own shape, element by element.
bool could_be_update(std::string_view name, const Operands& operands) {
  if (operands.owner == nullptr || name.starts_with("aten::_foreach_") ||
      writes_weight(name, operands)) {
    return true;
  }
  if (name == "aten::linear" || name == "aten::matmul" || count::has_formula(name)) return false;
  const count::Shape* shape = nullptr;
  for (const count::Value& value : operands.values) {
    if (!value.items.empty() && value.items[0].kind == count::Value::Kind::dense) return false;
    if (value.shape.empty()) continue;
    if (shape != nullptr && *shape != value.shape) return false;
    shape = &value.shape;
  }
  return true;
}

}  // namespace

LayerRecord* SpanInference::scoped_layer() const {
  const std::size_t floor = spans_.floor();
  return floor == 0 ? nullptr : spans_.frames()[floor - 1].layer;
}

void SpanInference::settle(NextSequence next) {
  spans_.pop_to(spans_.floor(), next);
  if (stage_ == Stage::update) core_->end_update();
  stage_ = Stage::outside;
  last_ = around_ = scoped_layer();
  opening_ = {};
}

void SpanInference::begin_stage(Stage stage, NextSequence next) {
  if (stage_ == stage) return;
  settle(next);
  stage_ = stage;
  reached_model_ = false;
  if (stage == Stage::loss) spans_.push({layerwatt::Activity::loss}, next);
  if (stage == Stage::update) spans_.push({layerwatt::Activity::optimizer}, next);
}

void SpanInference::join_model_call(const void* sign, std::string_view name, NextSequence next) {
  if (sign != nullptr && opening_.first == sign && opening_.second == name) settle(next);
  begin_stage(Stage::model, next);
  if (opening_.first == nullptr) opening_ = {sign, std::string{name}};
}

void SpanInference::on_operator(std::string_view name, const Operands& operands, bool makes_graph,
                                NextSequence next) {
  if (const std::size_t floor = spans_.floor(); floor > 0) {
    const Site site = spans_.frames()[floor - 1].site;
    if (site.is_layer() && site.phase() == layerwatt::Phase::forward) {
      begin_stage(Stage::model, next);
      place_in_model(name, operands, next);
    } else {
      settle(next);
    }
    return;
  }
  const bool after_backward = stage_ == Stage::backward || stage_ == Stage::update;
  const bool writes = !makes_graph && writes_weight(name, operands);
  if (after_backward && !makes_graph && could_be_update(name, operands)) {
    begin_stage(Stage::update, next);
    if (writes) core_->note_update();
  } else if (is_loss(name)) {
    begin_stage(Stage::loss, next);
  } else if (stage_ == Stage::model || (operands.owner != nullptr && !writes)) {
    join_model_call(operands.weight, name, next);
    place_in_model(name, operands, next);
  } else if (after_backward) {
    // Logging or clipping, after which the optimizer may still come or go on.
    spans_.pop_to(0, next);
    if (stage_ == Stage::update) core_->end_update();
    stage_ = Stage::backward;
    reached_model_ = false;
  }
  spans_.resume();
}

void SpanInference::place_in_model(std::string_view name, const Operands& operands,
                                   NextSequence next) {
  LayerRecord* const scope = scoped_layer();
  LayerRecord* layer = operands.owner ? operands.owner : model_->named_like(name, last_, around_);
  if (layer == nullptr || (scope != nullptr && !within(layer, scope))) {
    go_to(around_, false, next);
    return;
  }
  const bool container = model_->has_children(layer);
  go_to(layer, !container && (operands.owner == nullptr || used_.contains(operands.weight)), next);
  if (operands.weight != nullptr) used_.insert(operands.weight);
  last_ = layer;
  around_ = container ? layer : model_->caller(layer, scope);
}

void SpanInference::go_to(LayerRecord* layer, bool anew, NextSequence next) {
  const std::vector<ScopeFrame>& frames = spans_.frames();
  const std::size_t floor = spans_.floor();
  std::size_t kept = frames.size();
  while (kept > floor &&
         (!within(layer, frames[kept - 1].layer) || (anew && frames[kept - 1].layer == layer))) {
    --kept;
  }
  const LayerRecord* const inner = kept > 0 ? frames[kept - 1].layer : nullptr;
  if (kept == frames.size() && inner == layer) return;
  used_.clear();
  spans_.pop_to(kept, next);
  std::vector<LayerRecord*> path;
  for (; layer != nullptr && layer != inner; layer = layer->parent) path.push_back(layer);
  for (; !path.empty(); path.pop_back()) {
    spans_.push({{path.back()->id, layerwatt::Phase::forward}, path.back()}, next);
  }
}

void SpanInference::enter(Site site, LayerRecord* layer, bool in_backward, NextSequence next) {
  const bool forward = layer != nullptr && site.phase() == layerwatt::Phase::forward;
  if (!in_backward) {
    const bool nests = forward && layer->parent != nullptr &&
                       (spans_.floor() == 0 || within(layer->parent, scoped_layer()));
    if (nests) {
      join_model_call(spans_.floor() == 0 ? layer : nullptr, "", next);
      go_to(layer->parent, false, next);
    } else {
      settle(next);
      if (forward) stage_ = Stage::model;
    }
    last_ = around_ = layer;
  }
  spans_.push({site, layer, true}, next);
}

void SpanInference::leave(NextSequence next) {
  const std::size_t floor = spans_.floor();
  if (floor == 0) return;
  LayerRecord* const layer = spans_.frames()[floor - 1].layer;
  spans_.pop_to(floor - 1, next);
  if (spans_.frames().empty() && stage_ != Stage::backward) stage_ = Stage::outside;
  around_ = spans_.frames().empty() ? nullptr : spans_.frames().back().layer;
  if (!within(last_, layer)) last_ = layer;
}

void SpanInference::on_node(std::optional<Origins::Sequence> node, NextSequence next) {
  begin_stage(Stage::backward, next);
  if (node == kUnnumberedNode) {
    spans_.resume();
    return;
  }
  const Origins& origins = spans_.origins();
  const std::vector<ScopeFrame>& frames = spans_.frames();
  const auto floor = static_cast<std::ptrdiff_t>(spans_.floor());
  std::vector<ScopeFrame> path;
  for (auto id = node ? origins.owner(*node) : Origins::kNoCall; origins.find(id) != nullptr;
       id = origins.find(id)->parent) {
    ScopeFrame frame{.site = origins.find(id)->site, .forward_call = id};
    if (frame.site.is_layer()) {
      frame.layer = model_->layer(frame.site.layer());
      frame.site = {frame.site.layer(), layerwatt::Phase::backward};
      reached_model_ = true;
    }
    const auto scopes = frames.begin() + floor;
    if (std::ranges::find(frames.begin(), scopes, frame.site, &ScopeFrame::site) != scopes) break;
    path.push_back(frame);
  }
  if (!node || origins.forgotten(*node)) {
    core_->session().warn({Code::graph_without_owner});
  } else if (path.empty() && !reached_model_) {
    // What lies between the last layer and the root of the graph is the loss.
    path.push_back({layerwatt::Activity::loss});
  }
  std::size_t kept = spans_.floor();
  for (; !path.empty() && kept < frames.size() && frames[kept].site == path.back().site &&
         frames[kept].forward_call == path.back().forward_call;
       ++kept) {
    path.pop_back();
  }
  spans_.pop_to(kept, next);
  for (; !path.empty(); path.pop_back()) spans_.push(path.back(), next);
}

}  // namespace layerwatt::v1::detail
