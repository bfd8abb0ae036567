// Layers, operators, backward ownership and MACs for a LibTorch model. docs/cpp.md is the manual.
// It is compiled by the user's build, so that the library depends on no version of LibTorch.
#pragma once

#include <ATen/SequenceNumber.h>
#include <torch/nn/module.h>

#include <layerwatt/detail/observer.hpp>
#include <layerwatt/detail/torch_call.hpp>
#include <layerwatt/layerwatt.hpp>
#include <unordered_set>
#include <vector>

namespace layerwatt::v1 {
namespace detail {

/// One node of a backward pass, with the summing of its results.
inline bool is_task(const at::RecordFunction& record) {
  constexpr std::string_view kTask = "autograd::engine::evaluate_function";
  return std::string_view{record.name()}.substr(0, kTask.size()) == kTask;
}

}  // namespace detail

namespace libtorch {

/// Follows the operators of the thread that makes it, and that thread's backward passes, until it
/// is destroyed on the same thread. A thread has at most one.
class Watch {
 public:
  explicit Watch(Session& session)
      : observer_{session, at::RecordFunction::currentThreadId(), &at::sequence_number::peek},
        operators_{at::addThreadLocalCallback(at::RecordFunctionCallback{&begin, &end}
                                                  .scopes({at::RecordScope::FUNCTION})
                                                  .needsInputs(true)
                                                  .needsOutputs(true))},
        nodes_{at::addThreadLocalCallback(
            at::RecordFunctionCallback{&begin_node}.scopes({at::RecordScope::BACKWARD_FUNCTION}))} {
  }
  Watch(Session& session, const torch::nn::Module& model) : Watch{session} { add(model, ""); }
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;
  ~Watch() {
    at::removeCallback(nodes_);
    at::removeCallback(operators_);
  }

  /// Makes layers of a module and its descendants, with names that start with `name`.
  void add(const torch::nn::Module& module, const std::string& name) {
    std::unordered_set<const void*> seen;
    std::int64_t params = 0;
    for (const at::Tensor& one : module.parameters()) {
      if (one.defined() && seen.insert(one.unsafeGetTensorImpl()).second) params += one.numel();
    }
    std::vector<at::Tensor> own = module.parameters(false);
    for (const at::Tensor& buffer : module.buffers(false)) own.push_back(buffer);
    const auto children = module.named_children();
    if (!observer_.add_module(&module, name, module.name(), static_cast<std::uint64_t>(params),
                              own.empty() && children.is_empty())) {
      return;
    }
    for (const at::Tensor& weight : own) {
      if (!weight.defined()) continue;
      tensors_.emplace_back(weight.getIntrusivePtr());
      if (weight.has_storage()) storages_.push_back(weight.storage().getWeakStorageImpl());
      observer_.add_weight(&module, weight.unsafeGetTensorImpl(),
                           detail::storage_of(*weight.unsafeGetTensorImpl()).address,
                           !weight.is_cpu());
    }
    for (const auto& child : children) {
      add(*child.value(), name.empty() ? child.key() : name + "." + child.key());
    }
  }

 private:
  static std::unique_ptr<at::ObserverContext> begin(const at::RecordFunction& record) {
    const detail::TorchCall call{record};
    detail::is_task(record) ? detail::Observer::begin_task()
                            : detail::Observer::begin_operator(call);
    return nullptr;
  }
  static void end(const at::RecordFunction& record, at::ObserverContext* /*context*/) {
    const detail::TorchCall call{record};
    detail::is_task(record) ? detail::Observer::end_task() : detail::Observer::end_operator(call);
  }
  static std::unique_ptr<at::ObserverContext> begin_node(const at::RecordFunction& record) {
    const detail::Node node = detail::node_of(record);
    detail::Observer::begin_node(node.thread, node.sequence);
    return nullptr;
  }

  // Weak references keep the addresses from being reused, but hold none of the data.
  std::vector<c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>> tensors_;
  std::vector<c10::weak_intrusive_ptr<c10::StorageImpl>> storages_;
  detail::Observer observer_;
  at::CallbackHandle operators_;
  at::CallbackHandle nodes_;
};

/// The module's layer, for a Scope. It is empty unless this thread watches the module.
inline Layer layer_of(const torch::nn::Module& module) noexcept {
  return detail::Observer::layer_of(&module);
}

}  // namespace libtorch
}  // namespace layerwatt::v1
