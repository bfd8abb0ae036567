// Reads an operator from torch's RecordFunction, for LibTorch and Python alike. Not part of the
// API.
#pragma once

#include <ATen/NestedTensorImpl.h>
#include <ATen/SparseCsrTensorImpl.h>
#include <ATen/SparseTensorImpl.h>
#include <ATen/core/class_type.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/core/function.h>
#include <ATen/record_function.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <layerwatt/detail/engine.hpp>
#include <map>
#include <string_view>
#include <vector>

namespace layerwatt::v1::detail {

/// Reads a private member of RecordFunction: an explicit instantiation of this may name one.
template <typename Tag, auto Member>
struct PrivateMember {
  friend auto& member_of(Tag /*tag*/, const at::RecordFunction& record) { return record.*Member; }
};

#ifdef NDEBUG
inline c10::ArrayRef<const c10::IValue> stack_of(const at::RecordFunction& record) {
  return record.inputs();
}
#else
// Without NDEBUG, inputs() asserts on a flag that a release build of LibTorch never sets.
struct Inputs {
  friend auto& member_of(Inputs tag, const at::RecordFunction& record);
};
template struct PrivateMember<Inputs, &at::RecordFunction::inputs_>;
inline c10::ArrayRef<const c10::IValue> stack_of(const at::RecordFunction& record) {
  return member_of(Inputs{}, record);
}
#endif

/// A boxed call shows its whole stack, and functorch keeps values of its own at the bottom.
inline c10::ArrayRef<const c10::IValue> top_of(c10::ArrayRef<const c10::IValue> stack,
                                               std::size_t count) {
  return stack.slice(stack.size() - std::min(count, stack.size()));
}
inline c10::ArrayRef<const c10::IValue> inputs_of(const at::RecordFunction& record) {
  return top_of(stack_of(record), record.num_inputs());
}
inline c10::ArrayRef<const c10::IValue> outputs_of(const at::RecordFunction& record) {
  const c10::ArrayRef<const c10::IValue> stack(record.outputs().data(), record.outputs().size());
  return top_of(stack, record.num_outputs());
}

/// Whether the keys are those of a tensor that holds other tensors.
inline bool is_wrapper(c10::DispatchKeySet keys) {
  constexpr c10::DispatchKeySet kWrappers{
      c10::DispatchKey::Python, c10::DispatchKey::Batched, c10::DispatchKey::FuncTorchBatched,
      c10::DispatchKey::FuncTorchGradWrapper, c10::DispatchKey::Functionalize};
  return (keys & kWrappers).raw_repr() != 0;
}
inline bool is_wrapper(const c10::TensorImpl& tensor) { return is_wrapper(tensor.key_set()); }

/// A jagged tensor, or one that a compiler traces, throws when asked for its size.
inline bool has_size(const c10::TensorImpl& tensor) { return !tensor.has_symbolic_sizes_strides(); }

inline Storage storage_of(const c10::TensorImpl& tensor) {
  if (is_wrapper(tensor) || !tensor.has_storage() || tensor.is_wrapped_number()) return {};
  const c10::StorageImpl* const storage = tensor.unsafe_storage().unsafeGetStorageImpl();
  if (tensor.is_meta() || !has_size(tensor)) return {};
  return {storage, storage->nbytes()};
}

/// A sparse tensor's values and indices, or nothing for any other.
inline std::vector<at::Tensor> sparse_parts(const c10::TensorImpl& tensor) {
  if (const auto* const listed = dynamic_cast<const at::SparseTensorImpl*>(&tensor)) {
    return {listed->values(), listed->indices()};
  }
  if (const auto* const compressed = dynamic_cast<const at::SparseCsrTensorImpl*>(&tensor)) {
    return {compressed->values(), compressed->compressed_indices(), compressed->plain_indices()};
  }
  return {};
}

/// The storage of the values stands for all the parts.
inline Storage storage_of(const std::vector<at::Tensor>& parts) {
  Storage storage = parts.empty() ? Storage{} : storage_of(*parts.front().unsafeGetTensorImpl());
  storage.bytes = 0;
  for (const at::Tensor& part : parts) {
    if (has_size(*part.unsafeGetTensorImpl())) storage.bytes += part.nbytes();
  }
  return storage;
}

inline const std::int32_t* last_offset_of(const at::Tensor& tensor, const Storage& storage) {
  const bool is_readable = storage.bytes > 0 && tensor.is_cpu() && tensor.dim() == 1 &&
                           tensor.numel() > 0 && !tensor._is_zerotensor();
  if (!is_readable) return nullptr;
  return static_cast<const std::int32_t*>(tensor.const_data_ptr()) +
         ((tensor.numel() - 1) * tensor.stride(0));
}

inline void describe_ragged(const at::Tensor& tensor, Values& values) {
  const at::Tensor& shapes = at::native::get_nested_tensor_impl(tensor)->get_nested_sizes();
  values.open_ragged(tensor.requires_grad());
  for (std::int64_t row = 0; shapes.dim() == 2 && row < shapes.size(0); ++row) {
    values.tensor({shapes.const_data_ptr<std::int64_t>() + (row * shapes.stride(0)),
                   static_cast<std::size_t>(shapes.size(1)), tensor.requires_grad()});
  }
  values.close_list();
}

inline void describe_tensor(const at::Tensor& tensor, Values& values) {
  const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  if (!tensor.defined() || !has_size(impl) || (tensor.is_nested() && is_wrapper(impl))) {
    values.other();
    return;
  }
  if (tensor.is_nested()) {
    describe_ragged(tensor, values);
    return;
  }
  TensorInfo info{tensor.sizes().data(),
                  tensor.sizes().size(),
                  tensor.requires_grad(),
                  static_cast<int>(tensor.scalar_type()),
                  &impl,
                  storage_of(impl),
                  c10::isIntegralType(tensor.scalar_type(), true)};
  if (tensor.is_sparse() || tensor.is_sparse_csr() || impl.is_sparse_compressed()) {
    const at::DisableRecordFunctionGuard unobserved;
    const c10::AutoGradMode no_nodes{false};
    const at::Tensor stored = tensor.is_sparse() ? tensor._values() : tensor.values();
    info.storage = storage_of(sparse_parts(impl));
    values.sparse(info, static_cast<std::uint64_t>(stored.numel()));
  } else {
    if (tensor.scalar_type() == at::kInt) info.last_offset = last_offset_of(tensor, info.storage);
    values.tensor(info);
  }
}

/// The shapes of the weights that a quantised convolution or recurrent layer has packed.
inline void unpack_shapes(const c10::IValue& packed, std::vector<std::vector<std::int64_t>>& out) {
  const auto type = packed.toObjectRef().type();
  if (torch::jit::Function* const unpack = type->findMethod("unpack")) {
    out.push_back((*unpack)({packed}).toTupleRef().elements()[0].toTensor().sizes().vec());
    return;
  }
  const c10::IValue state = type->getMethod("__getstate__")({packed});
  for (const c10::IValue& inner : state.toTupleRef().elements()[4].toListRef()) {
    unpack_shapes(inner, out);
  }
}

/// Unpacking copies the weights, so it is done once, and only where a rule needs their shapes.
inline void describe_packed(const c10::IValue& value, Values& values, std::string_view taker) {
  const std::string kind = value.toObjectRef().name();
  const bool is_recurrent = kind.find("CellParams") != std::string::npos;
  const bool is_cell = taker.find("_cell_dynamic") != std::string_view::npos;
  if (!is_recurrent && !is_cell && kind.find(".quantized.Conv") == std::string::npos) {
    values.other();
    return;
  }
  thread_local std::map<c10::weak_intrusive_ptr<c10::ivalue::Object>,
                        std::vector<std::vector<std::int64_t>>>
      known;
  const auto [entry, is_new] =
      known.try_emplace(c10::weak_intrusive_ptr<c10::ivalue::Object>{value.toObject()});
  if (is_new) {
    const at::DisableRecordFunctionGuard unobserved;
    try {
      unpack_shapes(value, entry->second);
    } catch (const std::exception&) {
      entry->second.clear();  // The operator is then reported as uncounted.
    }
  }
  const bool is_list = is_recurrent || entry->second.size() != 1;
  if (is_list) values.open_list();
  for (const auto& shape : entry->second) values.tensor({shape.data(), shape.size()});
  if (is_list) values.close_list();
}

inline void describe(const c10::IValue& value, Values& values, const at::RecordFunction& taker) {
  if (value.isTensor()) {
    describe_tensor(value.toTensor(), values);
  } else if (value.isInt()) {
    values.number(value.toInt());
  } else if (value.isBool()) {
    values.number(value.toBool() ? 1 : 0);
  } else if (value.isDouble()) {
    values.real(value.toDouble());
  } else if (value.isList()) {
    values.open_list();
    for (const c10::IValue& item : value.toListRef()) describe(item, values, taker);
    values.close_list();
  } else if (value.isObject()) {
    describe_packed(value, values, taker.name());
  } else {
    values.other();
  }
}

/// Visits the tensors among the values, and in their lists.
template <typename List, typename Visitor>
void for_each_tensor(const List& values, const Visitor& visit) {
  for (const c10::IValue& value : values) {
    if (value.isTensor()) {
      visit(*value.toTensor().unsafeGetTensorImpl());
    } else if (value.isList()) {
      for (const c10::IValue& item : value.toListRef()) {
        if (item.isInt()) break;
        if (item.isTensor()) visit(*item.toTensor().unsafeGetTensorImpl());
      }
    }
  }
}

/// The bytes of the elements that a tensor really has.
inline std::uint64_t bytes_of(const c10::TensorImpl& tensor) {
  if (!tensor.dtype_initialized()) return 0;
  auto bytes = static_cast<std::uint64_t>(tensor.numel()) * tensor.dtype().itemsize();
  if (bytes == 0 || tensor.is_nested() || !tensor.has_storage() || is_wrapper(tensor)) return bytes;
  const c10::IntArrayRef strides = tensor.strides();
  for (std::size_t axis = 0; axis < strides.size(); ++axis) {
    if (strides[axis] == 0) bytes /= static_cast<std::uint64_t>(tensor.sizes()[axis]);
  }
  return bytes;
}

template <typename List>
Sizes sizes_of(const List& values) {
  Sizes sizes;
  for_each_tensor(values, [&](const c10::TensorImpl& tensor) {
    if (!has_size(tensor)) return;
    const std::uint64_t bytes = bytes_of(tensor);
    sizes.bytes += bytes;
    const auto elements = static_cast<std::uint64_t>(tensor.numel());
    if (elements <= sizes.largest) return;
    sizes = {elements, bytes, sizes.bytes, bytes > 0 && tensor.dtype().itemsize() <= 2};
  });
  return sizes;
}

/// Older releases have no tag for reductions.
template <typename Tag = at::Tag>
auto is_reduction(const c10::OperatorHandle& handle, int /*preferred*/)
    -> decltype(Tag::reduction, true) {
  return handle.hasTag(Tag::reduction);
}
inline bool is_reduction(const c10::OperatorHandle& /*handle*/, long /*fallback*/) { return false; }

class TorchCall : public Call {
 public:
  explicit TorchCall(const at::RecordFunction& record) : record_{&record} {}

