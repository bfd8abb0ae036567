// The MAC formulas that rules.cpp assigns to operators. Their integer parameters are argument
// positions in the operator's schema.
#pragma once

#include <exception>
#include <functional>
#include <optional>

#include "count/operator_call.hpp"
#include "schema/counts.hpp"

namespace layerwatt::count {

using Formula = std::function<WorkCount(const OperatorCall&)>;

/// Thrown by a formula for arguments that it does not support.
struct UnsupportedArguments : std::exception {};

/// The size of the largest tensor that the operator reads or writes.
std::uint64_t largest_tensor(const OperatorCall& call);

/// The formula's count, or with ragged arguments the sum of its counts for their members.
WorkCount for_each_member(const Formula& formula, const OperatorCall& call);

/// Each result is a sum over the last axis of the argument `left`.
Formula product(std::size_t left);
/// A product that is worked out only where the first argument, a sparse matrix, has elements.
WorkCount sampled_product(const OperatorCall& call);
WorkCount summed_batch_product(const OperatorCall& call);
WorkCount outer_product(const OperatorCall& call);
WorkCount trilinear(const OperatorCall& call);
Formula grouped_product(std::size_t offsets);
/// For `(input, grad_output, weight, output_mask)`.
WorkCount linear_backward(const OperatorCall& call);
WorkCount matmul_backward(const OperatorCall& call);

Formula convolution(std::size_t weight);
Formula transposed_convolution(std::size_t weight);
WorkCount either_convolution(const OperatorCall& call);
WorkCount time_first_convolution(const OperatorCall& call);
/// For `(grad_output, input, weight, ...)`, with the places of `transposed` and `output_mask`.
Formula convolution_backward(std::size_t transposed, std::size_t mask);
WorkCount deformable_convolution_backward(const OperatorCall& call);

enum class Layout : std::uint8_t { heads_first, tokens_first };

struct AttentionSchema {
  std::size_t query;  ///< Key and value follow it.
  Layout layout;
  /// Where the offsets of packed sequences are, if it can take those.
  std::optional<std::size_t> offsets;
};

Formula attention(const AttentionSchema& schema);
Formula attention_backward(const AttentionSchema& schema);
WorkCount multi_head_attention(const OperatorCall& call);
WorkCount encoder_layer(const OperatorCall& call);

/// Multiplies every row of the input by every matrix among the arguments `first` to `last`.
Formula recurrent(std::size_t first, std::size_t last);
WorkCount quantized_recurrent(const OperatorCall& call);
WorkCount onednn_recurrent_backward(const OperatorCall& call);
/// With the places of the input, the list of weights, the first state, and `bidirectional`.
Formula recurrent_backward(std::size_t input, std::size_t weights, std::size_t state,
                           std::size_t bidirectional);

}  // namespace layerwatt::count
