#include "sensors/counter.hpp"

namespace layerwatt {

void Sensors::add(Sensors more) {
  const auto move_all = [](auto& from, auto& to) {
    for (auto& item : from) to.push_back(std::move(item));
  };
  move_all(more.counters, counters);
  move_all(more.problems, problems);
  move_all(more.remarks, remarks);
  move_all(more.unused, unused);
  move_all(more.gpus, gpus);
}

}  // namespace layerwatt
