// The diagnostics about reading and analysing traces. diagnostic_codes.hpp gives the rules.
#pragma once

// clang-format off
#define LAYERWATT_TRACES_DIAGNOSTICS(X) \
  X(trace_cut_short, "{0} is cut short or corrupt: it ends after {1} event{1#|s}, and the rest " \
    "is lost. Restore it from a copy, or record it again.") \
  X(trace_trailing_text, "{} has text after the end of the trace, which was skipped.") \
  X(trace_events_unreadable, "{0} is damaged: {1} event{1#|s} could not be read and " \
    "{1#was|were} skipped. Restore it from a copy, or record it again.") \
  X(trace_invalid_json, "{0} has {1} event{1#|s} with invalid JSON (a bad escape, a control " \
    "character or a bare word), read as written.") \
  X(trace_unknown_events, "{0} has {1} event{1#|s} of unknown kinds, such as \"{2}\", which were " \
    "skipped.") \
  X(trace_stray_times, "{0} has {1} event{1#|s} more than a week from the rest, which were " \
    "skipped.") \
  X(trace_invalid_utf8, "{0} has {1} name{1#|s} with invalid UTF-8, whose bad bytes were " \
    "replaced.") \
  X(xspace_damaged, "{0} is {1?cut short or corrupt|damaged}: {2} event{2#|s} could not be " \
    "read{1?, and more may be missing|}. Restore it from a copy, or record it again.") \
  X(xspace_message, "{} says: {}") \
  X(xspace_unknown_device, "{} has events of {}, which were skipped.") \
  X(trace_ranks_numbered, "Files that name no rank were numbered from 0, in their order.") \
  X(several_profiles, "The folder holds several profiles. This is the latest, {}; name another's " \
    "folder to see it.") \
  X(files_skipped, "Skipped {0} file{0#|s} that held no trace, such as {1}.") \
  X(trace_clock_unmatched, "The trace's clock could not be matched to the sensors', so both are " \
    "taken to start together, and the layers' energy may be misplaced.") \
  X(trace_gpus_by_order, "The trace's GPUs were matched to their sensors by their order. That " \
    "holds with CUDA_DEVICE_ORDER=PCI_BUS_ID, unless the program hides some itself.") \
  X(trace_too_many_threads, "{} spans were left out of the layers' figures, as more than {} " \
    "threads or streams were busy at once. Give fewer ranks.") \
  X(trace_too_many_kernels, "The trace has over {} pairs of layer and kernel, so {} kernels have " \
    "no joules of their own.") \
  X(trace_too_many_layers, "The trace has over 20,000 layers, or nests them over 64 deep. The " \
    "rest count as their parents.") \
  X(trace_no_steps, "The trace has no step markers, so all of it counts as one step. {?Wrap each " \
    "step in the profiler's step annotation.|Give the profiler a schedule, and call its step() " \
    "after each step.}") \
  X(trace_steps_dropped, "Left out of the step figures, as empty or cut off by the end of the " \
    "recording: {0} step{0#|s}.") \
  X(trace_no_launch, "{} device events have no launch in the trace. They count in the kernels " \
    "and the step breakdown, but for no operator or layer.") \
  X(trace_graph_replays, "{:.1f}% of the device's time is in replays of captured graphs, whose " \
    "kernels name no layer. It is in the row \"graph\". To see their layers, give a trace of that " \
    "one graph's capture too, or record a few steps with graphs turned off.") \
  X(trace_waits, "For {:.1f}% of the steps, the host waited for a device on which the trace " \
    "shows no work. That counts as idle. The device may have been busy with work from before " \
    "the recording, or from another process.") \
  X(trace_profiler_time, "The profiler took {:.3g} s to start and stop. That is in no step, but " \
    "it is in the run's totals.") \
  X(trace_macs_incomplete, "Some layers' MACs are incomplete: they ran kernels or operators that " \
    "have no rule, or whose shapes or settings the trace does not hold.") \
  X(trace_no_kernels, "The trace holds no device kernels, so all its times are the host's.") \
  X(trace_no_layers, "The trace names no layers{?, which come from the name scopes of a compiled " \
    "function. Operators that run eagerly have none.|. Record it with with_stack=True, or mark " \
    "them with record_function.}") \
  X(operator_window, "Operators and kernels cover {0} step{0#|s} under torch.profiler, which " \
    "took {1:.3g} s with its start and stop. They are left out of the step figures, by which " \
    "they would have taken {2:.3g} s, but are in the layers' and the run's totals.") \
  X(operator_window_included, "Operators and kernels cover {0} step{0#|s} under torch.profiler, " \
    "which took {1:.3g} s with its start and stop. They are in every figure, as there are too " \
    "few other steps.")
// clang-format on
