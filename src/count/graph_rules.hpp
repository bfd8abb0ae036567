// What the operators of TensorFlow's and XLA's graphs cost, by the conventions of docs/counting.md.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "count/operator_call.hpp"
#include "schema/counts.hpp"

namespace layerwatt::count {

/// One operator of a TensorFlow graph. A shape is empty if the graph does not give it.
struct GraphOperator {
  std::string type;
  std::vector<std::optional<Shape>> inputs;
  std::vector<std::optional<Shape>> outputs;
  bool transposes_first = false;  ///< Of a matrix product.
  std::string equation;           ///< Of an Einsum.
};

/// Empty if it multiplies matrices by no known rule, or if a shape that the rule needs is missing.
/// Any other operator that is not element-wise is free.
std::optional<WorkCount> count_graph_operator(const GraphOperator& op);

/// XLA's `dot`, which sums over the axes `contracted` of its left operand.
std::optional<WorkCount> count_dot(const Shape& left, const Shape& result,
                                   std::span<const std::uint64_t> contracted);

/// Which axes of XLA's `convolution` are which.
struct ConvolutionAxes {
  std::uint64_t result_features = 0;
  std::vector<std::uint64_t> image_sides;
  std::vector<std::uint64_t> result_sides;
};

std::optional<WorkCount> count_convolution(const Shape& image, const Shape& kernel,
                                           const Shape& result, const ConvolutionAxes& axes);

/// The product of the extents.
std::uint64_t elements_of(std::span<const std::uint64_t> shape);

}  // namespace layerwatt::count
