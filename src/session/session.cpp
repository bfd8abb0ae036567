#include "session/session.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <condition_variable>
#include <mutex>
#include <utility>

#include "base/background.hpp"
#include "base/environment.hpp"
#include "base/error.hpp"
#include "runfile/reader.hpp"
#include "runfile/writer.hpp"
#include "sensors/polling/sampler.hpp"
#include "session/membership.hpp"
#include "session/processor_speed.hpp"

namespace layerwatt {
namespace {

constexpr std::size_t kLargestAttachment = std::size_t{1} << 30U;
constexpr Nanos kDrainEvery = 40 * kMillisecond;
constexpr Nanos kDevicePatience = 10 * kSecond;
constexpr unsigned kDrainsPerPace = 4;
constexpr Nanos kFlushEvery = 400 * kMillisecond;

RunInfo describe_process(const Sensors& sensors, const SessionOptions& options) {
  std::array<char, 256> host{};
  ::gethostname(host.data(), host.size() - 1);
  RunInfo info{.host = host.data(),
               .pid = ::getpid(),
               .member = find_membership(environment_value, options.path),
               .watts_per_core = options.watts_per_core,
               .grid = options.grid};
  if (options.launch) info.member.launch = *options.launch;
  info.member.launcher = options.launch.has_value();
  for (const auto& counter : sensors.counters) info.counters.push_back(counter->info());
  return info;
}

}  // namespace

/// Everything that a forked child must leave alone: threads, locks and the file.
class Session::Active {
  /// What the job has reported since the last write.
  struct Pending {
    std::vector<Loss> losses;
    std::vector<Region> regions;
    Measures measures;
    std::optional<JobFacts> facts;
    std::optional<HeldMemory> memory;
  };

 public:
  Active(Recorder& recorder, const SessionOptions& options, Sensors sensors)
      : recorder_{&recorder},
        info_{describe_process(sensors, options)},
        on_readings_{options.on_readings},
        writer_{options.path, info_.member} {
    sampler_.emplace(std::move(sensors.counters));
    info_.range.begin = now();
    info_.unix_start =
        std::chrono::nanoseconds{std::chrono::system_clock::now().time_since_epoch()}.count();
    writer_.start(info_);
    thread_ = start_background("lw-writer", [this] { keep_writing(); });
  }

  void define(LayerId id, LayerInfo layer) {
    const std::scoped_lock lock{pending_mutex_};
    layers_[id] = std::move(layer);
  }

  void warn(const Diagnostic& warning) {
    const std::scoped_lock lock{pending_mutex_};
    note(warning);
  }

  WorkLog& work() { return work_; }
  SessionDevices& devices() { return devices_; }

  void set_unseen(UnseenStepParts unseen) {
    const std::scoped_lock lock{pending_mutex_};
    notes_.unseen = unseen;
    notes_changed_ = true;
  }

  /// Changes what is to be written next. Once the run has stopped, it is too late.
  void edit_pending(const auto& edit) {
    const std::scoped_lock lock{pending_mutex_};
    if (sampler_) edit(pending_);
  }

  void edit_facts(const std::function<void(JobFacts&)>& edit) {
    edit_pending([&](Pending& pending) {
      const JobFacts before = info_.facts;
      edit(info_.facts);
      if (info_.facts != before) pending.facts = info_.facts;
    });
  }

  void attach(std::string kind, std::string bytes) {
    const std::scoped_lock lock{pending_mutex_};
    attachments_.emplace_back(std::move(kind), std::move(bytes));
  }

  /// After `stop` there is no writer thread, so the caller writes what it has added.
  void write_if_stopped() {
    if (!stopped_) return;
    const std::scoped_lock lock{write_mutex_};
    write_pending();
  }

  void gather_readings() {
    const std::scoped_lock lock{pending_mutex_};
    if (!sampler_) return;
    const std::vector<Reading> fresh = sampler_->take();
    for (Diagnostic& warning : sampler_->take_warnings()) note(std::move(warning));
    devices_.describe(info_);
    if (on_readings_) on_readings_(info_, fresh);
    readings_.insert(readings_.end(), fresh.begin(), fresh.end());
  }

