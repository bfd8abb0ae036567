// The diagnostics about live runs of frameworks other than PyTorch. diagnostic_codes.hpp gives the
// rules.
#pragma once

// clang-format off
#define LAYERWATT_FRAMEWORKS_DIAGNOSTICS(X)

// clang-format on
