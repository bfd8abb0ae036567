// What each Python module is to a capture.
#pragma once

#include <Python.h>

#include <array>
#include <cstdint>
#include <unordered_map>

#include "capture/capture.hpp"

namespace layerwatt::python {

using capture::Role;
using capture::Token;

/// How much of a module's own work follows from its class.
enum class Stock : std::uint8_t {
  no,
  function,   ///< The work follows from the shape of its input.
  weighted,   ///< And from those of its weight and bias.
  container,  ///< It only calls its children.
};

struct Binding {
  Token module = 0;
  const PyTypeObject* type = nullptr;  ///< `stock` holds only while the module has this class.
  LayerId layer = 0;
  Role role = Role::foreign;
  Stock stock = Stock::no;
  bool has_rule = false;
};

/// Modules by address. The map's nodes lie far apart, so a compact cache stands in front of it.
class ModuleTable {
 public:
  void bind(const Binding& binding) { cached(binding.module) = all_[binding.module] = binding; }
  void unbind(Token module) {
    all_.erase(module);
    cached(module) = {};
  }
  void clear() {
    all_.clear();
    cache_.fill({});
  }

  /// Null if it is not bound. It stays valid until the next call.
  const Binding* find(Token module) {
    Binding& slot = cached(module);
    if (slot.module == module) return &slot;
    const auto found = all_.find(module);
    return found == all_.end() ? nullptr : &(slot = found->second);
  }

 private:
  static constexpr unsigned kCacheBits = 9;

  Binding& cached(Token module) {
    return cache_[(module * 0x9E3779B97F4A7C15U) >> (64 - kCacheBits)];
  }

  std::array<Binding, std::size_t{1} << kCacheBits> cache_{};
  std::unordered_map<Token, Binding> all_;
};

}  // namespace layerwatt::python
