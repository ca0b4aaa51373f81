/* Open MPI 5's MPIX_Comm_revoke, which `pml cm` takes and ignores. It needs four ranks.
 *
 * Usage: revoke local|everywhere
 *
 * Only with fault tolerance switched on does a revocation reach the other ranks.
 */
#include <stdio.h>
#include <string.h>

#include "../check.h"

#include <mpi-ext.h>

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  CHECK(argc == 2);
  MPI_Comm doomed;
  MPI_Comm_dup(MPI_COMM_WORLD, &doomed);
  MPI_Comm_set_errhandler(doomed, MPI_ERRORS_RETURN);
  MPI_Barrier(MPI_COMM_WORLD);

  if (my_rank() == 0 || strcmp(argv[1], "local") == 0) {
    int revoked = 0;
    CHECK(MPIX_Comm_revoke(doomed) == MPI_SUCCESS);
    MPIX_Comm_is_revoked(doomed, &revoked);
    CHECK(revoked);
  }
  int error_class;
  MPI_Error_class(MPI_Recv(NULL, 0, MPI_BYTE, far_rank(), 0, doomed, MPI_STATUS_IGNORE),
                  &error_class);
  CHECK(error_class == MPIX_ERR_REVOKED);

  MPI_Barrier(MPI_COMM_WORLD);
  if (my_rank() == 0) puts("passed: revoke");
  MPI_Finalize();
  return 0;
}
