/* FFTW's distributed transform of a cube, forth and back. The result is checked.
 * Usage: fft EDGE
 */
#include <fftw3-mpi.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "steps.h"

static fftw_plan forward;
static fftw_plan backward;
static fftw_complex* cube;
static ptrdiff_t points; /* of this rank */
static double volume;

static void step(void) {
  fftw_execute(forward);
  fftw_execute(backward);
  for (ptrdiff_t i = 0; i < points; ++i) {
    cube[i][0] /= volume;
    cube[i][1] /= volume;
  }
}

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  MPI_Init(&argc, &argv);
  fftw_mpi_init();
  const ptrdiff_t edge = strtol(argv[1], NULL, 10);
  ptrdiff_t planes = 0;
  ptrdiff_t first_plane = 0;
  cube = fftw_alloc_complex(
      fftw_mpi_local_size_3d(edge, edge, edge, MPI_COMM_WORLD, &planes, &first_plane));
  points = planes * edge * edge;
  volume = (double)(edge * edge * edge);
  /* A plan that was measured would differ from run to run. */
  forward = fftw_mpi_plan_dft_3d(edge, edge, edge, cube, cube, MPI_COMM_WORLD, FFTW_FORWARD,
                                 FFTW_ESTIMATE);
  backward = fftw_mpi_plan_dft_3d(edge, edge, edge, cube, cube, MPI_COMM_WORLD, FFTW_BACKWARD,
                                  FFTW_ESTIMATE);
  for (ptrdiff_t i = 0; i < points; ++i) {
    cube[i][0] = sin((double)(first_plane + i));
    cube[i][1] = 0;
  }

  const double time = time_steps(step, 0.3);
  for (ptrdiff_t i = 0; i < points; ++i) {
    if (fabs(cube[i][0] - sin((double)(first_plane + i))) > 1e-6) MPI_Abort(MPI_COMM_WORLD, 1);
  }
  if (first_plane == 0 && planes > 0) printf("step %f us\n", time);
  MPI_Finalize();
  return 0;
}
