// What two processes can do through shared memory with no runtime in the way.
//
//   limits ping-pong|ring BYTES MILLISECONDS
//
// Either way the writer copies each message into a ring, and the reader copies it out. A ping-pong has a ring
// each way, and one message in flight.
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

enum { kRingBytes = 1 << 20, kPieceBytes = 1 << 16, kMostSamples = 1 << 24 };

typedef struct {
  _Alignas(128) _Atomic uint64_t tail;
  _Alignas(128) _Atomic uint64_t head;
  _Alignas(4096) char bytes[kRingBytes];
} Ring;

// One end of a ring, with the other end's cursor as it last saw it.
typedef struct {
  Ring* ring;
  uint64_t at, known;
} End;

static double Micros(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

static void Write(End* end, const char* message, size_t size) {
  const size_t piece = size < kPieceBytes ? size : kPieceBytes;
  for (size_t from = 0; from < size; from += piece) {
    while (end->at - end->known == kRingBytes)
      end->known = atomic_load_explicit(&end->ring->head, memory_order_acquire);
    memcpy(end->ring->bytes + end->at % kRingBytes, message + from, piece);
    atomic_store_explicit(&end->ring->tail, end->at += piece, memory_order_release);
  }
}

static void Read(End* end, char* message, size_t size) {
  const size_t piece = size < kPieceBytes ? size : kPieceBytes;
  for (size_t to = 0; to < size; to += piece) {
    while (end->at == end->known) end->known = atomic_load_explicit(&end->ring->tail, memory_order_acquire);
    memcpy(message + to, end->ring->bytes + end->at % kRingBytes, piece);
    if ((end->at += piece) % kPieceBytes == 0)
      atomic_store_explicit(&end->ring->head, end->at, memory_order_release);
  }
}

static int Compare(const void* a, const void* b) {
  return (*(const float*)a > *(const float*)b) - (*(const float*)a < *(const float*)b);
}

static int PingPong(End* out, End* in, char* message, size_t size, double micros) {
  static float samples[kMostSamples];
  size_t count = 0;
  for (double now = Micros(), end = now + micros; now < end && count < kMostSamples; count++) {
    const double start = now;
    message[0] = count;
    Write(out, message, size);
    message[0] = ~count;
    Read(in, message, size);
    if (message[0] != (char)count) return 1;
    samples[count] = (now = Micros()) - start;
  }
  qsort(samples, count, sizeof *samples, Compare);
  printf("{\"p50\":%f,\"p99\":%f}\n", samples[count / 2], samples[count / 100 * 99]);
  return 0;
}

// The reader answers a message that starts with 1, which shows that it has had all the others.
static int Flood(End* out, End* in, char* message, size_t size, double micros) {
  const double start = Micros();
  size_t count = 1;
  for (message[0] = 0; Micros() - start < micros; count += kRingBytes / size)
    for (size_t left = kRingBytes / size; left > 0; left--) Write(out, message, size);
  message[0] = 1;
  Write(out, message, size);
  message[size - 1] = 0;
  Read(in, message, size);
  const double rate = count * 1e6 / (Micros() - start);
  printf("{\"perSecond\":%f,\"gigabytes\":%f}\n", rate, rate * size / 1e9);
  return message[size - 1] != 0x5a;
}

int main(int argc, char** argv) {
  const size_t size = argc == 4 ? atol(argv[2]) : 0;
  if (size < 2 || kRingBytes % size != 0) return 2;
  const int answers_all = strcmp(argv[1], "ping-pong") == 0;
  Ring* rings = mmap(NULL, 2 * sizeof(Ring), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  char* message = aligned_alloc(4096, kRingBytes);
  End there = {rings, 0, 0}, back = {rings + 1, 0, 0};
  if (fork() == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (;;) {
      Read(&there, message, size);
      if (answers_all || message[0] == 1) Write(&back, message, size);
    }
  }
  memset(message, 0x5a, size);
  return (answers_all ? PingPong : Flood)(&there, &back, message, size, atof(argv[3]) * 1e3);
}