  [[nodiscard]] const void* id() const final { return record_; }
  [[nodiscard]] const char* name() const final { return record_->name(); }
  [[nodiscard]] bool makes_graph() const final { return c10::GradMode::is_enabled(); }

  [[nodiscard]] Nature nature() const final {
    const auto full_name = record_->operator_name();
    const auto found =
        full_name ? c10::Dispatcher::singleton().findSchema(*full_name) : std::nullopt;
    if (!found) return record_->seqNr() >= 0 ? Nature::function : Nature::note;
    if (found->hasKernelForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd)) {
      return Nature::composite;
    }
    const auto& arguments = found->schema().arguments();
    const c10::AliasInfo* const alias = arguments.empty() ? nullptr : arguments[0].alias_info();
    if ((alias != nullptr && !alias->isWrite()) || found->hasTag(at::Tag::inplace_view) ||
        found->hasTag(at::Tag::view_copy)) {
      return Nature::view;
    }
    const bool is_pointwise = found->hasTag(at::Tag::pointwise) || is_reduction(*found, 0);
    return is_pointwise ? Nature::pointwise : Nature::opaque;
  }

  [[nodiscard]] Wrapping wrapping() const final {
    c10::DispatchKeySet keys;
    for_each_tensor(inputs_of(*record_),
                    [&](const c10::TensorImpl& tensor) { keys = keys | tensor.key_set(); });
    if (keys.has_backend(c10::BackendComponent::MetaBit)) return Wrapping::fake;
    const c10::impl::LocalDispatchKeySet local = c10::impl::tls_local_dispatch_key_set();
    if ((local.included_ - local.excluded_).has(c10::DispatchKey::Python)) {
      return Wrapping::intercepted;
    }
    // MPS has kernels of its own for some operators that are composite elsewhere.
    if (is_wrapper(keys) || keys.has_backend(c10::BackendComponent::MPSBit)) {
      return Wrapping::wrapped;
    }
    return keys.has(c10::DispatchKey::NestedTensor) ? Wrapping::ragged : Wrapping::none;
  }

  void arguments(Values& values) const final {
    for (const c10::IValue& value : inputs_of(*record_)) describe(value, values, *record_);
  }
  void results(Values& values) const final {
    for (const c10::IValue& value : outputs_of(*record_)) describe(value, values, *record_);
  }
  [[nodiscard]] Sizes argument_sizes() const final { return sizes_of(inputs_of(*record_)); }
  [[nodiscard]] Sizes result_sizes() const final { return sizes_of(outputs_of(*record_)); }

 protected:
  const at::RecordFunction* record_;
};

/// For the start callback of the scope BACKWARD_FUNCTION. That callback must not ask for inputs,
/// which would make autograd copy gradients that it otherwise moves.
inline Node node_of(const at::RecordFunction& record) {
  return {record.forwardThreadId(), static_cast<std::uint64_t>(record.seqNr()), record.name(),
          c10::GradMode::is_enabled()};
}

}  // namespace layerwatt::v1::detail
