// Lets the Python extension observe torch without linking it. adapter.py compiles this file against
// the installed torch, and loads it.
#include <ATen/PythonTorchFunctionTLS.h>
#include <ATen/SavedTensorHooks.h>
#include <ATen/SequenceNumber.h>
#include <c10/core/CPUAllocator.h>
#include <torch/csrc/autograd/forward_grad.h>
#include <torch/csrc/autograd/functions/accumulate_grad.h>

#include <layerwatt/detail/torch_call.hpp>

namespace layerwatt::v1::detail {

struct Callbacks {
  friend auto& member_of(Callbacks tag, const at::RecordFunction& record);
};
template struct PrivateMember<Callbacks, &at::RecordFunction::step_callbacks_>;

namespace {

Engine::Listener listener;

/// Keeping every operator's results would cost an allocation each. The dispatcher asks whether
/// they are wanted only after the start callback, so that callback can choose.
class AdapterCall final : public TorchCall {
 public:
  using TorchCall::TorchCall;

  void keep_results() const override {
    const_cast<at::StepCallbacks&>(member_of(Callbacks{}, *record_)).needs_outputs_ = true;
  }
};

std::unique_ptr<at::ObserverContext> begin_operator(const at::RecordFunction& record) {
  listener.begin_operator(AdapterCall{record});
  return nullptr;
}
void end_operator(const at::RecordFunction& record, at::ObserverContext* /*context*/) {
  listener.end_operator(AdapterCall{record});
}
std::unique_ptr<at::ObserverContext> begin_node(const at::RecordFunction& record) {
  listener.begin_node(node_of(record));
  return nullptr;
}
void end_node(const at::RecordFunction& /*record*/, at::ObserverContext* /*context*/) {
  listener.end_node();
}

/// Autograd swaps a thread's callbacks around each node, so only torch knows which are there now.
void set_callback(const at::RecordFunctionCallback& callback, bool wanted) {
  for (const auto& entry : at::get_record_function_tls_().sorted_tls_callbacks_) {
    if (entry.callback_.start() != callback.start()) continue;
    if (!wanted) at::removeCallback(entry.handle_);
    return;
  }
  if (wanted) at::addThreadLocalCallback(callback);
}

std::uint64_t mix(std::uint64_t hash, std::uint64_t value) {
  hash = (hash ^ value) * 0x9E3779B97F4A7C15U;
  return hash ^ (hash >> 29U);
}

/// Passes every request on to torch's own allocator, so the job gets the very same blocks. Torch's
/// own way to report memory has room for one listener, which torch.profiler needs.
class ReportingAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(std::size_t bytes) override {
    c10::DataPtr block = inner_->allocate(bytes);
    if (block && block.compare_exchange_deleter(inner_free_, report_and_free)) {
      listener_.allocated(block.get(), bytes);
    }
    return block;
  }
  [[nodiscard]] c10::DeleterFnPtr raw_deleter() const override { return report_and_free; }
  void copy_data(void* to, const void* from, std::size_t bytes) const override {
    inner_->copy_data(to, from, bytes);
  }

  /// It leaves an allocator of the user's alone.
  static bool watch(const Engine::MemoryListener& given, bool on) {
    static auto* const self = new ReportingAllocator;  // Tensors outlive static objects.
    if (inner_ == nullptr) {
      listener_ = given;
      inner_ = c10::GetDefaultCPUAllocator();
      inner_free_ = inner_->raw_deleter();
    }
    c10::Allocator* const wanted = on ? self : inner_;
    const bool may_replace = c10::GetCPUAllocator() == (on ? inner_ : self);
    if (may_replace && inner_free_ != nullptr) c10::SetCPUAllocator(wanted);
    return c10::GetCPUAllocator() == wanted;
  }

 private:
  static void report_and_free(void* block) {
    listener_.freed(block);
    inner_free_(block);
  }

  static inline Engine::MemoryListener listener_{};
  static inline c10::Allocator* inner_ = nullptr;
  static inline c10::DeleterFnPtr inner_free_ = nullptr;
};

class TorchEngine final : public Engine {
 public:
  void listen(const Listener& given) noexcept override { listener = given; }

  void watch(bool operators, bool nodes) noexcept override {
    set_callback(operators_, operators);
    set_callback(nodes_, nodes);
  }

  std::uint64_t thread() noexcept override { return at::RecordFunction::currentThreadId(); }
  std::uint64_t next_node() noexcept override { return at::sequence_number::peek(); }

