#include "count/rules.hpp"

#include <string>

#include "count/rule_table.hpp"

namespace layerwatt::count {
namespace {

void add_products(RuleTable& table) {
  table.add(
      "mm bmm mv dot vdot _sparse_mm_reduce_impl _int_mm _scaled_mm _scaled_mm_v2 mkldnn_linear "
      "_mixed_dtypes_linear "
      "_weight_int4pack_mm* _weight_int8pack_mm _dyn_quant_matmul_4bit _euclidean_dist "
      "_cdist_forward mkl::_mkl_linear mkldnn::_linear_pointwise onednn::qlinear_pointwise "
      "onednn::linear_dynamic_fp16 onednn::linear_relu_dynamic_fp16 quantized::linear "
      "quantized::linear_dynamic* quantized::linear_relu* quantized::linear_leaky_relu "
      "quantized::linear_tanh quantized::linear_with_input* quantized::matmul "
      "quantized::int4mm_packed_weight_cpu _quantized::linear _quantized::linear_dynamic "
      "_quantized::wrapped_quantized_linear* _quantized::wrapped_fbgemm_linear_fp16_weight",
      product(0));
  table.add("addmm baddbmm addmv _addmm_activation _scaled_addmm _sparse_addmm", product(1));
  table.add("sparse_sampled_addmm", sampled_product);
  table.add("addbmm", summed_batch_product);
  table.add("addr", outer_product);
  table.add("_trilinear", trilinear);
  table.add("_grouped_mm", grouped_product(2));
  table.add("_scaled_grouped_mm", grouped_product(4));
  table.add("_scaled_grouped_mm_v2", grouped_product(8));
  table.add("linear_backward mkldnn_linear_backward", linear_backward);
  table.add("matmul_backward", matmul_backward);
}

void add_convolutions(RuleTable& table) {
  table.add("convolution _convolution convolution_overrideable", either_convolution);
  table.add(
      "cudnn_convolution cudnn_convolution_relu cudnn_convolution_add_relu miopen_convolution "
      "miopen_convolution_relu miopen_convolution_add_relu miopen_depthwise_convolution "
      "mkldnn_convolution _mps_convolution _nnpack_spatial_convolution _conv_depthwise2d "
      "conv_depthwise3d _slow_conv2d_forward slow_conv3d_forward slow_conv_dilated* "
      "quantized::conv1d quantized::conv1d_relu quantized::conv1d_dynamic quantized::conv2d "
      "quantized::conv2d_relu quantized::conv2d_dynamic quantized::conv3d quantized::conv3d_relu "
      "quantized::conv3d_dynamic torchvision::deform_conv2d",
      convolution(1));
  table.add("quantized::conv2d_add quantized::conv2d_add_relu", convolution(2));
  table.add(
      "onednn::qconv_pointwise onednn::qconv1d_pointwise onednn::qconv2d_pointwise "
      "onednn::qconv3d_pointwise",
      convolution(3));
  // Its overload with a fused sum has the other summand before the weight.
  table.add("mkldnn::_convolution_pointwise", [](const OperatorCall& call) {
    const bool sums = call.arguments.size() > 3 && call.arguments[3].kind != Value::Kind::list;
    return convolution(sums ? 2 : 1)(call);
  });
  table.add(
      "cudnn_convolution_transpose miopen_convolution_transpose _mps_convolution_transpose "
      "slow_conv_transpose* mkldnn::_convolution_transpose_pointwise quantized::conv_transpose1d "
      "quantized::conv_transpose2d quantized::conv_transpose3d quantized::conv_transpose1d_dynamic "
      "quantized::conv_transpose2d_dynamic quantized::conv_transpose3d_dynamic",
      transposed_convolution(1));
  table.add("conv_tbc", time_first_convolution);
  table.add("convolution_backward", convolution_backward(7, 10));
  table.add("convolution_backward_overrideable", convolution_backward(6, 9));
  table.add("torchvision::_deform_conv2d_backward", deformable_convolution_backward);
}

void add_attention(RuleTable& table) {
  constexpr Layout kHeads = Layout::heads_first;
  constexpr Layout kTokens = Layout::tokens_first;
  for (const std::string kernel : {"flash_attention", "flash_attention_for_cpu", "cudnn_attention",
                                   "efficient_attention", "fused_attention_overrideable"}) {
    table.add("_scaled_dot_product_" + kernel, attention({0, kHeads}));
    table.add("_scaled_dot_product_" + kernel + "_backward", attention_backward({1, kHeads}));
  }
  table.add(
      "_scaled_dot_product_attention_math_for_mps _triton_scaled_dot_attention "
      "higher_order::flex_attention",
      attention({0, kHeads}));
  table.add("higher_order::flex_attention_backward", attention_backward({0, kHeads}));
  table.add(
      "_flash_attention_forward torch_attn::_varlen_attn flash_attn::_flash_attn_varlen_forward",
      attention({0, kTokens, 3}));
  table.add(
      "_flash_attention_backward _efficient_attention_backward torch_attn::_varlen_attn_backward",
      attention_backward({1, kTokens, 6}));
  table.add("_efficient_attention_forward", attention({0, kTokens, 4}));
  table.add("_cudnn_attention_forward", attention({0, kHeads, 4}));
  table.add("_cudnn_attention_backward", attention_backward({1, kHeads, 9}));
  table.add("flash_attn::_flash_attn_forward", attention({0, kTokens}));
  table.add("flash_attn::_flash_attn_backward", attention_backward({1, kTokens}));
  table.add("flash_attn::_flash_attn_varlen_backward", attention_backward({1, kTokens, 9}));
  table.add("_native_multi_head_attention _triton_multi_head_attention", multi_head_attention);
  table.add("_transformer_encoder_layer_fwd", encoder_layer);
}

void add_recurrent(RuleTable& table) {
  table.add("mkldnn_rnn_layer", recurrent(1, 2));
  table.add("_cudnn_rnn miopen_rnn", recurrent(1, 1));
  table.add("_lstm_mps", recurrent(2, 2));
  table.add("quantized_lstm quantized_gru", quantized_recurrent);
  table.add(
      "quantized::quantized_lstm_cell_dynamic quantized::quantized_gru_cell_dynamic "
      "quantized::quantized_rnn_relu_cell_dynamic quantized::quantized_rnn_tanh_cell_dynamic",
      recurrent(2, 3));
  table.add("mkldnn_rnn_layer_backward", onednn_recurrent_backward);
  table.add("_cudnn_rnn_backward", recurrent_backward(0, 1, 4, 17));
  table.add("miopen_rnn_backward", recurrent_backward(0, 1, 4, 16));
  table.add("lstm_mps_backward", recurrent_backward(5, 8, 7, 13));
}

const RuleTable& mac_rules() {
  static const RuleTable rules = [] {
    RuleTable table;
    add_products(table);
    add_convolutions(table);
    add_attention(table);
    add_recurrent(table);
    return table;
  }();
  return rules;
}

constexpr std::string_view kElementwise =
    // Activations and arithmetic that not every torch tags as pointwise.
    "_add_relu _prelu_kernel* abs celu copysign elu* eq floor_divide ge gelu* glu* gt hardshrink* "
    "hardsigmoid* hardswish* hardtanh* heaviside le leaky_relu* log_sigmoid* lt masked_fill mish* "
    "ne polar relu relu6 rrelu* rsub silu* softplus* softshrink* special_* threshold* where xlogy "
    "__* _foreach_add _foreach_mul _foreach_lerp _foreach_norm linalg_cross _masked_scale "
    "native_dropout* _fused_dropout _thnn_fused_* _transform_bias_rescale_qkv "
    // Norms.
    "_batch_norm_* _native_batch_norm* batch_norm_* native_batch_norm* cudnn_batch_norm* "
    "miopen_batch_norm* quantized_batch_norm native_group_norm* native_layer_norm* "
    "_fused_rms_norm* "
    "_weight_norm_interface* renorm embedding_renorm _softmax* _log_softmax* _safe_softmax "
    "_masked_softmax* _sparse_softmax* _sparse_log_softmax* "
    // Pooling and resampling.
    "_adaptive_avg_pool* adaptive_avg_pool* adaptive_max_pool* avg_pool* max_pool* "
    "fractional_max_pool* mkldnn_adaptive_avg_pool* mkldnn_max_pool* quantized_max_pool* "
    "upsample_* _upsample_* grid_sampler_* cudnn_grid_sampler* affine_grid_generator "
    "cudnn_affine_grid_generator* col2im unfold_backward torchvision::nms torchvision::roi_* "
    "torchvision::_roi_* torchvision::ps_roi_* torchvision::_ps_roi_* "
    // Reductions and searches.
    "all allclose amax amin aminmax any argmax argmin bincount bucketize count_nonzero cummax "
    "cummin cumprod cumsum dist equal histc histogram isin kthvalue linalg_vector_norm "
    "logcumsumexp _logcumsumexp logsumexp max mean median min mode nanmedian nansum nonzero* norm "
    "prod searchsorted segment_reduce _segment_reduce_backward sort std std_mean sum topk trace "
    "unique_* _unique* var var_mean _is_all_true _is_any_true _sparse_sum* "
    // Losses.
    "_ctc_loss* _cudnn_ctc_loss binary_cross_entropy* huber_loss* mse_loss* multi_margin_loss* "
    "multilabel_margin_loss* nll_loss* smooth_l1_loss* soft_margin_loss* "
    // Quantisation.
    "dequantize quantize_per_* fake_quantize_* _fake_quantize_* _fused_moving_avg_obs_fq_helper "
    "quantized_decomposed::quantize_* quantized_decomposed::dequantize_* "
    "quantized_decomposed::choose_qparams* quantized::add* quantized::mul* quantized::batch_norm* "
    "quantized::celu quantized::clamp quantized::dropout quantized::elu quantized::group_norm "
    "quantized::hardswish quantized::instance_norm quantized::layer_norm quantized::leaky_relu "
    "quantized::max_pool* quantized::prelu quantized::relu6 quantized::sigmoid quantized::softmax "
    "quantized::threshold";

/// Operators that only make, move, look up or describe data.
constexpr std::string_view kFree =
    "clone copy _copy_from* _to_copy _lazy_clone _pin_memory _reshape_copy _unsafe_view lift* "
    "detach alias set resize resize_as cat stack _stack _chunk_cat unsafe_split* repeat "
    "repeat_interleave roll rot90 flip tril* triu* block_diag diag_embed complex channel_shuffle "
    "pixel_shuffle pixel_unshuffle im2col constant_pad_nd reflection_pad* replication_pad* "
    "max_unpool* index index_* _index_put_impl _unsafe_index* _unsafe_masked_index* gather "
    "scatter* take put masked_select masked_scatter* select_backward select_scatter "
    "slice_backward slice_scatter diagonal_backward diagonal_scatter as_strided_scatter embedding "
    "embedding_dense_backward _embedding_bag* _pack_padded_sequence empty* _empty_* new_* zero "
    "zeros* ones* full* fill eye arange range linspace logspace scalar_tensor _efficientzerotensor "
    "bartlett_window blackman_window hamming_window hann_window kaiser_window fft_fftfreq "
    "fft_rfftfreq rand* bernoulli binomial cauchy exponential geometric log_normal multinomial "
    "normal* poisson uniform _standard_gamma _sample_dirichlet _local_scalar_dense _assert_* "
    "_linalg_check_errors sym_* is_* _has_same_storage_numel _fused_sdp_choice _use_cudnn_* "
    "record_stream q_* qscheme int_repr _make_per_* _nnz sparse_dim dense_dim _coalesce* "
    "_to_dense _to_sparse* _sparse_coo_tensor* _sparse_compressed_tensor* sparse_mask to_mkldnn "
    "_mkldnn_* mkldnn_reorder_* _nested_* to_padded_tensor _cudnn_init_dropout_state "
    "_cudnn_rnn_flatten_weight quantized::cat* quantized::embedding_* prim::* profiler::* c10d::* "
    "_c10d_functional::* _c10d_functional_autograd::* _dtensor::* fsdp::* _foreach_copy "
    "_foreach_zero _jagged_to_padded_dense_forward _padded_dense_to_jagged_forward";

/// For an operator that does no arithmetic.
Rule::Traffic traffic_of(std::string_view name) {
  static const RuleTable copies{
      "clone copy _copy_from* _to_copy _reshape_copy cat stack _stack _chunk_cat repeat "
      "repeat_interleave roll rot90 flip tril triu channel_shuffle pixel_shuffle pixel_unshuffle "
      "im2col constant_pad_nd reflection_pad* replication_pad* index index_select _unsafe_index "
      "gather take masked_select embedding"};
  static const RuleTable fills{
      "zero zeros* ones* full* fill new_zeros new_ones new_full rand* bernoulli normal* uniform "
      "select_backward slice_backward embedding_dense_backward"};
  static const RuleTable scatters{"index_* _index_put_impl scatter* put masked_scatter"};
  if (copies.find(name) != nullptr) return Rule::Traffic::copy;
  if (fills.find(name) != nullptr) return Rule::Traffic::fill;
  return scatters.find(name) != nullptr ? Rule::Traffic::scatter : Rule::Traffic::none;
}

}  // namespace

Rule find_rule(std::string_view name, Hint hint) {
  // Torch normally decomposes these. They arrive whole only on MPS, or with tensors that are not
  // dense.
  static const RuleTable whole{"linear matmul", product(0)};
  static const RuleTable elementwise{kElementwise};
  static const RuleTable free{kFree};
  if (const Formula* formula = mac_rules().find(name)) return {Rule::Kind::product, formula};
  if (const Formula* formula = whole.find(name)) return {Rule::Kind::product, formula};
  if (hint == Hint::view) return {Rule::Kind::free, nullptr, Rule::Traffic::none};
  if (elementwise.find(name) != nullptr) return {Rule::Kind::elementwise};
  if (free.find(name) != nullptr) return {Rule::Kind::free, nullptr, traffic_of(name)};
  return {hint == Hint::pointwise ? Rule::Kind::elementwise : Rule::Kind::none};
}

bool has_formula(std::string_view name) { return mac_rules().find(name) != nullptr; }

std::optional<WorkCount> apply(const Rule& rule, const OperatorCall& call) {
  if (rule.kind == Rule::Kind::none) return std::nullopt;
  if (rule.kind == Rule::Kind::free) return WorkCount{};
  if (rule.kind == Rule::Kind::elementwise) return WorkCount{0, largest_tensor(call)};
  try {
    return for_each_member(*rule.formula, call);
  } catch (const UnsupportedArguments&) {
    return std::nullopt;
  }
}

std::optional<WorkCount> count_operator(const OperatorCall& call) {
  return apply(find_rule(call.name, call.hint), call);
}

}  // namespace layerwatt::count
