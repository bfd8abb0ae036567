// A run through the C++ API, with MACs, tokens and an idle second. Usage: job RUN
#include <chrono>
#include <layerwatt/layerwatt.hpp>
#include <thread>

int main(int /*argc*/, char** argv) {
  using std::chrono::milliseconds;
  layerwatt::Session session{argv[1]};
  const layerwatt::Layer dense = session.layer("block.dense", "Dense", 12);
  for (int step = 0; step < 8; ++step) {
    layerwatt::Region region{session, "generate"};
    region.add_tokens(16);
    for (const auto phase : {layerwatt::Phase::forward, layerwatt::Phase::backward}) {
      const layerwatt::Scope model{session.layer("", "Net"), phase, 100};
      const layerwatt::Scope inner{dense, phase, 1000};
      std::this_thread::sleep_for(milliseconds{5 + step});
    }
    session.step(1.0 / (1 + step));
  }
  std::this_thread::sleep_for(milliseconds{1000});
}
