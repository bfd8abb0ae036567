// Copies an operator's arguments or results out of the engine, in the form that the rules take.
#pragma once

#include <layerwatt/detail/engine.hpp>
#include <vector>

#include "count/operator_call.hpp"

namespace layerwatt::capture {

class ValueReader : public v1::detail::Values {
 public:
  ValueReader() = default;
  ValueReader(const ValueReader&) = delete;
  ValueReader& operator=(const ValueReader&) = delete;
  virtual ~ValueReader() = default;

  void tensor(const v1::detail::TensorInfo& tensor) override {
    count::Value& value = add();
    value = {.kind = Kind::dense,
             .shape = {tensor.sizes, tensor.sizes + tensor.rank},
             .needs_gradient = tensor.needs_gradient,
             .type = tensor.type,
             .storage = reinterpret_cast<std::uintptr_t>(tensor.storage.address),
             .storage_bytes = tensor.storage.bytes,
             .holds_integers = tensor.holds_integers};
    if (tensor.last_offset != nullptr) {
      value.items.push_back({.kind = Kind::number, .number = *tensor.last_offset});
    }
  }
  void sparse(const v1::detail::TensorInfo& tensor, std::uint64_t stored_elements) override {
    add() = {.kind = Kind::sparse,
             .shape = {tensor.sizes, tensor.sizes + tensor.rank},
             .needs_gradient = tensor.needs_gradient,
             .number = static_cast<std::int64_t>(stored_elements),
             .type = tensor.type,
             .storage = reinterpret_cast<std::uintptr_t>(tensor.storage.address),
             .storage_bytes = tensor.storage.bytes};
  }
  void open_ragged(bool needs_gradient) override {
    add() = {.kind = Kind::ragged, .needs_gradient = needs_gradient};
    ++open_lists_;
  }
  void number(std::int64_t value) override { add() = {.kind = Kind::number, .number = value}; }
  void real(double value) override { add() = {.kind = Kind::real, .real = value}; }
  void other() override { add(); }
  void open_list() override {
    add().kind = Kind::list;
    ++open_lists_;
  }
  void close_list() override { --open_lists_; }

  std::vector<count::Value> values;

 private:
  using Kind = count::Value::Kind;
  static constexpr std::size_t kUsualArguments = 6;

  count::Value& add() {
    if (values.empty()) values.reserve(kUsualArguments);
    std::vector<count::Value>* list = &values;
    for (std::size_t depth = 0; depth < open_lists_; ++depth) list = &list->back().items;
    return list->emplace_back();
  }

  std::size_t open_lists_ = 0;
};

}  // namespace layerwatt::capture
