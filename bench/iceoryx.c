// iceoryx, as the native peer of loans. It needs a running iox-roudi.
//   iceoryx SUBSCRIBERS BYTES ANSWER_BYTES MILLISECONDS
// One process publishes a chunk, and waits until each subscriber has answered with one. All of them poll,
// which is its fastest form, and as in ringlane's trials only a chunk's two ends are written and read.
#include <iceoryx_binding_c/api.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

enum { kMostTrips = 1 << 21, kConnectMicros = 1000000, kWarmUpMicros = 200000, kMostSeconds = 60 };

static iox_pub_storage_t publisher_storage;
static iox_sub_storage_t subscriber_storage;
static iox_pub_t publisher;
static iox_sub_t subscriber;
// With more processes than cores, one that spins only keeps the others waiting.
static int crowded;

static double Micros(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1e6 + time.tv_nsec / 1e3;
}

static void Join(const char* publishes, const char* reads) {
  char name[32];
  snprintf(name, sizeof name, "process%d", getpid());
  iox_set_loglevel(Iceoryx_LogLevel_Error);
  iox_runtime_init(name);
  iox_pub_options_t publishing;
  iox_pub_options_init(&publishing);
  publisher = iox_pub_init(&publisher_storage, "bench", "frames", publishes, &publishing);
  iox_sub_options_t reading;
  iox_sub_options_init(&reading);
  subscriber = iox_sub_init(&subscriber_storage, "bench", "frames", reads, &reading);
}

static void Publish(uint32_t bytes, uint8_t mark) {
  void* chunk;
  if (iox_pub_loan_chunk(publisher, &chunk, bytes) != AllocationResult_SUCCESS) abort();
  ((uint8_t*)chunk)[0] = ((uint8_t*)chunk)[bytes - 1] = mark;
  iox_pub_publish_chunk(publisher, chunk);
}

static uint8_t Take(uint32_t bytes) {
  const void* chunk;
  while (iox_sub_take_chunk(subscriber, &chunk) != ChunkReceiveResult_SUCCESS) {
    if (crowded) sched_yield();
  }
  const uint8_t mark = ((const uint8_t*)chunk)[0];
  if (((const uint8_t*)chunk)[bytes - 1] != mark) abort();
  iox_sub_release_chunk(subscriber, chunk);
  return mark;
}

static int Compare(const void* a, const void* b) {
  return (*(const double*)a > *(const double*)b) - (*(const double*)a < *(const double*)b);
}

int main(int argc, char** argv) {
  if (argc != 5) return 2;
  const int subscribers = atoi(argv[1]);
  const uint32_t bytes = atoi(argv[2]), answer_bytes = atoi(argv[3]);
  cpu_set_t cpus;
  sched_getaffinity(0, sizeof cpus, &cpus);
  crowded = subscribers >= CPU_COUNT(&cpus);
  for (int i = 0; i < subscribers; i++) {
    if (fork() != 0) continue;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    Join("answers", "questions");
    for (;;) Publish(answer_bytes, Take(bytes));
  }
  alarm(kMostSeconds);
  Join("questions", "answers");
  // The daemon connects the ports in its own time, and a chunk that is published before that is lost.
  usleep(kConnectMicros);

  static double trips[kMostTrips];
  size_t count = 0;
  double from = 0, to = 0;
  for (uint8_t mark = 0; count < kMostTrips && (to == 0 || Micros() < to); mark++) {
    const double start = Micros();
    Publish(bytes, mark);
    for (int i = 0; i < subscribers; i++) {
      if (Take(answer_bytes) != mark) abort();
    }
    const double end = Micros();
    if (to == 0) {
      from = end + kWarmUpMicros;
      to = from + 1000 * atof(argv[4]);
    }
    if (start >= from) trips[count++] = end - start;
  }
  qsort(trips, count, sizeof *trips, Compare);
  printf("{\"p50\":%f,\"p99\":%f}\n", trips[count / 2], trips[count * 99 / 100]);
  return 0;
}
