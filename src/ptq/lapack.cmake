# For cholesky.c.
find_library(LAPACK_LIBRARY lapack REQUIRED)
target_link_libraries(quantry_core PUBLIC ${LAPACK_LIBRARY})
