#pragma once

#include <array>
#include <cstdint>
#include <unordered_map>

#include "bindings/thread_spans.hpp"

namespace layerwatt::python {

/// What a call of a module means.
enum class Role : std::uint8_t {
  layer,
  wrapper,  ///< The same as the layer that it wraps.
  loss,
  criterion,  ///< The loss module that the user named, whose results are kept.
  foreign,    ///< No part of the model. Inside a layer it is that layer's work.
  guest,      ///< Seen only inside other work so far; to be looked at again if called on its own.
};

struct Binding {
  Token module = 0;
  Role role = Role::foreign;
  LayerId layer = 0;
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