  std::shared_ptr<const Run> snapshot() {
    std::unique_lock control{control_mutex_};
    runfile::LiveRunState live{.until = sampler_ ? wait_for_devices() : end_,
                               .earlier = last_snapshot_};
    if (sampler_) sampler_->settle();
    {
      const std::scoped_lock lock{write_mutex_};
      if (sampler_) flush();
      live.unwritten = writer_.unwritten();
    }
    // Unlock while reading: the progress callback may run a signal handler that calls stop().
    control.unlock();
    auto run = runfile::open_run(writer_.file().duplicate(), writer_.path(), live);
    control.lock();
    return last_snapshot_ = std::move(run);
  }

  std::optional<Diagnostic> write_failure() {
    const std::scoped_lock lock{write_mutex_};
    return runfile::describe(writer_.unwritten(), writer_.path());
  }

  void stop() {
    const std::scoped_lock control{control_mutex_};
    if (!sampler_) return;
    end_ = wait_for_devices();
    sampler_->settle();
    {
      const std::scoped_lock lock{write_mutex_};
      stopping_ = true;
    }
    wake_.notify_one();
    thread_.join();
    {
      // `write_failure` may be reading the writer on another thread.
      const std::scoped_lock lock{write_mutex_};
      flush();
      writer_.end(end_);
    }
    devices_.close();
    {
      const std::scoped_lock lock{pending_mutex_};
      sampler_.reset();
    }
    stopped_ = true;
    write_if_stopped();
  }

 private:
  void note(Diagnostic warning) {
    if (std::ranges::find(warned_, warning) != warned_.end()) return;
    warned_.push_back(warning);
    notes_.warnings.push_back(std::move(warning));
    notes_changed_ = true;
  }

  /// Waits for queued device work, which belongs to the run. Returns the time at which it finished.
  Nanos wait_for_devices() {
    RunInfo known;
    devices_.describe(known);
    if (known.devices.empty()) return now();
    const auto caught_up = [&] {
      const std::scoped_lock lock{write_mutex_};
      return devices_.read();
    };
    for (const Nanos deadline = now() + kDevicePatience; !caught_up(); ::usleep(200)) {
      if (now() < deadline) continue;
      warn({Code::device_unfinished});
      break;
    }
    const Nanos end = now();
    if (devices_.dropped() > 0) {
      warn({Code::device_calls_untimed});
    }
    ::usleep(1500);  // Device events are released only once they are a millisecond old.
    return end;
  }

  void keep_writing() {
    std::unique_lock lock{write_mutex_};
    Nanos due = 0;
    while (
        !wake_.wait_for(lock, std::chrono::nanoseconds{kDrainEvery}, [&] { return stopping_; })) {
      writer_cpu_time_ = thread_cpu_time(pthread_self());
      if (pace_turn_++ % kDrainsPerPace == 0) pace_.sample();
      if (now() < due) {
        recorder_->drain(now(), events_);
        devices_.read();
      } else {
        due = now() + kFlushEvery;
        flush();
      }
    }
  }

  /// Layers go before the events that use them, and readings before the events that they cover.
  void flush() {
    const Nanos cutoff = now();
    const std::optional<WorkBatch> work = work_.take();
    recorder_->drain(cutoff, events_);
    gather_readings();
    note_own_time();
    write_pending();
    if (work) writer_.work(*work);
    devices_.write(writer_);
    writer_.events(std::exchange(events_, {}), cutoff);
  }

  void note_own_time() {
    const std::scoped_lock lock{pending_mutex_};
    if (!sampler_) return;
    notes_.own_time = {recorder_->own_time_estimate()->total,
                       sampler_->cpu_time() + writer_cpu_time_};
    notes_.dropped = recorder_->dropped();
    notes_.pace = pace_.pace();
    notes_changed_ = true;
  }

  void write_pending() {
    std::unique_lock lock{pending_mutex_};
    const auto attachments = std::exchange(attachments_, {});
    const auto readings = std::exchange(readings_, {});
    const Pending pending = std::exchange(pending_, {});
    const auto layers = std::exchange(layers_, {});
    const bool has_notes = std::exchange(notes_changed_, false);
    const runfile::Notes notes = notes_;
    notes_.warnings.clear();
    lock.unlock();

    // They are written twice, so that one damaged chunk does not cost every layer its name.
    writer_.layers(layers);
    writer_.layers(layers);
    if (has_notes) writer_.notes(notes);
    writer_.readings(readings);
    writer_.losses(pending.losses);
    writer_.regions(pending.regions);
    writer_.measures(pending.measures);
    if (pending.facts) writer_.facts(*pending.facts);
    if (pending.memory) writer_.memory(*pending.memory);
    for (const auto& [kind, bytes] : attachments) writer_.attachment(kind, bytes);
  }

