// examples/conjugate-gradient.ts, with MPI.
#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { kUnknowns = 14009, kDistances = 6 };
static const int distances[kDistances] = {1, 7, 61, 433, 1931, 5003};
static const double tolerance = 1e-10;

static int rank, size, height, width, block, entries, *starts, *indices;
static double *values, *x, *r, *p, *q, *gathered, *partial, waited;
static MPI_Comm row, column;

#define TIMED(call) (waited -= MPI_Wtime(), call, waited += MPI_Wtime())

static double* Doubles(int count) { return calloc(count, sizeof(double)); }

static void Add(int j, double value) {
  const int owner = j / block;
  if (owner % width != rank % width) return;
  indices[entries] = owner / width * block + j % block;
  values[entries++] = value;
}

static void BuildMatrix(void) {
  const int rows = width * block, most = rows * (2 * kDistances + 1);
  starts = calloc(rows + 1, sizeof(int));
  indices = calloc(most, sizeof(int));
  values = Doubles(most);
  for (int local = 0, i = rank / width * rows; local < rows; starts[++local] = entries, i++) {
    if (i >= kUnknowns) continue;
    Add(i, 2 * kDistances + 0.001 * (1 + i % 10));
    for (int k = 0; k < kDistances; k++) {
      Add((i + distances[k]) % kUnknowns, -1);
      Add((i - distances[k] + kUnknowns) % kUnknowns, -1);
    }
  }
}

static void Multiply(void) {
  for (int i = 0; i < width * block; i++) {
    double sum = 0;
    for (int k = starts[i]; k < starts[i + 1]; k++) sum += values[k] * gathered[indices[k]];
    partial[i] = sum;
  }
}

static double Dot(const double* a, const double* b) {
  double sum = 0;
  for (int i = 0; i < block; i++) sum += a[i] * b[i];
  TIMED(MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD));
  return sum;
}

static void Combine(double* out, const double* a, double factor, const double* b) {
  for (int i = 0; i < block; i++) out[i] = a[i] + factor * b[i];
}

static int Solve(void) {
  for (int i = 0, at = rank * block; i < block; i++, at++) {
    p[i] = r[i] = at < kUnknowns ? 1 + at % 7 : 0;
    x[i] = 0;
  }
  int iterations = 0;
  for (double rho = Dot(r, r); rho > tolerance * tolerance; iterations++) {
    TIMED(MPI_Allgather(p, block, MPI_DOUBLE, gathered, block, MPI_DOUBLE, column));
    Multiply();
    TIMED(MPI_Reduce_scatter_block(partial, q, block, MPI_DOUBLE, MPI_SUM, row));
    const double alpha = rho / Dot(p, q);
    Combine(x, x, alpha, p);
    Combine(r, r, -alpha, q);
    const double next = Dot(r, r);
    Combine(p, r, next / rho, p);
    rho = next;
  }
  return iterations;
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  for (height = sqrt(size); size % height != 0;) height--;
  width = size / height;
  MPI_Comm_split(MPI_COMM_WORLD, rank / width, 0, &row);
  MPI_Comm_split(MPI_COMM_WORLD, rank % width, 0, &column);
  block = (kUnknowns + size - 1) / size;
  BuildMatrix();
  x = Doubles(block), r = Doubles(block), p = Doubles(block), q = Doubles(block);
  gathered = Doubles(height * block), partial = Doubles(width * block);

  const int solves = argc > 1 ? atoi(argv[1]) : 1;
  int iterations = 0;
  for (int done = 0; done < solves; done++) {
    if (done == solves / 2) waited = 0;
    iterations = Solve();
  }
  double mean_ms = waited * 1000 / ((solves + 1) / 2) / size;
  MPI_Allreduce(MPI_IN_PLACE, &mean_ms, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  const double norm = sqrt(Dot(x, x));
  if (rank == 0)
    printf("%d x %d ranks, %d iterations, |x| = %.3f, %.3f ms communicating\n", height, width, iterations,
           norm, mean_ms);
  return MPI_Finalize();
}
