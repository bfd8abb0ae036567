// Trains a perceptron with no framework, and reports on its layers.
// Usage: perceptron [RUN_FOLDER [CSV_FILE]]
#include <algorithm>
#include <iostream>
#include <layerwatt/layerwatt.hpp>
#include <random>
#include <vector>

namespace {

using layerwatt::Activity;
using layerwatt::Phase;
using layerwatt::Scope;
using Vector = std::vector<float>;

Vector noise(std::size_t size, float spread) {
  static std::mt19937 random{1};
  Vector values(size);
  for (float& value : values) value = std::normal_distribution<float>{0, spread}(random);
  return values;
}

class Dense {
 public:
  Dense(layerwatt::Session& session, std::string_view name, std::size_t in, std::size_t out)
      : layer_{session.layer(name, "Dense", in * out)},
        weights_(noise(in * out, 0.05F)),
        gradient_(in * out) {}

  Vector forward(const Vector& input) {
    const Scope scope{layer_, Phase::forward, weights_.size()};
    input_ = input;
    Vector output(weights_.size() / input.size());
    for (std::size_t row = 0, at = 0; row < output.size(); ++row) {
      for (const float value : input) output[row] += weights_[at++] * value;
    }
    return output;
  }

  Vector backward(const Vector& error) {
    const Scope scope{layer_, Phase::backward, 2 * weights_.size()};
    Vector passed_on(input_.size());
    for (std::size_t row = 0, at = 0; row < error.size(); ++row) {
      for (std::size_t column = 0; column < input_.size(); ++column, ++at) {
        gradient_[at] = error[row] * input_[column];
        passed_on[column] += error[row] * weights_[at];
      }
    }
    return passed_on;
  }

  void update(float rate) {
    for (std::size_t at = 0; at < weights_.size(); ++at) weights_[at] -= rate * gradient_[at];
  }

 private:
  layerwatt::Layer layer_;
  Vector weights_;
  Vector gradient_;
  Vector input_;
};

}  // namespace

int main(int argc, char** argv) try {
  layerwatt::Session session{argc > 1 ? argv[1] : ""};
  const layerwatt::Layer model = session.layer("", "Perceptron", (64 * 256) + 256);
  Dense hidden{session, "hidden", 64, 256};
  Dense output{session, "output", 256, 1};

  for (int step = 0; step < 1000; ++step) {
    Vector sample;
    {
      const Scope scope{session, Activity::input};
      sample = noise(64, 1);
    }
    Vector active;
    float error = 0;
    {
      const Scope scope{model};
      active = hidden.forward(sample);
      for (float& value : active) value = std::max(value, 0.0F);
      error = output.forward(active)[0] - (sample[0] + sample[1]);
    }
    {
      const Scope scope{model, Phase::backward};
      Vector errors = output.backward({error});
      for (std::size_t at = 0; at < errors.size(); ++at) errors[at] *= active[at] > 0 ? 1 : 0;
      hidden.backward(errors);
    }
    {
      const Scope scope{session, Activity::optimizer};
      hidden.update(0.01F);
      output.update(0.01F);
    }
    session.step(error * error);
  }

  session.stop();
  const layerwatt::Report report = session.report();
  std::cout << report.text();
  if (argc > 2) report.save(argv[2], layerwatt::Format::csv);
} catch (const layerwatt::Error& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
