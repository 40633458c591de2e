/* Adds up the ranks, and prints where each one ran. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

int main(int count, char **arguments) {
    int rank, sum;
    MPI_Init(&count, &arguments);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    printf("rank %d of local rank %s: sum %d\n", rank, getenv("OMPI_COMM_WORLD_LOCAL_RANK"), sum);
    return MPI_Finalize();
}
