// What bench/trials/collectives.ts measures, with Open MPI.
#include <mpi.h>
#include <stdio.h>
#include <string.h>

enum {
  kDoubles = 1 << 17,
  kPartBytes = 1024,
  kDealtBytes = 1 << 16,
  kSpreadBytes = 1 << 20,
  kMostRanks = 64
};

static double array[kDoubles], sums[kDoubles];
static char part[kPartBytes], gathered[kMostRanks * kPartBytes];
static char dealt[kMostRanks * kDealtBytes], turned[kMostRanks * kDealtBytes], spread[kSpreadBytes];

static void Barrier(void) { MPI_Barrier(MPI_COMM_WORLD); }
static void Allgather(void) {
  MPI_Allgather(part, kPartBytes, MPI_BYTE, gathered, kPartBytes, MPI_BYTE, MPI_COMM_WORLD);
}
static void Allreduce(void) { MPI_Allreduce(array, sums, kDoubles, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD); }
static void Scalar(void) { MPI_Allreduce(array, sums, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD); }
static void Broadcast(void) { MPI_Bcast(spread, kSpreadBytes, MPI_BYTE, 0, MPI_COMM_WORLD); }
static void Alltoall(void) {
  MPI_Alltoall(dealt, kDealtBytes, MPI_BYTE, turned, kDealtBytes, MPI_BYTE, MPI_COMM_WORLD);
}

static double MeanMicros(void (*operation)(void)) {
  for (long count = 16;; count *= 2) {
    Barrier();
    const double start = MPI_Wtime();
    for (long i = 0; i < count; i++) operation();
    double elapsed = MPI_Wtime() - start;
    MPI_Allreduce(MPI_IN_PLACE, &elapsed, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    if (elapsed > 0.5) return elapsed * 1e6 / count;
  }
}

static double ColdMicros(int count, void (*operation)(void)) {
  const double start = MPI_Wtime();
  for (int i = 0; i < count; i++) operation();
  return (MPI_Wtime() - start) * 1e6 / count;
}

int main(int argc, char** argv) {
  int rank, size;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  if (size > kMostRanks) MPI_Abort(MPI_COMM_WORLD, 2);
  for (int i = 0; i < kDoubles; i++) array[i] = rank + 1;
  memset(part, rank, sizeof part);
  memset(dealt, rank, size * kDealtBytes);
  memset(spread, rank + 1, sizeof spread);
  Barrier();
  const double cold_barrier = ColdMicros(12000, Barrier), cold_allgather = ColdMicros(4000, Allgather),
               cold_allreduce = ColdMicros(240, Allreduce);
  const double barrier = MeanMicros(Barrier), allgather = MeanMicros(Allgather),
               allreduce = MeanMicros(Allreduce), scalar = MeanMicros(Scalar),
               broadcast = MeanMicros(Broadcast), alltoall = MeanMicros(Alltoall);
  if (sums[kDoubles - 1] != size * (size + 1) / 2 || gathered[size * kPartBytes - 1] != size - 1 ||
      turned[size * kDealtBytes - 1] != size - 1 || spread[kSpreadBytes - 1] != 1)
    MPI_Abort(MPI_COMM_WORLD, 1);
  if (rank == 0)
    printf(
        "{\"coldBarrier\":%f,\"coldAllgather\":%f,\"coldAllreduce\":%f,"
        "\"barrier\":%f,\"allgather\":%f,\"allreduce\":%f,\"scalar\":%f,\"broadcast\":%f,\"alltoall\":%f}\n",
        cold_barrier, cold_allgather, cold_allreduce, barrier, allgather, allreduce, scalar, broadcast,
        alltoall);
  return MPI_Finalize();
}
