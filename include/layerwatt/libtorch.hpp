// Layers, operators, backward ownership and MACs for a LibTorch model. docs/cpp.md is the manual.
// It is compiled by the user's build, so that the library depends on no version of LibTorch.
#pragma once

#include <ATen/SequenceNumber.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/record_function.h>
#include <c10/core/GradMode.h>
#include <torch/nn/module.h>

#include <layerwatt/detail/observer.hpp>
#include <layerwatt/layerwatt.hpp>
#include <unordered_set>
#include <vector>

namespace layerwatt::v1 {
namespace detail {

inline const void* storage_of(const at::Tensor& tensor) {
  return tensor.has_storage() ? tensor.storage().unsafeGetStorageImpl() : nullptr;
}

/// It calls no operator, since it runs inside the callbacks.
inline void describe(const c10::IValue& value, Values& values) {
  if (value.isTensor() && value.toTensor().defined()) {
    const at::Tensor& tensor = value.toTensor();
    if (tensor.is_nested() || (tensor.layout() != at::kStrided && !tensor.is_mkldnn())) {
      values.irregular();
    } else {
      values.tensor(tensor.sizes().data(), tensor.sizes().size(), tensor.requires_grad(),
                    tensor.unsafeGetTensorImpl(), storage_of(tensor));
    }
  } else if (value.isInt()) {
    values.number(value.toInt());
  } else if (value.isBool()) {
    values.number(value.toBool() ? 1 : 0);
  } else if (value.isList()) {
    values.open_list();
    for (const c10::IValue& item : value.toListRef()) describe(item, values);
    values.close_list();
  } else {
    values.other();
  }
}

#ifdef NDEBUG
inline c10::ArrayRef<const c10::IValue> inputs_of(const at::RecordFunction& record) {
  return record.inputs();
}
#else
// Without NDEBUG, inputs() asserts on a flag that a release build of LibTorch never sets. An
// explicit instantiation may name the private member that it returns.
inline c10::ArrayRef<const c10::IValue> inputs_of(const at::RecordFunction& record);
template <auto Member>
struct InputsReader {
  friend c10::ArrayRef<const c10::IValue> inputs_of(const at::RecordFunction& record) {
    return record.*Member;
  }
};
template struct InputsReader<&at::RecordFunction::inputs_>;
#endif

class TorchCall final : public Call {
 public:
  explicit TorchCall(const at::RecordFunction& record) : record_{&record} {}

  [[nodiscard]] bool is_task() const {
    constexpr std::string_view kTask = "autograd::engine::evaluate_function";
    return std::string_view{name()}.substr(0, kTask.size()) == kTask;
  }
  [[nodiscard]] const char* name() const override { return record_->name(); }
  [[nodiscard]] bool makes_graph() const override { return c10::GradMode::is_enabled(); }

  [[nodiscard]] Nature nature() const override {
    const auto full_name = record_->operator_name();
    const auto found =
        full_name ? c10::Dispatcher::singleton().findSchema(*full_name) : std::nullopt;
    if (!found) return Nature::note;
    if (found->hasKernelForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd)) {
      return Nature::composite;
    }
    if (found->hasTag(at::Tag::pointwise)) return Nature::pointwise;
    const auto& arguments = found->schema().arguments();
    const c10::AliasInfo* const alias = arguments.empty() ? nullptr : arguments[0].alias_info();
    const bool views =
        (alias != nullptr && !alias->isWrite()) || found->hasTag(at::Tag::inplace_view);
    return views ? Nature::view : Nature::opaque;
  }

  void arguments(Values& values) const override {
    for (const c10::IValue& value : inputs_of(*record_)) describe(value, values);
  }
  void results(Values& values) const override {
    for (const c10::IValue& value : record_->outputs()) describe(value, values);
  }

 private:
  const at::RecordFunction* record_;
};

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
        // Asking for a node's inputs would make autograd copy gradients that it otherwise moves.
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
      observer_.add_weight(&module, weight.unsafeGetTensorImpl(), detail::storage_of(weight),
                           !weight.is_cpu());
    }
    for (const auto& child : children) {
      add(*child.value(), name.empty() ? child.key() : name + "." + child.key());
    }
  }

 private:
  static std::unique_ptr<at::ObserverContext> begin(const at::RecordFunction& record) {
    const detail::TorchCall call{record};
    call.is_task() ? detail::Observer::begin_task() : detail::Observer::begin_operator(call);
    return nullptr;
  }
  static void end(const at::RecordFunction& record, at::ObserverContext* /*context*/) {
    const detail::TorchCall call{record};
    call.is_task() ? detail::Observer::end_task() : detail::Observer::end_operator(call);
  }
  static std::unique_ptr<at::ObserverContext> begin_node(const at::RecordFunction& record) {
    detail::Observer::begin_node(record.forwardThreadId(),
                                 static_cast<std::uint64_t>(record.seqNr()));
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
