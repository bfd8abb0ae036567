// Isolated layers and benchmarks as text. docs/benchmark.md describes them.
#pragma once

#include <string>

#include "report/report.hpp"
#include "schema/bench_results.hpp"

namespace layerwatt {

std::string to_table(const Isolation& isolation, const TableOptions& options);
std::string to_json(const Isolation& isolation);

std::string to_table(const Benchmark& benchmark, bool ascii);
std::string to_json(const Benchmark& benchmark);

}  // namespace layerwatt
