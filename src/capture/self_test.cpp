#include "capture/self_test.hpp"

#include "capture/operator_counter.hpp"
#include "count/checked.hpp"

namespace layerwatt::capture {
namespace {

struct Trial {
  OperatorCounter counter;
  WorkCount sum;
};
thread_local Trial* trial = nullptr;

void begin_trial_operator(const Call& call) noexcept try {
  if (!trial->counter.is_covered()) trial->counter.begin(call);
} catch (const std::exception&) {
  trial->sum.macs = UINT64_MAX;
}

void end_trial_operator(const Call& call) noexcept try {
  if (!trial->counter.is_innermost(call)) return;
  const auto counted = trial->counter.end(call);
  if (counted) count::add_to(trial->sum, counted->amount.value_or(WorkCount{}));
} catch (const std::exception&) {
  trial->sum.macs = UINT64_MAX;
}

}  // namespace

WorkCount count_alone(v1::detail::Engine& engine, const std::function<void()>& work) {
  struct Watching {
    v1::detail::Engine* engine;
    Trial state;

    ~Watching() {
      engine->watch(false, false);
      trial = nullptr;
    }
  } watching{&engine};
  trial = &watching.state;
  engine.listen({begin_trial_operator, end_trial_operator, nullptr, nullptr});
  engine.watch(true, false);
  work();
  return watching.state.sum;
}

}  // namespace layerwatt::capture
