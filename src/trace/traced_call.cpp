#include "trace/traced_call.hpp"

#include <optional>

#include "base/words.hpp"
#include "count/checked.hpp"
#include "count/rule_table.hpp"

namespace layerwatt::trace {
namespace {

using count::Shape;
using count::Value;

Value value_of(const TraceArgument& argument) {
  Value value{.shape = argument.shape, .needs_gradient = true, .number = argument.number};
  if (argument.kind == TraceArgument::Kind::number) value.kind = Value::Kind::number;
  if (argument.kind == TraceArgument::Kind::list) value.kind = Value::Kind::list;
  if (argument.kind == TraceArgument::Kind::tensor) {
    value.kind = Value::Kind::dense;
    value.storage = 1;  // It has values, though they were not recorded.
  }
  for (const TraceArgument& item : argument.items) value.items.push_back(value_of(item));
  return value;
}

/// The shape that torch.matmul gives.
std::optional<Shape> product_shape(const Shape& left, const Shape& right) {
  if (left.empty() || right.empty()) return std::nullopt;
  const auto batch_of = [](const Shape& shape) {
    return Shape{shape.begin(), shape.end() - std::min<std::ptrdiff_t>(2, std::ssize(shape))};
  };
  Shape result = batch_of(left);
  Shape other = batch_of(right);
  if (result.size() < other.size()) std::swap(result, other);
  for (std::size_t axis = 0; axis < other.size(); ++axis) {
    if (other[axis] != 1) result[result.size() - other.size() + axis] = other[axis];
  }
  if (left.size() > 1) result.push_back(left[left.size() - 2]);
  if (right.size() > 1) result.push_back(right.back());
  return result;
}

/// For `(input, weight, bias, stride, padding, dilation, transposed, ...)`.
std::optional<Shape> convolution_shape(const TraceArguments& arguments) {
  if (arguments.size() < 6) return std::nullopt;
  const Shape& input = arguments[0].shape;
  const Shape& weight = arguments[1].shape;
  if (input.size() < 3 || input.size() != weight.size()) return std::nullopt;
  Shape result{input[0], weight[0]};
  for (std::size_t axis = 2; axis < input.size(); ++axis) {
    // One number can stand for every axis.
    const auto setting = [&](std::size_t place) -> std::int64_t {
      const auto& items = arguments[place].items;
      return items.empty() ? -1 : items[std::min(axis - 2, items.size() - 1)].number;
    };
    if (setting(3) < 1 || setting(4) < 0 || setting(5) < 1 || weight[axis] == 0) {
      return std::nullopt;
    }
    const auto padded =
        count::plus(input[axis], count::times(2, static_cast<std::uint64_t>(setting(4))));
    const auto reach = count::times(weight[axis] - 1, static_cast<std::uint64_t>(setting(5)));
    if (padded <= reach) return std::nullopt;
    result.push_back(((padded - reach - 1) / static_cast<std::uint64_t>(setting(3))) + 1);
  }
  return result;
}

std::optional<Shape> result_shape(std::string_view name, const TraceArguments& arguments) {
  static const count::RuleTable products{"mm bmm mv dot vdot matmul _int_mm _scaled_mm*"};
  static const count::RuleTable sums{"addmm baddbmm addmv _addmm_activation"};
  static const count::RuleTable linear{"linear mkldnn_linear mkldnn::_linear_pointwise"};
  static const count::RuleTable convolutions{"convolution _convolution convolution_overrideable"};
  if (arguments.size() < 2) return std::nullopt;
  const Shape& first = arguments[0].shape;
  const Shape& second = arguments[1].shape;
  if (products.find(name) != nullptr) return product_shape(first, second);
  if (linear.find(name) != nullptr) return product_shape(first, {second.rbegin(), second.rend()});
  if (convolutions.find(name) != nullptr) return convolution_shape(arguments);
  if (sums.find(name) == nullptr || arguments.size() < 3) return std::nullopt;
  return product_shape(second, arguments[2].shape);
}

}  // namespace

count::OperatorCall traced_call(std::string_view name, const TraceArguments& arguments) {
  count::OperatorCall call{name};
  for (const TraceArgument& argument : arguments) call.arguments.push_back(value_of(argument));
  if (auto shape = result_shape(name, arguments)) {
    call.results.push_back({.kind = Value::Kind::dense, .shape = std::move(*shape)});
  }
  return call;
}

count::Hint hint_for(std::string_view name) {
  static const count::RuleTable views{
      "t transpose permute movedim swapaxes mT numpy_T view* reshape* _reshape_alias as_strided "
      "expand* broadcast_* select slice narrow squeeze unsqueeze flatten unflatten unfold split* "
      "tensor_split chunk unbind diagonal real imag resolve_* result_type to type_as contiguous "
      "item size stride pad pin_memory dropout feature_dropout one_hot meshgrid"};
  if (views.find(name) != nullptr) return count::Hint::view;
  // Inductor's kernels say in their names whether they are pointwise or reductions.
  if (starts_with_any(name, {"triton_poi", "triton_red", "triton_per", "triton_for"})) {
    return count::Hint::pointwise;
  }
  const bool multiplies = contains_any(name, {"linalg", "fft", "conv", "mm", "attention", "rnn",
                                              "lstm", "gru", "cholesky", "solve", "dist"});
  return name.starts_with("aten::") && !multiplies ? count::Hint::pointwise : count::Hint::none;
}

}  // namespace layerwatt::trace
