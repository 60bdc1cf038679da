// The UCX interface of an addon that was built without UCX's headers.
#include "ucx/ucx.h"

#ifndef RINGLANE_UCX

#include <stdexcept>

namespace ringlane {
namespace {

[[noreturn]] void Refuse() {
  throw std::runtime_error(
      "the addon was built without UCX's headers; install them and run 'npm rebuild ringlane'");
}

class NoHub final : public UcxHub {
  std::unique_ptr<UcxBackend> Open(const UcxRequest&, uint32_t, Sink&) override { Refuse(); }
  bool Progress(Nanos) override { return false; }
  Armed Arm(Nanos) override { return {}; }
  bool polling() const override { return false; }
  bool stalled() const override { return false; }
};

}  // namespace

std::unique_ptr<UcxHub> MakeUcxHub(Poller&) { return std::make_unique<NoHub>(); }
UcxLibraryInfo LoadUcx(const std::string&) { Refuse(); }
std::string DescribeUcx(const std::string&) { Refuse(); }
std::string DescribeUcxSettings() { Refuse(); }

}  // namespace ringlane

#endif
