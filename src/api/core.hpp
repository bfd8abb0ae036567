// The state behind a public C++ Session: its recording session, its layers and their counts.
#pragma once

#include <array>
#include <atomic>
#include <deque>
#include <layerwatt/layerwatt.hpp>
#include <map>
#include <mutex>

#include "base/error.hpp"
#include "session/session.hpp"

namespace layerwatt::v1::detail {

/// Runs `work`, and turns the library's own errors into public ones.
decltype(auto) with_public_errors(auto work) {
  try {
    return work();
  } catch (const layerwatt::Error& error) {
    throw v1::Error{error.what()};
  }
}

struct LayerRecord {
  struct WorkCounters {
    std::atomic<bool> known = false;
    std::atomic<double> macs = 0;
    std::atomic<double> elementwise = 0;
    std::atomic<bool> incomplete = false;
  };

  Core* core = nullptr;
  LayerId id = 0;
  LayerRecord* parent = nullptr;
  std::array<WorkCounters, kPhases.size()> work;  ///< Without the children.
  LayerInfo info;                                 ///< The core's lock guards it.
};

struct OperatorTotal {
  std::atomic<std::uint64_t> calls = 0;
  std::atomic<Nanos> self_time = 0;
};

/// What a public session shares with its scopes and observers. Any thread may call any method.
class Core {
 public:
  Core(std::string_view path, const Options& options);

  /// False once stopped, and in a forked child, which must take no lock.
  [[nodiscard]] bool recording() const noexcept {
    return !stopped_.load(std::memory_order_relaxed) && !forked();
  }
  [[nodiscard]] layerwatt::Session& session() { return session_; }

  /// Null in a forked child.
  LayerRecord* layer(std::string_view name, std::string_view type,
                     std::optional<std::uint64_t> params);
  OperatorTotal& operator_total(LayerId layer, std::string_view name);
  void note_launch_times() { launch_times_ = true; }
  void note_update() noexcept { updated_.store(true, std::memory_order_relaxed); }
  /// Marks an optimizer's step, if there was an update since the last.
  void end_update() noexcept;

  void stop();
  std::shared_ptr<const Run> snapshot();

 private:
  [[nodiscard]] bool forked() const noexcept {
    return forks.load(std::memory_order_relaxed) != forks_at_start_;
  }
  LayerRecord& find_or_add(LayerRecord* parent, std::string_view name);
  void store_work();

  /// How many forks lie between the first process and this one. It is cheaper than getpid().
  static inline std::atomic<unsigned> forks = 0;

  layerwatt::Session session_;
  unsigned forks_at_start_ = forks;
  std::atomic<bool> stopped_ = false;
  std::atomic<bool> updated_ = false;
  std::atomic<bool> launch_times_ = false;

  std::mutex mutex_;
  std::deque<LayerRecord> layers_;
  std::map<std::pair<LayerId, std::string>, LayerRecord*> by_name_;
  std::map<std::pair<LayerId, std::string>, OperatorTotal> operators_;
  std::string stored_;
};

}  // namespace layerwatt::v1::detail