  Mode mode() noexcept override {
    c10::impl::LocalDispatchKeySet local = c10::impl::tls_local_dispatch_key_set();
    const bool is_plain = c10::default_included_set.isSupersetOf(local.included_) &&
                          !at::impl::torch_function_mode_enabled();
    const bool has_hooks = !at::SavedTensorDefaultHooks::get_tls_state().stack.empty();
    if (!is_plain) return {0, has_hooks};
    return {mix(local.excluded_.raw_repr(), c10::GradMode::is_enabled() ? 1 : 2) | 1U, has_hooks};
  }

  std::uint64_t signature(void* tensor) noexcept override {
    const c10::TensorImpl& impl = *static_cast<c10::TensorImpl*>(tensor);
    if (is_wrapper(impl) || impl.is_nested() || !impl.has_storage() || !has_size(impl)) return 0;
    std::uint64_t hash = mix(impl.key_set().raw_repr(), impl.dtype().itemsize());
    hash = mix(hash, (impl.requires_grad() ? 1U : 0U) + (impl.is_contiguous() ? 2U : 0U));
    for (const std::int64_t size : impl.sizes()) hash = mix(hash, size);
    return hash | 1U;
  }

  Storage reserve(void* tensor) noexcept override {
    const c10::TensorImpl& impl = *static_cast<c10::TensorImpl*>(tensor);
    if (!has_size(impl) || !impl.dtype_initialized()) return {};
    const std::uint64_t bytes = impl.numel() * impl.dtype().itemsize();
    const Storage storage = storage_of(impl);
    if (storage.address == nullptr) return reserve_inner(impl, bytes);
    return {impl.unsafe_storage().getWeakStorageImpl().release(), std::min(bytes, storage.bytes)};
  }

  void release(const void* storage) noexcept override {
    const auto last_owner = c10::weak_intrusive_ptr<c10::StorageImpl>::reclaim(
        static_cast<c10::StorageImpl*>(const_cast<void*>(storage)));
  }

  bool has_tangent(void* tensor) noexcept override {
    auto* const impl = static_cast<c10::TensorImpl*>(tensor);
    // Under torch.func, the operators on tangents are reported like any others.
    if (impl->autograd_meta() == nullptr || is_wrapper(*impl)) return false;
    if (!torch::autograd::ForwardADLevel::try_get_by_idx(0)) return false;
    using Pointer = c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;
    return at::Tensor{Pointer::reclaim_copy(impl)}._fw_grad(0).defined();
  }

  Extent extent(void* tensor) noexcept override {
    const c10::TensorImpl& impl = *static_cast<c10::TensorImpl*>(tensor);
    if (storage_of(impl).address == nullptr || impl.is_nested() || !impl.is_cpu()) return {};
    const c10::StorageImpl& storage = *impl.unsafe_storage().unsafeGetStorageImpl();
    return {storage.data(), static_cast<std::uint64_t>(impl.storage_offset()), bytes_of(impl)};
  }

  bool watch_memory(const MemoryListener& given, bool on) noexcept override {
    return ReportingAllocator::watch(given, on);
  }

  const void* accumulated() noexcept override {
    const auto running = torch::autograd::get_current_node();
    const auto* const node = dynamic_cast<torch::autograd::AccumulateGrad*>(running.get());
    return node != nullptr ? node->variable.unsafeGetTensorImpl() : nullptr;
  }

 private:
  /// For a tensor that keeps its elements in others. One of unknown kind is taken to have `bytes`.
  [[gnu::noinline]] Storage reserve_inner(const c10::TensorImpl& impl, std::uint64_t bytes) {
    const std::vector<at::Tensor> parts = sparse_parts(impl);
    if (parts.empty()) return {nullptr, bytes};
    return {reserve(parts.front().unsafeGetTensorImpl()).address, storage_of(parts).bytes};
  }

  at::RecordFunctionCallback operators_ = at::RecordFunctionCallback{begin_operator, end_operator}
                                              .scopes({at::RecordScope::FUNCTION})
                                              .needsInputs(true);
  at::RecordFunctionCallback nodes_ =
      at::RecordFunctionCallback{begin_node, end_node}.scopes({at::RecordScope::BACKWARD_FUNCTION});
};

}  // namespace

extern "C" [[gnu::visibility("default")]] Engine* layerwatt_engine() {
  static TorchEngine engine;
  return &engine;
}

}  // namespace layerwatt::v1::detail
