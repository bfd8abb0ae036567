#include "count/graph_rules.hpp"

#include <algorithm>

#include "base/words.hpp"
#include "count/checked.hpp"
#include "count/rule_table.hpp"

namespace layerwatt::count {
namespace {

constexpr std::string_view kGraphElementwise =
    "Abs Acos* Add AddN AddV2 ArgMax ArgMin Asin* Atan* AvgPool* BiasAdd* Ceil ClipByValue Cos* "
    "Cumprod Cumsum Div DivNoNan Elu* Equal Erf* Exp Expm1 Floor* FusedBatchNorm* Greater* L2Loss "
    "LRN* LeakyRelu* Less* Log Log1p LogSoftmax Logical* Max MaxPool* Maximum Mean Min Minimum "
    "Mul MulNoNan Neg NotEqual Pow Prod RealDiv Reciprocal* Relu* Resize* Round Rsqrt* Select* "
    "Selu* Sigmoid* Sign Sin* Softmax* Softplus* Softsign* SparseSoftmaxCross* Sqrt* Square "
    "SquaredDifference Sub Sum Tan* TopK*";

/// These hold products that no rule covers, or code that the graph does not show.
constexpr std::string_view kGraphUncounted =
    "CudnnRNN CudnnRNNV* CudnnRNNBackprop* BlockLSTM* LSTMBlock* GRUBlock* FFT* IFFT* RFFT* IRFFT* "
    "Cholesky* Eig Lu Qr Svd SelfAdjointEig* MatrixInverse MatrixSolve* MatrixTriangularSolve "
    "SparseMatMul SparseMatrixMatMul SparseMatrixSparseMatMul SparseTensorDenseMatMul "
    "QuantizedConv* QuantizedDepthwise* QuantizedMatMul* UniformQuantizedConv* "
    "UniformQuantizedDot* XlaCallModule XlaConv* XlaDot* XlaEinsum PyFunc* EagerPyFunc";

const Shape& known_shape(const std::vector<std::optional<Shape>>& shapes, std::size_t index) {
  if (index >= shapes.size()) throw UnsupportedArguments{};
  const std::optional<Shape>& shape = shapes[index];
  if (!shape) throw UnsupportedArguments{};
  return *shape;
}

std::uint64_t from_end(const Shape& shape, std::size_t place) {
  if (place == 0 || place > shape.size()) throw UnsupportedArguments{};
  return shape[shape.size() - place];
}

/// The extent of the axis with this label. Labels after "..." count from the end.
std::uint64_t labelled_extent(const Shape& shape, std::string_view labels, std::size_t at) {
  if (labels.find('.') < at) return from_end(shape, labels.size() - at);
  if (at >= shape.size()) throw UnsupportedArguments{};
  return shape[at];
}

WorkCount einsum_work(const GraphOperator& op) {
  const std::string_view equation = op.equation;
  const std::size_t comma = equation.find(',');
  const std::size_t arrow = equation.find("->");
  if (arrow == std::string_view::npos) throw UnsupportedArguments{};
  if (comma > arrow) return {0, elements_of(known_shape(op.inputs, 0))};
  const std::string_view left = equation.substr(0, comma);
  const std::string_view right = equation.substr(comma, arrow - comma);
  std::uint64_t macs = elements_of(known_shape(op.outputs, 0));
  for (std::size_t at = 0; at < left.size(); ++at) {
    const bool is_summed = left[at] != '.' && left.find(left[at]) == at &&
                           right.find(left[at]) != std::string_view::npos &&
                           equation.find(left[at], arrow) == std::string_view::npos;
    if (is_summed) macs = times(macs, labelled_extent(known_shape(op.inputs, 0), left, at));
  }
  return {macs};
}

/// A convolution and each of its two gradients cost the same: each element of the convolution's
/// result uses the part of the filter that belongs to its channel.
WorkCount filter_work(const GraphOperator& op) {
  const bool is_gradient = op.type.find("Backprop") != std::string::npos;
  const Shape& result = is_gradient ? known_shape(op.inputs, 2) : known_shape(op.outputs, 0);
  const Shape& filter = op.type.find("BackpropFilter") != std::string::npos
                            ? known_shape(op.outputs, 0)
                            : known_shape(op.inputs, 1);
  const std::size_t channel_axes = op.type.starts_with("Depthwise") ? 2 : 1;
  if (filter.size() < channel_axes) throw UnsupportedArguments{};
  return {times(elements_of(result),
                elements_of(std::span{filter}.first(filter.size() - channel_axes)))};
}

std::uint64_t largest_shape(const std::vector<std::optional<Shape>>& shapes) {
  std::uint64_t most = 0;
  for (const auto& shape : shapes) most = std::max(most, shape ? elements_of(*shape) : 0);
  return most;
}

}  // namespace

std::uint64_t elements_of(std::span<const std::uint64_t> shape) {
  std::uint64_t count = 1;
  for (const std::uint64_t size : shape) count = times(count, size);
  return count;
}

std::optional<WorkCount> count_graph_operator(const GraphOperator& op) try {
  static const RuleTable elementwise{kGraphElementwise};
  static const RuleTable uncounted{kGraphUncounted};
  if (starts_with_any(op.type, {"MatMul", "BatchMatMul"})) {
    const std::uint64_t depth = from_end(known_shape(op.inputs, 0), op.transposes_first ? 2 : 1);
    return WorkCount{times(elements_of(known_shape(op.outputs, 0)), depth)};
  }
  if (op.type == "Einsum") return einsum_work(op);
  if (op.type == "Conv" || starts_with_any(op.type, {"Conv2D", "Conv3D", "DepthwiseConv2d"})) {
    return filter_work(op);
  }
  const std::string name = "aten::" + op.type;  // A RuleTable's default namespace.
  if (uncounted.find(name) != nullptr) return std::nullopt;
  if (elementwise.find(name) == nullptr) return WorkCount{};
  return WorkCount{0, std::max(largest_shape(op.inputs), largest_shape(op.outputs))};
} catch (const UnsupportedArguments&) {
  return std::nullopt;
}

std::optional<WorkCount> count_dot(const Shape& left, const Shape& result,
                                   std::span<const std::uint64_t> contracted) {
  std::uint64_t macs = elements_of(result);
  for (const std::uint64_t axis : contracted) {
    if (axis >= left.size()) return std::nullopt;
    macs = times(macs, left[axis]);
  }
  return WorkCount{macs};
}

std::optional<WorkCount> count_convolution(const Shape& image, const Shape& kernel,
                                           const Shape& result, const ConvolutionAxes& axes) {
  if (axes.result_features >= result.size()) return std::nullopt;
  if (axes.image_sides.size() != axes.result_sides.size()) return std::nullopt;
  Shape positions = result;
  positions[axes.result_features] = 1;
  // XLA writes a transposed convolution as a plain one over an image that is spread out with
  // zeros. Those do not count, so a side has no more positions than the image.
  for (std::size_t side = 0; side < axes.image_sides.size(); ++side) {
    const std::uint64_t from = axes.image_sides[side];
    const std::uint64_t to = axes.result_sides[side];
    if (from >= image.size() || to >= result.size()) return std::nullopt;
    positions[to] = std::min(result[to], image[from]);
  }
  return WorkCount{times(elements_of(positions), elements_of(kernel))};
}

}  // namespace layerwatt::count
