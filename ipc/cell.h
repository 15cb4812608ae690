/* The values of a cell's `done` word above every round. GPU kernels read them too. */
#pragma once

#define CELL_FINISHED 0x40000000U
#define CELL_FAILED 0x40000001U
