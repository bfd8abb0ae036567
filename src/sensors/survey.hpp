// Lists the host's devices and watches their sensors briefly, for `layerwatt devices`.
#pragma once

#include "sensors/discovery.hpp"

namespace layerwatt {

struct SurveyedDevice {
  DeviceState state;
  std::optional<double> watts;
};

struct SurveyedSensor {
  CounterInfo info;
  std::optional<double> period_seconds;  ///< Empty if it moved too seldom to tell.
  std::optional<double> watts;
};

struct DeviceSurvey {
  std::vector<SurveyedDevice> devices;  ///< The processors together, then each GPU.
  std::vector<SurveyedSensor> sensors;
  Diagnostics notes;  ///< What cannot be used, with the reason and the remedy.
};

/// Watches the sensors that a run would read, for about a second.
DeviceSurvey survey_devices(const SensorOptions& options);

}  // namespace layerwatt
