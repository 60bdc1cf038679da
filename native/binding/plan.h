// A schedule without its buffers, which runs again for each call whose arguments have the same shape. See
// src/group/communicator/plans.ts.
#pragma once

#include "binding/binding.h"
#include "collective/schedule.h"

namespace ringlane {

class Plan {
 public:
  // The first `inputs` buffers come from a call's input, and the rest from its output. `sample` is a typed
  // array if the elements' type matters.
  Plan(std::unique_ptr<Schedule> schedule, size_t inputs, bool in_place, Napi::Value sample);

  // Each of the two is a view, or an array of views. Returns null unless they are fit for the steps, which
  // the engine trusts.
  std::unique_ptr<Schedule> Bind(Napi::Env env, napi_value input, napi_value output) const;

 private:
  bool Add(Napi::Env env, napi_value views, size_t end, Schedule& schedule) const;
  bool AddView(Napi::Env env, napi_value view, Schedule& schedule) const;

  Schedule blank_;
  std::vector<size_t> lengths_;
  const size_t inputs_;
  const bool in_place_;
  const int type_;
};

}  // namespace ringlane
