// Trains a small residual network. Usage: train [RUN_FOLDER [CSV_FILE]]
// With no argument it trains without layerwatt, and reaches the same loss to the last bit.
#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/conv.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/sgd.h>

#include <iomanip>
#include <iostream>
#include <layerwatt/libtorch.hpp>

namespace nn = torch::nn;

namespace {

nn::Conv2d conv3x3(int in, int out) { return nn::Conv2d{nn::Conv2dOptions{in, out, 3}.padding(1)}; }

struct Block : nn::Module {
  nn::Conv2d first = register_module("first", conv3x3(8, 8));
  nn::ReLU relu = register_module("relu", nn::ReLU{});
  nn::Conv2d second = register_module("second", conv3x3(8, 8));

  torch::Tensor forward(const torch::Tensor& x) {
    // This scope is optional. It makes sure of what would be inferred: that the sum is the block's.
    const layerwatt::Scope scope{layerwatt::libtorch::layer_of(*this)};
    return x + second(relu(first(x)));
  }
};

struct Net : nn::Module {
  nn::Conv2d stem = register_module("stem", conv3x3(3, 8));
  std::shared_ptr<Block> block = register_module("block", std::make_shared<Block>());
  nn::Linear head = register_module("head", nn::Linear{8 * 16 * 16, 10});

  torch::Tensor forward(const torch::Tensor& x) { return head(block->forward(stem(x)).flatten(1)); }
};

void train(Net& net) {
  torch::optim::SGD optimizer{net.parameters(), torch::optim::SGDOptions{0.01}.momentum(0.9)};
  const torch::Tensor images = torch::randn({16, 3, 16, 16});
  const torch::Tensor labels = torch::randint(10, {16}, torch::kLong);
  torch::Tensor loss;
  for (int step = 0; step < 50; ++step) {
    optimizer.zero_grad();
    loss = torch::cross_entropy_loss(net.forward(images), labels);
    loss.backward();
    optimizer.step();
  }
  std::cout << "Final loss: " << std::setprecision(9) << loss.item<float>() << '\n';
}

}  // namespace

int main(int argc, char** argv) try {
  torch::manual_seed(0);
  Net net;
  if (argc == 1) {
    train(net);
    return 0;
  }

  layerwatt::Session session{argv[1]};
  const layerwatt::libtorch::Watch watch{session, net};
  train(net);
  session.stop();

  const layerwatt::Report report = session.report();
  std::cout << report.text();
  if (argc > 2) report.save(argv[2], layerwatt::Format::csv);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
