#include "analysis/fit.hpp"

#include <Eigen/Cholesky>
#include <algorithm>
#include <cmath>
#include <random>

#include "analysis/statistics.hpp"

namespace layerwatt {
namespace {

using Eigen::Index;
using Matrix = Eigen::MatrixXd;
using Vector = Eigen::VectorXd;

constexpr double kOutlier = 4;  // Standard deviations past which a residual counts for less.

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
      if (!at(i).site.is_layer()) covariance(i, i) += 1;  // Waiting and the like resemble no layer.
    }
    return covariance;
  }

  /// One fixed-point step toward the sizes that best explain the data (MacKay's update). `pull` is
  /// the precision times the estimate; `resolved` is the precision less its part left by the data.
  void learn(const Vector& pull, const Matrix& resolved) {
    std::array<double, kEffects> squares{};
    std::array<double, kEffects> freedom{};
    for_each_pair([&](Index i, Index j, std::size_t effect) {
      squares[effect] += pull(i) * pull(j);
      freedom[effect] += resolved(i, j);
    });
    for (std::size_t effect = 0; effect < kEffects; ++effect) {
      // One imagined observation at the default keeps an effect that the data cannot see in place.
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
        if (!a.site.is_layer() || !b.site.is_layer()) continue;
        const bool same_phase = a.site.phase() == b.site.phase();
        if (a.type == b.type) visit(i, j, kType);
        if (same_phase) visit(i, j, kPhase);
        if (a.type == b.type && same_phase) visit(i, j, kTypeAndPhase);
        if (a.site.layer() == b.site.layer() && !a.pooled && !b.pooled) visit(i, j, kLayer);
        if (i == j) visit(i, j, kOwn);
      }
    }
  }

  const std::vector<Column>* columns_;
  std::array<double, kEffects> variances_ = kDefaults;
};

/// The equations by column, with a model of their noise and of each block's gain. Energy is in
/// units of the mean watts, so a column that draws the mean has the value 1.
class Data {
 public:
  Data(std::span<const Block> blocks, const Columns& columns, double mean_watts)
      : columns_{static_cast<Index>(columns.list.size())} {
    std::vector<double> seconds(columns.list.size());
    for (const Block& block : blocks) {
      Group& group = groups_.emplace_back();
      for (const Equation& equation : block.equations) {
        Row row{
            .energy = equation.joules / mean_watts, .equation = &equation, .first = terms_.size()};
        for (const auto& [site, time] : block.times_of(equation)) {
          const std::size_t column = columns.of_site[site.index()];
          if (seconds[column] == 0) terms_.push_back({static_cast<Index>(column), 0});
          seconds[column] += time;
        }
        row.count = terms_.size() - row.first;
        for (Term& term : std::span{terms_}.subspan(row.first)) {
          term.seconds = std::exchange(seconds[static_cast<std::size_t>(term.column)], 0);
        }
        group.rows.push_back(row);
      }
      rows_ += static_cast<double>(group.rows.size());
    }
  }

  /// Re-estimates gains, noise and weights around `power`, on which `fitted` freedoms were spent.
  void reweigh(const Vector& power, double fitted) {
    double gain_squares = 0;
    for (Group& group : groups_) {
      double across = 1 / gain_variance_;
      double along = 1 / gain_variance_;
      for (Row& row : group.rows) {
        predict(row, power, group.gain);
        const double weight = row.weight > 0 ? row.weight : 1 / row.variance(call_variance_);
        across += weight * row.predicted * row.energy;
        along += weight * row.predicted * row.predicted;
      }
      group.gain = std::max(0.02, across / along);
      gain_squares += square(group.gain - 1);
      for (Row& row : group.rows) {
        predict(row, power, group.gain);
        row.residual = row.energy - (group.gain * row.predicted);
      }
    }
    const auto groups = static_cast<double>(groups_.size());
    gain_variance_ = std::max(square(0.02), gain_squares / std::max(1.0, groups));
    estimate_noise(std::max(0.0, rows_ - fitted - groups));
    for (Group& group : groups_) {
      for (Row& row : group.rows) {
        const double variance = row.variance(call_variance_);
        row.weight = 1 / std::max(variance, square(row.residual / kOutlier));
      }
    }
  }

