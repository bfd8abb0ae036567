// From tables of self costs to a profile.
#include "profile/builder.hpp"

#include <random>

#include "support.hpp"

namespace layerwatt::test {
namespace {

static_assert(!std::is_assignable_v<decltype(*&std::declval<Profile&>().seconds), double>,
              "A profile cannot be edited.");

/// Layer N is named "N", so that the same layer has the same name in the tables of one seed.
CostTable random_table(std::uint32_t seed, std::mt19937& random) {
  std::mt19937 shape{seed};
  std::vector<LayerInfo> layers{{.type = "Net"}};
  for (LayerId id = 1; id < 30; ++id) {
    layers.push_back({static_cast<LayerId>(shape() % id), std::to_string(id), "Layer"});
  }
  CostTable table{layers};
  for (std::size_t index = 0; index < table.sites.size(); ++index) {
    SelfCost& cost = table.sites[index];
    cost.work = Work{};
    if (random() % 3 > 0 || !Site::at(index).exists_among(layers.size())) continue;
    const auto amount = static_cast<double>(1 + (random() % 100));
    cost = {.ran = true,
            .seconds = amount,
            .energy = {2 * amount},
            .work = Work{3 * amount},
            .calls = 1};
    table.energy.joules += 2 * amount;
  }
  return table;
}

TEST(Builder, EachRowIsItsOwnCostPlusItsChildrensOverAnyTreesAndProcesses) {
  for (std::uint32_t seed = 0; seed < 20; ++seed) {
    std::mt19937 random{seed};
    ProfileBuilder builder;
    double joules = 0;
    for (std::uint32_t process = 0; process <= seed % 3; ++process) {
      CostTable table = random_table(seed, random);
      joules += table.energy.joules;
      builder.add(std::move(table));
    }
    const Profile profile =
        std::move(builder).finish({.energy = Energy{joules, joules, joules}}, {});
    expect_conserved(profile);
    for (auto layer = profile.layers.begin(); layer != profile.layers.end(); ++layer) {
      for (const Phase phase : kPhases) {
        const PhaseCost cost = layer->in(phase).value_or(PhaseCost{});
        double seconds = cost.self_seconds;
        for (auto below = layer + 1; below != profile.layers.end() && below->depth > layer->depth;
             ++below) {
          EXPECT_TRUE(below->name.starts_with(layer->name));
          seconds += below->in(phase).value_or(PhaseCost{}).self_seconds;
        }
        EXPECT_EQ(cost.total.seconds, seconds);
        EXPECT_EQ(cost.total.energy.value_or(Energy{}).joules, 2 * seconds);
        EXPECT_EQ(cost.work.value_or(Work{}).macs, 3 * seconds);
      }
    }
  }
}

CostTable table_of_two_children() {
  CostTable table{{{.type = "Net"}, {0, "a"}, {0, "b"}}};
  for (LayerId id = 0; id < 3; ++id) {
    table.at({id, Phase::forward}) = {.ran = true, .seconds = 1, .energy = {1.0}, .work = Work{1}};
  }
  return table;
}

TEST(Builder, WhatIsUnknownForAChildIsSoForItsParentButNotItsSibling) {
  CostTable table = table_of_two_children();
  table.at({1, Phase::forward}).work.reset();
  table.at({1, Phase::forward}).energy = {.incomplete = true};
  const Profile profile = build_profile({std::move(table)});
  for (const Layer& layer : profile.layers) {
    EXPECT_EQ(layer.in(Phase::forward).value().work.has_value(), layer.name == "b");
    EXPECT_EQ(layer.total.energy.has_value(), layer.name == "b");
  }
}

TEST(Builder, ALayersOperatorsAreSummedOverPhasesAndProcesses) {
  ProfileBuilder builder;
  for (const Phase phase : kPhases) {
    CostTable table = table_of_two_children();
    table.operation_names = {"mm"};
    table.operations = {{.owner = {2, phase}, .calls = 1, .host_nanos = 1e9}, {.calls = 2}};
    builder.add(std::move(table));
  }
  const Operations operations = std::move(builder).finish({}, {}).operations;
  EXPECT_EQ(operations.operators.at(0).calls, 9);
  ASSERT_EQ(operations.by_layer.size(), 1);
  EXPECT_EQ(operations.by_layer[0].layer, "b");
  EXPECT_EQ(operations.by_layer[0].operators.at(0).self_seconds, 3);
}

}  // namespace
}  // namespace layerwatt::test
