// What JavaScript calls, as one translation unit.
#include "binding/addon.cc"
#include "binding/alarm.cc"
#include "binding/allocation.cc"
#include "binding/collective.cc"
#include "binding/engine_handle.cc"
#include "binding/loop_end.cc"
#include "binding/memory.cc"
#include "binding/system.cc"