  /// The normal equations, with each block's gain integrated out.
  void accumulate(Matrix& normal, Vector& target) const {
    normal.setZero(columns_, columns_);
    target.setZero(columns_);
    Vector through_gain(columns_);
    for (const Group& group : groups_) {
      through_gain.setZero();
      double across = 0;
      double along = 1 / gain_variance_;
      for (const Row& row : group.rows) {
        const double energy = row.energy - (row.predicted * (1 - group.gain));
        across += row.weight * row.predicted * energy;
        along += row.weight * row.predicted * row.predicted;
        for (const Term& a : terms_of(row)) {
          const double weighted = row.weight * group.gain * a.seconds;
          target(a.column) += weighted * energy;
          through_gain(a.column) += weighted * row.predicted;
          for (const Term& b : terms_of(row))
            normal(b.column, a.column) += weighted * group.gain * b.seconds;
        }
      }
      normal.noalias() -= (through_gain / along) * through_gain.transpose();
      target -= through_gain * (across / along);
    }
  }

  /// How hard each block pulls on each column: the blocks' disagreement measures the real noise.
  [[nodiscard]] Matrix scores() const {
    Matrix scores = Matrix::Zero(columns_, static_cast<Index>(groups_.size()));
    Index block = 0;
    for (const Group& group : groups_) {
      for (const Row& row : group.rows) {
        for (const Term& term : terms_of(row)) {
          scores(term.column, block) += row.weight * group.gain * term.seconds * row.residual;
        }
      }
      ++block;
    }
    return scores;
  }

  [[nodiscard]] double deviance() const {
    double sum = 0;
    for (const Group& group : groups_) {
      sum += square(group.gain - 1) / gain_variance_;
      for (const Row& row : group.rows)
        sum += (row.weight * square(row.residual)) - std::log(row.weight);
    }
    return sum;
  }

 private:
  struct Term {
    Index column;
    double seconds;
  };
  struct Row {
    double energy = 0;
    const Equation* equation = nullptr;
    std::size_t first = 0;
    std::size_t count = 0;
    double predicted = 0;  ///< Before the gain.
    double squares = 0;    ///< Of the columns' parts, which vary apart from one another.
    double known_variance = 0;
    double residual = 0;
    double weight = 0;

    [[nodiscard]] double variance(double call_variance) const {
      return (call_variance * squares) + known_variance;
    }
  };
  struct Group {
    std::vector<Row> rows;
    double gain = 1;
  };

  [[nodiscard]] std::span<const Term> terms_of(const Row& row) const {
    return std::span{terms_}.subspan(row.first, row.count);
  }

  void predict(Row& row, const Vector& power, double gain) const {
    row.predicted = row.squares = 0;
    for (const Term& term : terms_of(row)) {
      row.predicted += term.seconds * power(term.column);
      row.squares += square(gain * term.seconds * power(term.column));
    }
    const double seconds = row.equation->seconds;
    row.known_variance =
        ((square(gain * row.predicted / seconds) + 0.05) * row.equation->timing_variance) +
        square(0.003 * seconds);
  }

  /// Finds how much power varies from call to call, such that the residuals have unit size. Four
  /// imagined observations of 10% stand in while there are few real ones.
  void estimate_noise(double freedom) {
    double low = std::log(1e-6);
    double high = std::log(1e2);
    for (int round = 0; round < 14; ++round) {
      const double middle = (low + high) / 2;
      call_variance_ = std::exp(middle);
      double sum = 4 * std::min(square(0.1) / call_variance_, square(kOutlier));
      for (const Group& group : groups_) {
        for (const Row& row : group.rows) {
          sum += std::min(square(row.residual) / row.variance(call_variance_), square(kOutlier));
        }
      }
      (sum > freedom + 4 ? low : high) = middle;
    }
  }

  Index columns_;
  double rows_ = 0;
  std::vector<Term> terms_;
  std::vector<Group> groups_;
  double call_variance_ = square(0.3);
  double gain_variance_ = square(0.03);
};

Matrix inverse(const Eigen::LLT<Matrix>& factor) {
  return factor.solve(Matrix::Identity(factor.rows(), factor.cols()));
}

double log_determinant(const Eigen::LLT<Matrix>& factor) {
  return 2 * factor.matrixLLT().diagonal().array().log().sum();
}

/// Finds the likeliest log watts by Gauss-Newton, and the Gaussian that fits the posterior there.
class Regression {
 public:
  Regression(std::span<const Block> blocks, const Columns& columns, double mean_watts)
      : columns_{&columns.list},
        data_{blocks, columns, mean_watts},
        prior_{columns.list},
        log_power_{Vector::Zero(static_cast<Index>(columns.list.size()))} {
    adopt_prior();
  }

