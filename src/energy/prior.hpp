// The prior of the regression in fit.cpp: similar layers are expected to draw similar watts.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "base/statistics.hpp"
#include "energy/algebra.hpp"
#include "energy/columns.hpp"

namespace layerwatt {

/// A Gaussian prior on log watts: a sum of effects that columns share, each with a learned size.
class Prior {
 public:
  explicit Prior(const std::vector<Column>& columns) : columns_{&columns} {}

  [[nodiscard]] Matrix covariance() const {
    const auto n = static_cast<Index>(columns_->size());
    Matrix covariance = Matrix::Ones(n, n);
    for_each_pair(
        [&](Index i, Index j, std::size_t effect) { covariance(i, j) += variances_[effect]; });
    for (Index i = 0; i < n; ++i) {
      if (!at(i).phase) covariance(i, i) += 1;  // Activities are independent of layers.
    }
    return covariance;
  }

  /// One fixed-point step toward the variances that best explain the data (MacKay's update). With P
  /// the prior's precision, `pull` is P x the estimate, and `resolved` is P - P x the posterior
  /// covariance x P.
  void learn(const Vector& pull, const Matrix& resolved) {
    std::array<double, kEffects> squares{};
    std::array<double, kEffects> freedom{};
    for_each_pair([&](Index i, Index j, std::size_t effect) {
      squares[effect] += pull(i) * pull(j);
      freedom[effect] += resolved(i, j);
    });
    for (std::size_t effect = 0; effect < kEffects; ++effect) {
      // One pseudo-observation holds the variance at its default if the data say nothing about it.
      double& variance = variances_[effect];
      variance = ((square(variance) * squares[effect]) + kDefaults[effect]) /
                 (std::max(0.0, variance * freedom[effect]) + 1);
    }
  }

  [[nodiscard]] double layer_spread() const {
    return std::sqrt(variances_[kLayer] + variances_[kOwn]);
  }

 private:
  enum Effect : std::uint8_t { kType, kPhase, kTypeAndPhase, kLayer, kOwn, kEffects };
  static constexpr std::array<double, kEffects> kDefaults{square(0.4), square(0.1), square(0.1),
                                                          square(0.1), square(0.15)};

  [[nodiscard]] const Column& at(Index i) const { return (*columns_)[static_cast<std::size_t>(i)]; }

  template <typename Visitor>
  void for_each_pair(const Visitor& visit) const {
    const auto n = static_cast<Index>(columns_->size());
    for (Index j = 0; j < n; ++j) {
      for (Index i = 0; i < n; ++i) {
        const Column& a = at(i);
        const Column& b = at(j);
        if (!a.phase || !b.phase) continue;
        const bool same_phase = a.phase == b.phase;
        if (a.type == b.type) visit(i, j, kType);
        if (same_phase) visit(i, j, kPhase);
        if (a.type == b.type && same_phase) visit(i, j, kTypeAndPhase);
        if (a.layer == b.layer && !a.pooled && !b.pooled) visit(i, j, kLayer);
        if (i == j) visit(i, j, kOwn);
      }
    }
  }

  const std::vector<Column>* columns_;
  std::array<double, kEffects> variances_ = kDefaults;
};

}  // namespace layerwatt
