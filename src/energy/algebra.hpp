// Short names for Eigen's types.
#pragma once

#include <Eigen/Core>

namespace layerwatt {

using Eigen::Index;
using Matrix = Eigen::MatrixXd;
using Vector = Eigen::VectorXd;

}  // namespace layerwatt