  Recorder* recorder_;
  RunInfo info_;
  WorkLog work_;
  SessionDevices devices_;
  decltype(SessionOptions::on_readings) on_readings_;

  std::mutex control_mutex_;  // Orders stop() and snapshot().
  std::optional<Sampler> sampler_;
  Nanos end_ = 0;
  std::atomic<bool> stopped_ = false;
  std::shared_ptr<const Run> last_snapshot_;

  std::mutex pending_mutex_;  // Never held during a write, so a slow disk cannot stall the job.
  std::map<LayerId, LayerInfo> layers_;
  std::vector<Reading> readings_;
  Pending pending_;
  std::vector<std::pair<std::string, std::string>> attachments_;
  runfile::Notes notes_;
  Diagnostics warned_;
  bool notes_changed_ = false;

  std::mutex write_mutex_;
  std::condition_variable wake_;
  runfile::Writer writer_;
  std::vector<Event> events_;
  Nanos writer_cpu_time_ = 0;
  PaceMeter pace_;
  unsigned pace_turn_ = 0;
  bool stopping_ = false;
  std::thread thread_;
};

Session::Session(const SessionOptions& options) : pid_{::getpid()} {
  Sensors sensors = find_sensors(options.sensors);
  problems_ = sensors.problems;
  const Diagnostics remarks = sensors.remarks;
  active_ = std::make_unique<Active>(recorder_, options, std::move(sensors));
  for (const Diagnostic& problem : problems_) warn(problem);
  for (const Diagnostic& remark : remarks) warn(remark);
}

Session::~Session() {
  if (forked()) {
    // Leak it: in a forked child its threads do not exist and its locks may be held.
    [[maybe_unused]] const Active* const abandoned = active_.release();
  }
  stop();
}

bool Session::forked() const { return ::getpid() != pid_; }

WorkLog& Session::work() { return active_->work(); }

SessionDevices& Session::devices() { return active_->devices(); }

void Session::define(LayerId id, LayerInfo layer) {
  if (forked()) return;
  active_->define(id, std::move(layer));
  active_->write_if_stopped();
}

void Session::warn(const Diagnostic& warning) {
  if (forked()) return;
  active_->warn(warning);
  active_->write_if_stopped();
}

void Session::attach(std::string kind, std::string bytes) {
  if (bytes.size() > kLargestAttachment) throw Error{"A run cannot store over 1 GB at once."};
  if (forked()) return;
  active_->attach(std::move(kind), std::move(bytes));
  active_->write_if_stopped();
}

void Session::set_unseen(UnseenStepParts unseen) {
  if (!forked()) active_->set_unseen(unseen);
}

void Session::add_loss(const Loss& loss) {
  if (!forked()) active_->edit_pending([&](auto& to) { to.losses.push_back(loss); });
}

void Session::add_region(Region region) {
  if (forked()) return;
  active_->edit_pending([&](auto& to) { to.regions.push_back(std::move(region)); });
}

void Session::add_batch(const Batch& batch) {
  if (!forked()) active_->edit_pending([&](auto& to) { to.measures.batches.push_back(batch); });
}

void Session::add_token_time(const TokenTime& token) {
  if (forked()) return;
  active_->edit_pending([&](auto& to) { to.measures.token_times.push_back(token); });
}

void Session::edit_facts(const std::function<void(JobFacts&)>& edit) {
  if (!forked()) active_->edit_facts(edit);
}

void Session::set_held_memory(HeldMemory memory) {
  if (!forked()) active_->edit_pending([&](auto& to) { to.memory = std::move(memory); });
}

void Session::gather_readings() {
  if (!forked()) active_->gather_readings();
}

std::shared_ptr<const Run> Session::snapshot() {
  if (forked()) throw Error{"This run belongs to the parent process. Ask for its report there."};
  return active_->snapshot();
}

std::optional<Diagnostic> Session::write_failure() {
  return forked() ? std::nullopt : active_->write_failure();
}

void Session::stop() {
  if (!forked()) active_->stop();
}

}  // namespace layerwatt
