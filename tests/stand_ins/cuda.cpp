// A simulation of CUDA's driver, for tests to load as libcuda.so.1. Each stream is a queue that
// runs in real time behind the host. It has no call that waits for them, so the profiler can make
// none.
#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstring>
#include <map>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

namespace {

using Nanos = std::int64_t;
using Stream = std::uintptr_t;

constexpr int kDevices = 2;
constexpr int kInvalidDevice = 101;
constexpr int kInvalidContext = 201;
constexpr int kInvalidHandle = 400;
constexpr int kNotReady = 600;
constexpr int kLaunchFailed = 719;
constexpr int kCaptureUnsupported = 900;

Nanos now() {
  return std::chrono::nanoseconds{std::chrono::steady_clock::now().time_since_epoch()}.count();
}

struct Device {
  std::map<Stream, Nanos> busy_until;
  bool lost = false;
};

struct Event {
  Device* device;
  Nanos time = 0;
};

struct Driver {
  std::mutex mutex;
  std::array<Device, kDevices> devices;
  std::optional<Stream> capturing;
  Stream last_stream = 1000;
  std::atomic<Nanos> full_until = 0;
  int events = 0;
  int spoiled_captures = 0;
};

Driver& driver() {
  static Driver one;
  return one;
}

thread_local std::vector<Device*> contexts;
thread_local int capture_mode = 0;
thread_local int records = 0;

/// As in CUDA, a thread that has not relaxed its mode spoils a capture by asking about an event.
int query(const Event& event) {
  if (driver().capturing && capture_mode != 2) {
    ++driver().spoiled_captures;
    return kCaptureUnsupported;
  }
  if (event.device->lost) return kLaunchFailed;
  return event.time <= now() ? 0 : kNotReady;
}

}  // namespace

extern "C" {

/// Queues a kernel, and gives the time at which it starts.
Nanos cuda_stand_in_launch(int device, Stream stream, Nanos length) {
  const std::scoped_lock lock{driver().mutex};
  Nanos& busy_until = driver().devices.at(device).busy_until[stream];
  busy_until = std::max(busy_until, now()) + length;
  return busy_until - length;
}

/// For so long, recording an event blocks, as it does when the queue of launches is full.
void cuda_stand_in_fill_queue(Nanos length) { driver().full_until = now() + length; }

void cuda_stand_in_capture(Stream stream, bool on) {
  const std::scoped_lock lock{driver().mutex};
  driver().capturing = on ? std::optional{stream} : std::nullopt;
}

void cuda_stand_in_lose(int device, bool lost) {
  const std::scoped_lock lock{driver().mutex};
  driver().devices.at(device) = {.lost = lost};
}

/// How often this thread has recorded an event.
int cuda_stand_in_records() { return records; }

/// The events that are alive, and the captures that were spoiled.
int cuda_stand_in_loose_ends() {
  const std::scoped_lock lock{driver().mutex};
  return driver().events + driver().spoiled_captures;
}

int cuDeviceGet(int* device, int ordinal) {
  *device = ordinal;
  return ordinal >= 0 && ordinal < kDevices ? 0 : kInvalidDevice;
}

int cuDeviceGetUuid(unsigned char* uuid, int device) {  // As the stand-in for NVML has them.
  constexpr std::array<unsigned char, 16> kUuid{0xa0, 0,    0,    0,    0x11, 0x11, 0x22, 0x22,
                                                0x33, 0x33, 0x44, 0x44, 0x44, 0x44, 0x44, 0x44};
  std::memcpy(uuid, kUuid.data(), kUuid.size());
  uuid[0] += device;
  return 0;
}

int cuDevicePrimaryCtxGetState(int /*device*/, unsigned* flags, int* active) {
  *flags = 0;
  *active = 1;
  return 0;
}

int cuDevicePrimaryCtxRetain(Device** context, int device) {
  *context = &driver().devices.at(device);
  return 0;
}

int cuDevicePrimaryCtxRelease_v2(int /*device*/) { return 0; }

int cuCtxPushCurrent_v2(Device* context) {
  contexts.push_back(context);
  return 0;
}

int cuCtxGetCurrent(Device** context) {
  *context = contexts.empty() ? nullptr : contexts.back();
  return 0;
}

int cuCtxPopCurrent_v2(Device** context) {
  if (contexts.empty()) return kInvalidContext;
  *context = contexts.back();
  contexts.pop_back();
  return 0;
}

int cuStreamCreate(Stream* stream, unsigned /*flags*/) {
  const std::scoped_lock lock{driver().mutex};
  *stream = ++driver().last_stream;
  return contexts.empty() ? kInvalidContext : 0;
}

int cuStreamDestroy_v2(Stream /*stream*/) { return 0; }

int cuStreamIsCapturing(Stream stream, int* status) {
  const std::scoped_lock lock{driver().mutex};
  *status = driver().capturing == stream ? 1 : 0;
  return 0;
}

int cuThreadExchangeStreamCaptureMode(int* mode) {
  std::swap(*mode, capture_mode);
  return 0;
}

int cuEventCreate(Event** event, unsigned /*flags*/) {
  if (contexts.empty()) return kInvalidContext;
  const std::scoped_lock lock{driver().mutex};
  ++driver().events;
  *event = new Event{contexts.back()};
  return 0;
}

int cuEventDestroy_v2(Event* event) {
  const std::scoped_lock lock{driver().mutex};
  --driver().events;
  delete event;
  return 0;
}

int cuEventRecord(Event* event, Stream stream) {
  if (contexts.empty() || contexts.back() != event->device) return kInvalidHandle;
  ++records;
  if (const Nanos until = driver().full_until; until != 0) {
    std::this_thread::sleep_for(std::chrono::nanoseconds{until - now()});
  }
  const std::scoped_lock lock{driver().mutex};
  if (event->device->lost) return kLaunchFailed;
  if (driver().capturing == stream) ++driver().spoiled_captures;
  event->time = std::max(now(), event->device->busy_until[stream]);
  return 0;
}

int cuEventQuery(Event* event) {
  const std::scoped_lock lock{driver().mutex};
  return query(*event);
}

int cuEventElapsedTime(float* ms, Event* from, Event* to) {
  const std::scoped_lock lock{driver().mutex};
  // The driver promises nothing for a later event and an earlier one.
  *ms = static_cast<float>(static_cast<double>(std::max<Nanos>(0, to->time - from->time)) / 1e6);
  return from->device == to->device ? std::max(query(*from), query(*to)) : kInvalidHandle;
}

}  // extern "C"
