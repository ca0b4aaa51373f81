/* Poisson's equation on a cube, by hypre's conjugate gradients with algebraic multigrid. Each rank
 * has a slab. A step is one solution, which must converge.
 * Usage: solver EDGE
 */
#include <HYPRE.h>
#include <HYPRE_parcsr_ls.h>
#include <stdio.h>
#include <stdlib.h>

#include "steps.h"

static const double kTolerance = 1e-8;
static HYPRE_ParCSRMatrix matrix;
static HYPRE_ParVector source;
static HYPRE_ParVector solution;
static HYPRE_Solver gradients;

static HYPRE_ParCSRMatrix laplacian(int edge, int first, int last) {
  HYPRE_IJMatrix builder = NULL;
  HYPRE_IJMatrixCreate(MPI_COMM_WORLD, first, last, first, last, &builder);
  HYPRE_IJMatrixSetObjectType(builder, HYPRE_PARCSR);
  HYPRE_IJMatrixInitialize(builder);
  for (HYPRE_BigInt row = first; row <= last; ++row) {
    HYPRE_BigInt columns[7] = {row};
    const double values[7] = {6, -1, -1, -1, -1, -1, -1};
    HYPRE_Int count = 1;
    for (int stride = 1; stride <= edge * edge; stride *= edge) {
      if (row / stride % edge > 0) columns[count++] = row - stride;
      if (row / stride % edge < edge - 1) columns[count++] = row + stride;
    }
    HYPRE_IJMatrixSetValues(builder, 1, &count, &row, columns, values);
  }
  HYPRE_IJMatrixAssemble(builder);
  void* result = NULL;
  HYPRE_IJMatrixGetObject(builder, &result);
  return result;
}

static HYPRE_ParVector ones(int first, int last) {
  HYPRE_IJVector builder = NULL;
  HYPRE_IJVectorCreate(MPI_COMM_WORLD, first, last, &builder);
  HYPRE_IJVectorSetObjectType(builder, HYPRE_PARCSR);
  HYPRE_IJVectorInitialize(builder);
  HYPRE_IJVectorAssemble(builder);
  void* result = NULL;
  HYPRE_IJVectorGetObject(builder, &result);
  HYPRE_ParVectorSetConstantValues(result, 1);
  return result;
}

static void step(void) {
  HYPRE_ParVectorSetConstantValues(solution, 0);
  HYPRE_ParCSRPCGSolve(gradients, matrix, source, solution);
  double residual = 1;
  HYPRE_ParCSRPCGGetFinalRelativeResidualNorm(gradients, &residual);
  if (!(residual <= kTolerance)) MPI_Abort(MPI_COMM_WORLD, 1);
}

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  MPI_Init(&argc, &argv);
  HYPRE_Initialize();
  int rank = 0;
  int ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  const int edge = (int)strtol(argv[1], NULL, 10);
  const int first = edge * rank / ranks * edge * edge;
  const int last = edge * (rank + 1) / ranks * edge * edge - 1;
  matrix = laplacian(edge, first, last);
  source = ones(first, last);
  solution = ones(first, last);

  HYPRE_Solver multigrid = NULL;
  HYPRE_BoomerAMGCreate(&multigrid);
  HYPRE_BoomerAMGSetMaxIter(multigrid, 1);
  HYPRE_BoomerAMGSetTol(multigrid, 0);
  HYPRE_ParCSRPCGCreate(MPI_COMM_WORLD, &gradients);
  HYPRE_ParCSRPCGSetTol(gradients, kTolerance);
  HYPRE_ParCSRPCGSetPrecond(gradients, HYPRE_BoomerAMGSolve, HYPRE_BoomerAMGSetup, multigrid);
  HYPRE_ParCSRPCGSetup(gradients, matrix, source, solution);

  const double time = time_steps(step, 0.3);
  if (rank == 0) printf("step %f us\n", time);
  HYPRE_Finalize();
  MPI_Finalize();
  return 0;
}
