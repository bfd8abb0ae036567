#include <random>

#include "count/legacy_format.hpp"
#include "count/rules.hpp"
#include "support.hpp"

namespace layerwatt::test {
namespace {

using count::Value;

Value tensor_of(count::Shape shape, bool gradient = false) {
  return {Value::Kind::dense, std::move(shape), gradient};
}
Value number_of(std::int64_t number) { return {.kind = Value::Kind::number, .number = number}; }
Value list_of(std::vector<Value> items) {
  return {.kind = Value::Kind::list, .items = std::move(items)};
}

/// One LSTM layer of 64 on 10 steps of 32, as cuDNN and MIOpen get it.
count::OperatorCall lstm_call(std::string_view name, std::size_t state) {
  count::OperatorCall call{name, std::vector<Value>(22, number_of(0))};
  call.arguments[0] = tensor_of({10, 1, 32}, true);
  call.arguments[1] = list_of({tensor_of({256, 32}, true), tensor_of({256, 64}, true),
                               tensor_of({256}, true), tensor_of({256}, true)});
  call.arguments[state] = tensor_of({1, 1, 64});
  return call;
}

TEST(CountRules, VendorsRecurrentKernelsCostWhatTheUnfusedLayerDoes) {
  EXPECT_EQ(count_operator(lstm_call("aten::_cudnn_rnn", 4))->macs, 245'760U);
  EXPECT_EQ(count_operator(lstm_call("aten::miopen_rnn", 3))->macs, 245'760U);
  EXPECT_EQ(count_operator(lstm_call("aten::_cudnn_rnn_backward", 4))->macs, 475'136U);
  EXPECT_EQ(count_operator(lstm_call("aten::miopen_rnn_backward", 4))->macs, 475'136U);
}

TEST(CountRules, VendorsConvolutions) {
  const auto macs = [](std::string_view name, count::Shape weight, count::Shape result) {
    return count::count_operator({name,
                                  {tensor_of({1, 16, 8, 8}), tensor_of(std::move(weight))},
                                  {tensor_of(std::move(result))}})
        ->macs;
  };
  EXPECT_EQ(macs("aten::cudnn_convolution", {16, 1, 3, 3}, {1, 16, 8, 8}), 9216U);
  EXPECT_EQ(macs("aten::cudnn_convolution_transpose", {16, 8, 4, 4}, {1, 8, 16, 16}), 131'072U);
}

TEST(CountRules, PackedAttentionIsExactOnlyWhereItsLengthsAreKnown) {
  const auto count_packed = [](const Value& offsets, std::int64_t longest) {
    const Value packed = tensor_of({1, 12, 4, 16});
    return *count::count_operator(
        {"aten::_efficient_attention_forward",
         {packed, packed, packed, {}, offsets, offsets, number_of(longest), number_of(longest)}});
  };
  constexpr std::uint64_t kPair = std::uint64_t{4} * 2 * 16;
  Value offsets = tensor_of({4});
  EXPECT_EQ(count_packed(offsets, 4), (WorkCount{48 * kPair, 48 * std::uint64_t{4}, false}));
  EXPECT_EQ(count_packed(offsets, 8), (WorkCount{72 * kPair, 72 * std::uint64_t{4}, true}));
  offsets.items = {number_of(0), number_of(1), number_of(9), number_of(12)};
  EXPECT_EQ(count_packed(offsets, 8), (WorkCount{74 * kPair, 74 * std::uint64_t{4}, false}));
}

TEST(CountRules, NoArgumentsUpsetARule) {
  std::mt19937 random{1};
  const auto any_value = [&] {
    count::Shape shape(random() % 5);
    for (auto& size : shape) size = random() % 3;
    const std::array choices{tensor_of(shape), tensor_of(shape),
                             number_of(random() % 2 == 0 ? 0 : 1),
                             list_of({tensor_of(shape), number_of(1)})};
    return choices[random() % choices.size()];
  };
  for (const char* name :
       {"aten::addmm", "aten::convolution_backward", "aten::_trilinear", "aten::_grouped_mm",
        "aten::_cudnn_rnn_backward", "aten::_transformer_encoder_layer_fwd",
        "aten::_scaled_dot_product_cudnn_attention_backward", "aten::quantized_lstm"}) {
    for (int round = 0; round < 300; ++round) {
      count::OperatorCall call{name, std::vector<Value>(random() % 22), {any_value()}};
      std::ranges::generate(call.arguments, any_value);
      EXPECT_LT(count_operator(call).value_or(WorkCount{}).macs, 100'000U) << name;
    }
  }
}

// One layer, called twice with 500 MACs and 7 element-wise operations, in version 1 of the format.
constexpr std::string_view kStoredCounts = "1 0 1 0 0 10 2 0 1 0 1 500 7 0 0 0 0 0 0 0 0 0 0 40 8 ";

Profile counted_profile(std::string_view counts, bool unseen_device = false) {
  MemoryRun run{10};
  const LayerId layer = run.layer(kNoLayer, "");
  run.about.unseen.device = unseen_device;
  run.span({layer, Phase::forward}, 1, 2);
  run.span({layer, Phase::forward}, 3, 4);
  run.attached["counts"] = counts;
  return run.profile();
}

TEST(StoredCounts, TheFirstFormatStillOpens) {
  const Layer layer = counted_profile(kStoredCounts).layers.front();
  const Work work = *layer.in(Phase::forward)->work;
  EXPECT_EQ(work.macs, 1000);
  EXPECT_EQ(work.elementwise, 14);
  EXPECT_NEAR(*work.gflops_per_second, 1e-3, 1e-9);
  EXPECT_EQ(layer.memory.outputs, 40U);
}

TEST(StoredCounts, ALaunchTimeGivesNoRate) {
  const Work work = *counted_profile(kStoredCounts, true).layers.front().in(Phase::forward)->work;
  EXPECT_EQ(work.macs, 1000);
  EXPECT_FALSE(work.gflops_per_second);
}

TEST(StoredCounts, WhatIsCutShortOrNewerIsUnknown) {
  std::vector<std::string> faulty{"2 0 0 ", "1 0 18446744073709551615 ", "1 0 1 5 0 0 1 0 0 "};
  for (std::size_t size = 0; size < kStoredCounts.size(); ++size) {
    faulty.emplace_back(kStoredCounts.substr(0, size));
  }
  for (const std::string& counts : faulty) {
    const Profile profile = counted_profile(counts);
    EXPECT_FALSE(profile.layers.front().in(Phase::forward)->work) << counts;
    EXPECT_EQ(count_warnings(profile.warnings, "counts are damaged"), 1);
  }
}

}  // namespace
}  // namespace layerwatt::test
