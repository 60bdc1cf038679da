#include "ucx/ucx.h"

#ifdef RINGLANE_UCX

#include <algorithm>

#include "ucx/endpoint.h"

namespace ringlane {
namespace {

class Workers final : public UcxHub {
 public:
  explicit Workers(Poller& poller) : set_{poller} {}

  std::unique_ptr<UcxBackend> Open(const UcxRequest& request, uint32_t link, Sink& sink) override {
    Configuration& configuration = configurations_[{request.settings, request.features}];
    if (!configuration.registrar)
      configuration.registrar.emplace(MakeUcxContext(request.settings, request.features));
    std::shared_ptr<Worker> worker =
        request.worker == configuration.number ? configuration.shared.lock() : nullptr;
    if (!worker) worker = std::make_shared<Worker>(set_, *configuration.registrar, request);
    if (worker->shared()) {
      configuration.shared = worker;
      configuration.number = request.worker;
      // The peer's probe may have to come before this end makes its endpoint.
      worker->Wake();
    }
    return std::make_unique<Endpoint>(set_, std::move(worker), link, request.piece_bytes, sink);
  }

  bool Progress(Nanos now) override {
    bool worked = false;
    for (Worker* worker : set_.unarmed) {
      if (worker->Progress(now)) {
        worked = true;
      } else if (set_.unarmed.size() > 1 && worker->idle_since(now - kIdle)) {
        worked |= worker->Arm(now).worked;
      }
    }
    ForgetArmed();
    return worked;
  }

  Armed Arm(Nanos now) override {
    Armed all;
    for (Worker* worker : set_.unarmed) all.Add(worker->Arm(now));
    ForgetArmed();
    return all;
  }

  bool polling() const override { return !set_.unarmed.empty(); }
  bool stalled() const override { return set_.pending_sends > 0; }

 private:
  struct Configuration {
    std::optional<Registrar> registrar;
    // The latest shared worker. An earlier one ends with its last link.
    std::weak_ptr<Worker> shared;
    uint32_t number = 0;
  };

  void ForgetArmed() {
    std::vector<Worker*>& list = set_.unarmed;
    list.erase(std::remove_if(list.begin(), list.end(), [](Worker* one) { return one->armed(); }),
               list.end());
  }

  WorkerSet set_;
  std::map<std::pair<std::string, uint32_t>, Configuration> configurations_;
};

}  // namespace

std::unique_ptr<UcxHub> MakeUcxHub(Poller& poller) { return std::make_unique<Workers>(poller); }

}  // namespace ringlane

#endif
