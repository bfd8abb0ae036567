// The formulas that the table of rules is made of. Their numbers are places in the operator's
// schema.
#pragma once

#include <exception>
#include <functional>

#include "count/operator_call.hpp"
#include "model/counts.hpp"

namespace layerwatt::count {

using Formula = std::function<Amount(const OperatorCall&)>;

/// What a formula throws at arguments that it was not written for.
struct Unfit : std::exception {};

/// The size of the largest tensor that the operator reads or writes.
std::uint64_t largest_tensor(const OperatorCall& call);

/// Each result is a sum over the last axis of the argument `left`.
Formula product(std::size_t left);
Amount summed_batch_product(const OperatorCall& call);
Amount outer_product(const OperatorCall& call);
Amount trilinear(const OperatorCall& call);
Formula grouped_product(std::size_t left);
/// For `(input, grad_output, weight, output_mask)`.
Amount linear_backward(const OperatorCall& call);
Amount matmul_backward(const OperatorCall& call);

Formula convolution(std::size_t weight);
Formula transposed_convolution(std::size_t weight);
Amount either_convolution(const OperatorCall& call);
Amount time_first_convolution(const OperatorCall& call);
/// For `(grad_output, input, weight, ...)`, with the places of `transposed` and `output_mask`.
Formula convolution_backward(std::size_t transposed, std::size_t mask);

enum class Layout : std::uint8_t { heads_first, tokens_first };

/// Key and value follow the argument `query`.
Formula attention(std::size_t query, Layout layout);
Formula attention_backward(Layout layout);
Amount multi_head_attention(const OperatorCall& call);
Amount encoder_layer(const OperatorCall& call);

/// Every row of the input meets every matrix among the arguments `first` to `last`.
Formula recurrent(std::size_t first, std::size_t last);
Amount quantized_recurrent(const OperatorCall& call);
Amount onednn_recurrent_backward(const OperatorCall& call);
/// With the places of the input, the list of weights, the first state, and `bidirectional`.
Formula recurrent_backward(std::size_t input, std::size_t weights, std::size_t state,
                           std::size_t bidirectional);

}  // namespace layerwatt::count