  void solve(int rounds, int lessons) {
    double fitted = 0;
    for (int round = 0; round < rounds; ++round) {
      data_.reweigh(power(), fitted);
      data_.accumulate(normal_, target_);
      descend();
      Matrix covariance = inverse(posterior_);
      // The first round's weights come from equal watts, which say nothing of the spread.
      for (int lesson = 0; round > 0 && lesson < lessons; ++lesson) {
        const Matrix left = precision_ * covariance;
        prior_.learn(precision_ * log_power_, precision_ - (left * precision_));
        adopt_prior();
        descend();
        covariance = inverse(posterior_);
      }
      fitted = covariance.cwiseProduct(information_).sum();
    }
    data_.reweigh(power(), fitted);
  }

  [[nodiscard]] Vector power() const { return log_power_.array().exp(); }
  [[nodiscard]] double layer_spread() const { return prior_.layer_spread(); }

  [[nodiscard]] double misfit() const {
    return data_.deviance() + log_power_.dot(precision_ * log_power_) + log_determinant(posterior_);
  }

  /// Draws from the posterior, widened for each column by as much as the blocks disagree more than
  /// the noise model allows. A change common to all columns is left out: the counter fixes the sum.
  [[nodiscard]] Matrix draw_errors() const {
    const Index n = log_power_.size();
    Vector shares = power();
    for (Index i = 0; i < n; ++i) shares(i) *= (*columns_)[static_cast<std::size_t>(i)].seconds;
    shares /= shares.sum();
    Matrix response = inverse(posterior_);
    response.rowwise() -= (shares.transpose() * response).eval();

    const Matrix scores = power().asDiagonal() * data_.scores();
    const Vector resampled = (response * scores).rowwise().squaredNorm();
    const Vector modelled = (response * information_).cwiseProduct(response).rowwise().sum();
    const Matrix lower = posterior_.matrixL();
    const Matrix root = response * lower;
    const Vector variance = root.rowwise().squaredNorm().cwiseMax(1e-300);
    const Vector widening =
        (1 + ((resampled - modelled).array().max(0.0) / variance.array())).sqrt();

    std::mt19937_64 random{1};  // The same run always gives the same report.
    std::normal_distribution<double> gaussian;
    Matrix noise(n, static_cast<Index>(kDraws));
    for (double& value : noise.reshaped()) value = gaussian(random);
    const Matrix draws = root * noise;
    return widening.asDiagonal() * draws;
  }

 private:
  void adopt_prior() { precision_ = inverse(Eigen::LLT<Matrix>{prior_.covariance()}); }

  [[nodiscard]] double objective(const Vector& log_power) const {
    const Vector power = log_power.array().exp();
    return power.dot((normal_ * power) - (2 * target_)) + log_power.dot(precision_ * log_power);
  }

  void descend() {
    for (int step = 0; step < 12; ++step) {
      const Vector now = power();
      information_ = now.asDiagonal() * normal_ * now.asDiagonal();
      posterior_.compute(information_ + precision_);
      const Vector slope = now.cwiseProduct(target_ - (normal_ * now)) - (precision_ * log_power_);
      Vector move = posterior_.solve(slope);
      if (!move.allFinite() || move.dot(slope) < 0.05) return;
      move /= std::max(1.0, move.cwiseAbs().maxCoeff() / 1.5);
      const double before = objective(log_power_);
      for (int halving = 0; halving < 12 && objective(log_power_ + move) > before; ++halving)
        move /= 2;
      log_power_ += move;
    }
  }

  const std::vector<Column>* columns_;
  Data data_;
  Prior prior_;
  Vector log_power_;
  Matrix precision_;
  Matrix normal_;
  Vector target_;
  Matrix information_;
  Eigen::LLT<Matrix> posterior_;
};

}  // namespace

Fit fit_watts(std::span<const Block> blocks, const Columns& columns, double mean_watts) {
  Regression regression{blocks, columns, mean_watts};
  regression.solve(5, 3);
  const Vector power = regression.power();
  const Matrix errors = regression.draw_errors();
  Fit fit{.layer_spread = regression.layer_spread()};
  for (Index column = 0; column < power.size(); ++column) {
    fit.watts.push_back(mean_watts * power(column));
    Draws& draws = fit.errors.emplace_back();
    for (std::size_t i = 0; i < kDraws; ++i) {
      draws[i] = static_cast<float>(errors(column, static_cast<Index>(i)));
    }
  }
  return fit;
}

double misfit(std::span<const Block> blocks, const Columns& columns, double mean_watts) {
  Regression regression{blocks, columns, mean_watts};
  regression.solve(3, 0);
  return regression.misfit();
}

}  // namespace layerwatt
