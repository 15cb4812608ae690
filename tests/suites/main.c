/* Every suite that moves data, in one program so that a run on a GPU starts its daemons and CUDA
 * contexts once. */
#include "protocol/util.h"
#include "tests/suites/suites.h"

int main(int argc, char **argv) {
#define X(name) {#name, name##_scenarios},
    static const struct suite suites[] = {SUITE_LIST(X)};
#undef X
    return run_suites(suites, ARRAY_LENGTH(suites), argc, argv);
}
