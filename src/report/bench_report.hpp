// Isolated layers, benchmarks and tunings as text. docs/benchmark.md and docs/tune.md describe
// them.
#pragma once

#include <string>

#include "report/report.hpp"
#include "schema/bench_results.hpp"
#include "schema/tuning.hpp"

namespace layerwatt {

std::string to_table(const Isolation& isolation, const TableOptions& options);
std::string to_json(const Isolation& isolation);

std::string to_table(const Benchmark& benchmark, bool ascii);
std::string to_json(const Benchmark& benchmark);

std::string to_table(const Tuning& tuning, bool ascii);
std::string to_json(const Tuning& tuning);

}  // namespace layerwatt
