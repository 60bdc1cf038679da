// Two engines, each stepped at once by a progress thread and an application thread, for ThreadSanitizer.
// The application is C++ here, because the sanitizer cannot see JavaScript's Atomics.
//
//   races tcp|ucx [hasty]    "hasty" reuses memory that the engine still has, which must be reported.
#include <sys/socket.h>

#include <cstdio>
#include <cstdlib>
#include <thread>

#include "engine/engine.h"

using namespace ringlane;

namespace {

constexpr uint32_t kRingBytes = 16 * 1024, kLink = 1, kRounds = 150;
constexpr size_t kControlBytes = size_t(Word::End) * sizeof(uint32_t), kLargeBytes = 300 * 1024;
constexpr double kLimit = 1 << 30;

void Expect(bool holds, const char* what) {
  if (holds) return;
  fprintf(stderr, "expected %s\n", what);
  _exit(1);
}

double AddressOf(const void* bytes) { return double(reinterpret_cast<uintptr_t>(bytes)); }

class Application {
 public:
  ~Application() {
    // While the progress thread is still stepping.
    engine_.Shutdown();
    progress_.join();
  }

  // Sends a command that has an answer, and returns that.
  template <typename Fields>
  std::string Ask(Command command, Fields fields, std::string text) {
    fields.length = text.size();
    text.resize(fields.capacity = 32 * 1024);
    fields.address = AddressOf(text.data());
    Submit(command, fields);
    Await(Completion::Reply, ++replies_);
    return text.substr(0, reply_bytes_);
  }

  void Attach(int socket, bool over_ucx) {
    if (over_ucx) Await(Completion::Probed, 1);
    engine_.given().Put(kLink, uint32_t(Parcel::Socket), std::make_shared<Socket>(Fd(socket)));
    Submit(Command::Attach, AttachCommand{0, 0, double(Sharing::Nobody), AddressOf(&clock_), double(over_ucx),
                                          5, 60'000, kLimit, kLimit, 60'000, Millis(Now()), 0});
  }

  // Each round trades a small message, a large one and a flush with the other end.
  void Exchange(bool hasty) {
    std::vector<uint8_t> out(kLargeBytes);
    for (uint32_t round = 1; round <= kRounds; round++) {
      std::fill(out.begin(), out.end(), uint8_t(round));
      Submit(Command::Target, TargetCommand{AddressOf(in_.data()), kLargeBytes, 0, double(round - 1)});
      Submit(Command::Bulk, BulkCommand{AddressOf(out.data()), kLargeBytes, 0, double(BulkEnd::Last)});
      Submit(Command::Flush, FlushCommand{0});
      if (hasty) std::fill(out.begin(), out.end(), uint8_t(round));
      Await(Completion::Sent, round);
      Await(Completion::Arrived, round);
      Expect(std::count(in_.begin(), in_.end(), uint8_t(round)) == kLargeBytes, "the large message's bytes");
      Await(Completion::Acked, round);
      // The other end starts its next round only when it has this.
      Submit(Command::Data, uint8_t(0));
      Await(Completion::Data, round);
    }
  }

 private:
  Counter& word(Word index) { return reinterpret_cast<Counter*>(memory_.data())[uint32_t(index)]; }

  template <typename Fields>
  void Submit(Command command, const Fields& fields) {
    uint8_t* payload;
    while (!(payload = commands_.Append(uint32_t(command), kLink, sizeof fields))) engine_.Step(0);
    memcpy(payload, &fields, sizeof fields);
    commands_.Publish();
  }

  void Await(Completion kind, uint32_t count) {
    while (counts_[uint32_t(kind)] < count) {
      // It assists on every other look, so that both threads get to do everything.
      if (++looks_ % 2) engine_.Step(looks_ % 3 ? step_flag::Events : step_flag::Arm);
      completions_.Drain([this](uint32_t kind, uint32_t, const uint8_t* payload, uint32_t length) {
        OnCompletion(Completion(kind), reinterpret_cast<const double*>(payload), length);
      });
      std::this_thread::yield();
    }
  }

  void OnCompletion(Completion kind, const double* numbers, uint32_t length) {
    Expect(kind != Completion::Ended, "the link to last");
    if (kind == Completion::Reply) reply_bytes_ = numbers[0];
    if (kind == Completion::Chunk) memcpy(in_.data() + size_t(numbers[1]), numbers + 2, length - 16);
    counts_[uint32_t(kind)]++;
  }

  std::vector<uint8_t> memory_ = std::vector<uint8_t>(kControlBytes + 2 * kRingBytes);
  std::vector<uint8_t> in_ = std::vector<uint8_t>(kLargeBytes);
  RingWriter commands_{memory_.data() + kControlBytes, kRingBytes, word(Word::SubmissionTail),
                       word(Word::SubmissionHead)};
  RingReader completions_{memory_.data() + kControlBytes + kRingBytes, kRingBytes, word(Word::CompletionTail),
                          word(Word::CompletionHead)};
  uint32_t counts_[32] = {}, replies_ = 0, looks_ = 0;
  size_t reply_bytes_ = 0;
  std::atomic<double> clock_{0};
  Engine engine_{memory_.data(), kRingBytes};
  std::thread progress_{[this] {
    for (uint32_t turn = 0; word(Word::Life).load() != uint32_t(Life::Ended); turn++) {
      engine_.Step(turn % 5 ? step_flag::Events : step_flag::Arm);
      std::this_thread::yield();
    }
  }};
};

// Loads UCX while another thread reads the environment, as getenv does.
void LoadBesideReader() {
  std::atomic<bool> loaded = false;
  std::thread reader([&loaded] {
    while (!loaded) {
      for (char** entry = __atomic_load_n(&environ, __ATOMIC_ACQUIRE); *entry; entry++) {
        Expect(strchr(*entry, '='), "whole variables");
      }
    }
  });
  const char* library = getenv("RINGLANE_UCX_LIBRARY");
  LoadUcx(library ? library : "libucp.so.0");
  loaded = true;
  reader.join();
}

void WireUp(Application (&ends)[2]) {
  const std::string settings = "!TLS=posix\n?MM_ERROR_HANDLING=y\n?ERROR_HANDLING=y";
  std::string addresses[2];
  LoadBesideReader();
  for (int i : {0, 1})
    addresses[i] = ends[i].Ask(Command::OpenUcx, OpenUcxCommand{0, 0, 0, 8000, kLimit, 0, 0}, settings);
  for (int i : {0, 1}) {
    const std::string lanes =
        ends[i].Ask(Command::ConnectUcx, ConnectUcxCommand{0, 0, 0, kLink}, addresses[1 - i]);
    Expect(lanes.find("posix") != std::string::npos, "a shared-memory lane");
  }
}

}  // namespace

int main(int count, char** arguments) {
  const bool over_ucx = std::string(arguments[1]) == "ucx", hasty = count > 2;
  Application ends[2];
  if (over_ucx) WireUp(ends);
  int sockets[2];
  Expect(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, sockets) == 0, "a pair of sockets");
  for (int i : {0, 1}) ends[i].Attach(sockets[i], over_ucx);
  std::thread other([&] { ends[1].Exchange(hasty); });
  ends[0].Exchange(hasty);
  other.join();
  printf("%u rounds\n", kRounds);
}
